//===- Chains.c - Running independent layers as one -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Chains.h"

#include <string.h>

bool holdKernel(Chains *chains, Task task, const char *closure, int64_t bytes,
                int64_t count) {
  if (chains->numKernels == kMaxHeldKernels || bytes > kMaxClosureBytes)
    return false;
  HeldKernel *kernel = &chains->kernels[chains->numKernels++];
  memcpy(kernel->closure, closure, bytes);
  kernel->task = task;
  kernel->count = count;
  kernel->step = chains->nextStep++;
  return true;
}

/// The tasks of one step are numbered through all of its kernels.
static int32_t runHeldTask(Context *context, int64_t index, void *closure,
                           char *workspace) {
  Chains *chains = closure;
  for (HeldKernel *kernel = chains->kernels;; ++kernel) {
    if (kernel->step != chains->runningStep)
      continue;
    if (index < kernel->count)
      return kernel->task(context, index, kernel->closure, workspace);
    index -= kernel->count;
  }
}

[[gnu::noinline]] void runChains(Chains *chains, Team *team, Context *context) {
  for (int step = 0, left = chains->numKernels; left > 0; ++step) {
    int64_t count = 0;
    for (int i = 0; i < chains->numKernels; ++i) {
      if (chains->kernels[i].step == step) {
        count += chains->kernels[i].count;
        --left;
      }
    }
    chains->runningStep = step;
    runOnTeam(team, runHeldTask, context, chains, count);
  }
  chains->numKernels = 0;
}
