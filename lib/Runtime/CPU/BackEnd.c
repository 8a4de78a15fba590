//===- BackEnd.c - The CPU's half of the runtime --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Chains.h"
#include "Features.h"
#include "Team.h"

#include <stdlib.h>

/// libgomp knows the affinity mask, and `OMP_NUM_THREADS`.
int omp_get_max_threads();

struct BackEnd {
  Team team;
  Chains chains;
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
  // The last call may have failed among chains.
  context->backEnd->chains.numKernels = 0;
  context->backEnd->chains.isHolding = false;
}

/// Runs a task for each index below `count`, and returns whether all succeeded.
/// In a chain, it only holds them. `end` is that of the closure.
[[gnu::noinline]] bool quantopt_parallel(Context *context, Task task,
                                         char *closure, const char *end,
                                         int64_t count) {
  BackEnd *backEnd = context->backEnd;
  if (backEnd->chains.isHolding) {
    if (holdKernel(&backEnd->chains, task, closure, end - closure, count))
      return true;
    runChains(&backEnd->chains, &backEnd->team, context);
  }
  runOnTeam(&backEnd->team, task, context, closure, count);
  return quantopt_is_ok(context);
}

/// The kernels from here on need none that are being held.
[[gnu::noinline]] void quantopt_begin_chain(Context *context) {
  context->backEnd->chains.isHolding = context->backEnd->team.numThreads > 1;
  context->backEnd->chains.nextStep = 0;
}

[[gnu::noinline]] void quantopt_end_chains(Context *context) {
  runChains(&context->backEnd->chains, &context->backEnd->team, context);
  context->backEnd->chains.isHolding = false;
}

/// Only code for x86 calls this.
bool quantopt_has_features(Context *context, uint32_t ebx, uint32_t ecx,
                           uint32_t eax, uint32_t savedState) {
  if (!context->backEnd->hasFeatures)
    context->backEnd->hasFeatures = quantopt_cpu_has(ebx, ecx, eax, savedState);
  return context->backEnd->hasFeatures;
}
