//===- Team.cpp - Threads that share one job ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Team.h"

using namespace mlir;
using namespace mlir::quantopt;
using gpu_kernels::Team;

/// Ahead of the teams' memory, each warp has room for a partial result.
static constexpr int64_t kPartialBytes = kWarpSize * sizeof(int64_t);

void Team::launch(KernelEmitter &e, Value numJobs, int64_t size, int64_t bytes,
                  function_ref<void(Team &)> body, int64_t maxThreads) {
  int64_t teams = size > kWarpSize ? 1 : maxThreads / size;
  while (teams * bytes > kMaxBytes && teams * size > kWarpSize)
    teams /= 2;
  e.launch(e.ceilDiv(numJobs, teams), teams * size,
           kPartialBytes + teams * bytes, [&](Value block, Value thread) {
             Team team(e, size);
             Value place = e.div(thread, size);
             team.job =
                 e.min(e.add(e.mul(block, teams), place), e.add(numJobs, -1));
             team.member = e.rem(thread, size);
             team.memory = e.advance(e.getSharedMemory(), e.getI8Type(),
                                     e.add(e.mul(place, bytes), kPartialBytes));
             body(team);
           });
}

Team::Values Team::sweep(int64_t columns, int64_t lanes, ValueRange carried,
                         function_ref<Values(Value, ValueRange)> body) {
  return e.loop(e.mul(member, lanes), e.index(columns), size * lanes, carried,
                body);
}

void Team::sweep(int64_t columns, int64_t lanes,
                 function_ref<void(Value)> body) {
  e.loop(e.mul(member, lanes), e.index(columns), size * lanes, body);
}

void Team::synchronize() { size > kWarpSize ? e.barrier() : e.syncWarp(); }

Value Team::reduce(Value value, function_ref<Value(Value, Value)> combine) {
  value = e.reduceInWarp(value, std::min(size, kWarpSize), combine);
  if (size <= kWarpSize)
    return value;
  auto locate = [&](Value warp) {
    return e.advance(e.getSharedMemory(), e.getI64Type(), warp);
  };
  // Some warp may still be reading the last partial results.
  if (std::exchange(hasReduced, true))
    e.barrier();
  e.branch(e.equal(e.rem(member, kWarpSize), 0),
           [&] { e.store(value, locate(e.div(member, kWarpSize))); });
  e.barrier();
  int64_t warps = size / kWarpSize;
  value = e.load(locate(e.rem(member, warps)), value.getType(), 1);
  return e.reduceInWarp(value, warps, combine);
}
