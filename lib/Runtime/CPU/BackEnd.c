//===- BackEnd.c - The CPU's half of the runtime --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "Cores.h"
#include "Features.h"

#include <stdlib.h>
#include <string.h>

BackEnd *createBackEnd(int threads) {
  BackEnd *backEnd = calloc(1, sizeof(BackEnd));
  if (threads <= 0)
    threads = countCores();
  if (!backEnd)
    return NULL;
  backEnd->team = &backEnd->ownTeam;
  backEnd->team->numThreads = threads < kMaxThreads ? threads : kMaxThreads;
  return backEnd;
}

void stopBackEnd(Context *context) {
  stopTeam(context->backEnd->team);
  releaseMember(&context->backEnd->member);
  releaseAllSlots(context);
}

void *allocateMemory(Context *, uint64_t bytes) {
  return aligned_alloc(64, bytes);
}
void releaseMemory(Context *, void *memory) { free(memory); }

void beginFork(Context *copy, const Context *original) {
  copy->backEnd->team->numThreads = original->backEnd->team->numThreads;
}
void copyMemory(Context *, void *to, const void *from, uint64_t bytes) {
  memcpy(to, from, bytes);
}
void endFork(Context *) {}

/// A call computes in the default floating-point environment. Otherwise, with
/// flush-to-zero or another rounding on the caller's thread, results would
/// depend on which thread takes each task.
[[gnu::noinline]] void quantopt_begin_call(Context *context) {
  context->backEnd->caller = pthread_self();
  fegetenv(&context->backEnd->saved.environment);
  fesetenv(FE_DFL_ENV);
  beginTeamCall(context->backEnd->team);
  // The last call may have failed among chains.
  context->backEnd->chains.numKernels = 0;
  context->backEnd->chains.isHolding = false;
}

void quantopt_end_call(Context *context) {
  fesetenv(&context->backEnd->saved.environment);
}

/// Tasks fail on the workers' threads too.
void abandonCall(Context *context) {
  if (pthread_equal(pthread_self(), context->backEnd->caller))
    quantopt_end_call(context);
}

[[gnu::noinline]] bool quantopt_reserve_workspaces(Context *context,
                                                   uint64_t bytes) {
  return reserveWorkspaces(context->backEnd->team, bytes);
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
    runChains(&backEnd->chains, backEnd->team, context);
  }
  runOnTeam(backEnd->team, task, context, closure, count);
  return quantopt_is_ok(context);
}

/// The kernels from here on need none that are being held.
[[gnu::noinline]] void quantopt_begin_chain(Context *context) {
  context->backEnd->chains.isHolding = context->backEnd->team->numThreads > 1;
  context->backEnd->chains.nextStep = 0;
}

[[gnu::noinline]] void quantopt_end_chains(Context *context) {
  runChains(&context->backEnd->chains, context->backEnd->team, context);
  context->backEnd->chains.isHolding = false;
}

/// Only code for x86 calls this.
bool quantopt_has_features(Context *context, uint32_t ebx, uint32_t ecx,
                           uint32_t eax, uint32_t savedState, uint32_t edx) {
  if (!context->backEnd->hasFeatures)
    context->backEnd->hasFeatures =
        quantopt_cpu_has(ebx, ecx, eax, savedState, edx);
  return context->backEnd->hasFeatures;
}
