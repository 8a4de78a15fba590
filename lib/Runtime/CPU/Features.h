//===- Features.h - Which instructions this CPU has -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_FEATURES_H
#define QUANTOPT_LIB_RUNTIME_CPU_FEATURES_H

#include <stdbool.h>
#include <stdint.h>

/// For x86; takes the fields of `CPUIDBits`.
bool quantopt_cpu_has(uint32_t ebx, uint32_t ecx, uint32_t eax,
                      uint32_t savedState, uint32_t edx);
/// For Arm; takes those of `CapabilityBits`.
bool quantopt_has_capabilities(uint64_t first, uint64_t second);

#endif // QUANTOPT_LIB_RUNTIME_CPU_FEATURES_H
