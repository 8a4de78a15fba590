//===- BackEnd.c - The CPU's half of the runtime --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Features.h"
#include "Team.h"

#include <stdlib.h>

/// libgomp knows the affinity mask, and `OMP_NUM_THREADS`.
int omp_get_max_threads();

struct BackEnd {
  Team team;
  /// `cpuid` traps in a virtual machine, so its answer is kept.
  bool hasFeatures;
};

BackEnd *createBackEnd(int threads) {
  BackEnd *backEnd = calloc(1, sizeof(BackEnd));
  if (threads <= 0)
    threads = omp_get_max_threads();
  if (backEnd)
    backEnd->team.numThreads = threads < kMaxThreads ? threads : kMaxThreads;
  return backEnd;
}

void stopBackEnd(Context *context) {
  stopTeam(&context->backEnd->team);
  releaseAllSlots(context);
}

void *allocateMemory(Context *, uint64_t bytes) {
  return aligned_alloc(64, bytes);
}
void releaseMemory(Context *, void *memory) { free(memory); }
void abandonCall(Context *) {}

void quantopt_begin_call(Context *context) {
  beginTeamCall(&context->backEnd->team);
}

/// Runs a task for each index below `count`, and returns whether all succeeded.
[[gnu::noinline]] bool quantopt_parallel(Context *context, Task task,
                                         void *closure, int64_t count) {
  runOnTeam(&context->backEnd->team, task, context, closure, count);
  return quantopt_is_ok(context);
}

/// Only code for x86 calls this.
bool quantopt_has_features(Context *context, uint32_t ebx, uint32_t ecx,
                           uint32_t eax, uint32_t savedState) {
  if (!context->backEnd->hasFeatures)
    context->backEnd->hasFeatures = quantopt_cpu_has(ebx, ecx, eax, savedState);
  return context->backEnd->hasFeatures;
}
