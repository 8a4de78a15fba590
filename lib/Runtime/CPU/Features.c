//===- Features.c - Which instructions this CPU has -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Features.h"

#include <sys/auxv.h>

typedef struct {
  uint32_t eax, ebx, ecx, edx;
} Registers;

static Registers askCPU(uint32_t leaf, uint32_t subleaf) {
  Registers answer;
  __asm__ volatile("cpuid"
                   : "=a"(answer.eax), "=b"(answer.ebx), "=c"(answer.ecx),
                     "=d"(answer.edx)
                   : "a"(leaf), "c"(subleaf));
  return answer;
}

static bool hasAllBits(uint64_t actual, uint64_t wanted) {
  return (actual & wanted) == wanted;
}

bool quantopt_cpu_has(uint32_t ebx, uint32_t ecx, uint32_t eax,
                      uint32_t savedState, uint32_t edx) {
  // FMA (12), OSXSAVE (27), AVX (28) and F16C (29). `xgetbv` needs the second.
  if (!hasAllBits(askCPU(1, 0).ecx, 0x38001000))
    return false;
  uint32_t saved;
  __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  // A subleaf that does not exist reads as zeros.
  Registers extended = askCPU(7, 0);
  return hasAllBits(extended.ebx, ebx) && hasAllBits(extended.ecx, ecx) &&
         hasAllBits(extended.edx, edx) && hasAllBits(askCPU(7, 1).eax, eax) &&
         hasAllBits(saved, savedState);
}

bool quantopt_has_capabilities(uint64_t first, uint64_t second) {
  return hasAllBits(getauxval(AT_HWCAP), first) &&
         hasAllBits(getauxval(AT_HWCAP2), second);
}
