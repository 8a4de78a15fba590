//===- BackEnd.h - The CPU's half of a context ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_BACKEND_H
#define QUANTOPT_LIB_RUNTIME_CPU_BACKEND_H

#include "Batch.h"
#include "Chains.h"
#include "Team.h"

#include <fenv.h>

struct BackEnd {
  Team ownTeam;
  /// The threads in use, which during a batch are those of another context.
  Team *team;
  Chains chains;
  Member member;
  /// `cpuid` traps in a virtual machine, so its answer is kept.
  bool hasFeatures;
  /// The thread of the current call, and the floating-point environment that it
  /// gets back. `fenv_t` is larger on x86-64 than on AArch64.
  pthread_t caller;
  union {
    fenv_t environment;
    char bytes[32];
  } saved;
};

#endif // QUANTOPT_LIB_RUNTIME_CPU_BACKEND_H
