//===- Team.h - Threads that share one job --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_GPU_TEAM_H
#define QUANTOPT_LIB_CODEGEN_GPU_TEAM_H

#include "KernelEmitter.h"

namespace mlir::quantopt::gpu_kernels {

/// A power of two of threads that work on one job. Small teams share a warp,
/// and a team of several warps has a thread block to itself.
class Team {
public:
  using Values = Emitter::Values;

  /// The shared memory that a team can have on every chip.
  static constexpr int64_t kMaxBytes = 96 << 10;

  /// Runs `body` for each of `numJobs`, with `bytes` of shared memory for each
  /// team. The teams past the end repeat the last job.
  static void launch(KernelEmitter &e, Value numJobs, int64_t size,
                     int64_t bytes, function_ref<void(Team &)> body,
                     int64_t maxThreads = kBlockThreads);

  /// Shares out the vectors of `lanes` that cover `columns`. With the same
  /// `lanes`, a column always goes to the same member.
  Values sweep(int64_t columns, int64_t lanes, ValueRange carried,
               function_ref<Values(Value, ValueRange)> body);
  void sweep(int64_t columns, int64_t lanes, function_ref<void(Value)> body);
  /// Waits until each member can see what the others have written.
  void synchronize();
  /// Combines a scalar over all members, each of which gets the result.
  Value reduce(Value value, function_ref<Value(Value, Value)> combine);
  /// Has a single member run `body`.
  void runOnce(function_ref<void()> body) {
    e.branch(e.equal(member, 0), body);
  }

  KernelEmitter &e;
  int64_t size;
  Value job, member, memory;

private:
  Team(KernelEmitter &e, int64_t size) : e(e), size(size) {}

  bool hasReduced = false;
};

} // namespace mlir::quantopt::gpu_kernels

#endif // QUANTOPT_LIB_CODEGEN_GPU_TEAM_H
