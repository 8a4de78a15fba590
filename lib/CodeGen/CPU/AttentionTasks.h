//===- AttentionTasks.h - Attention as tasks for the thread pool ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONTASKS_H
#define QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONTASKS_H

#include "Emit/AttentionFrame.h"

#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt::cpu {

/// What the CPU's attention kernels have in common.
class AttentionTasks : public AttentionFrame {
public:
  /// A half-open range of keys.
  struct Range {
    Value begin, end;
  };

  AttentionTasks(Emitter &e, AttentionOp op, const Target &target)
      : AttentionFrame(e, op), target(target), lanes(target.vectorBits / 32) {}

  /// Runs `body` for each batch and each number below `count`, on any thread.
  void forEachTask(Value count, function_ref<void(const Batch &, Value)> body);
  /// The same for each block of `size` queries, whose first it gives.
  void forEachBlock(int64_t size,
                    function_ref<void(const Batch &, Value)> body);

  void prefetch(const Rows &rows, Value row);
  /// Leaves out the keys at both ends that are masked for every query. `probe`
  /// gives the scores of `step` keys from a first one, for sums of zero. With
  /// `lanesAreQueries`, that is one key for several queries.
  Range findOpenKeys(int64_t step, bool lanesAreQueries,
                     function_ref<Value(Value)> probe);

  const Target &target;
  /// The words in a register.
  int64_t lanes;
};

/// The lanes run along the queries, which suits all but the fewest.
void emitAttentionTiles(AttentionTasks &frame);
/// The same for a `narrow` op, with both products in 16 bits.
void emitAttentionShorts(AttentionTasks &frame);
/// The lanes run along the channels of one query. Both products are of floats,
/// and the probabilities are the weights.
void emitAttentionRows(AttentionTasks &frame);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONTASKS_H
