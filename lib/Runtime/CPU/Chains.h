//===- Chains.h - Running independent layers as one -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_CHAINS_H
#define QUANTOPT_LIB_RUNTIME_CPU_CHAINS_H

// A layer is a *chain* of kernels, of which each needs those before it. Chains
// that do not need one another are held back. Their first kernels then run as
// one job, their second ones as the next, and so on. So a narrow layer leaves
// no thread idle.

#include "Team.h"

enum { kMaxHeldKernels = 16, kMaxClosureBytes = 256 };

typedef struct {
  /// A copy, since the caller uses its own again.
  alignas(16) char closure[kMaxClosureBytes];
  Task task;
  int64_t count;
  /// How many kernels of its chain come before it.
  int step;
} HeldKernel;

typedef struct {
  HeldKernel kernels[kMaxHeldKernels];
  int numKernels;
  bool isHolding;
  /// That of the next kernel to be held, and that of those which are running.
  int nextStep, runningStep;
} Chains;

/// Returns false if the kernel has to run at once.
bool holdKernel(Chains *chains, Task task, const char *closure, int64_t bytes,
                int64_t count);
void runChains(Chains *chains, Team *team, Context *context);

#endif // QUANTOPT_LIB_RUNTIME_CPU_CHAINS_H
