//===- AttentionFrame.h - What all attention kernels share ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONFRAME_H
#define QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONFRAME_H

#include "Emit/Emitter.h"

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt::cpu {

/// The operands of a `quantopt.attention` in memory, and the steps of its
/// softmax.
class AttentionFrame {
public:
  using Values = Emitter::Values;

  /// The loops of a view, once the batch is fixed.
  enum Loop : uint8_t { Query, Key, Channel };

  /// The rows of one operand, within one batch.
  struct Rows {
    View elements;
    /// Without a pointer if there are none.
    View scales;
    EncodingAttr params;
    int64_t channels;
  };
  /// All that one batch reads and writes.
  struct Batch {
    Rows queries, keys, values;
    SmallVector<View> extras;
    Value result;
  };
  /// A half-open range of keys.
  struct Range {
    Value begin, end;
  };

  /// Allocates the result.
  AttentionFrame(Emitter &e, AttentionOp op, const Target &target);

  /// Runs `body` for each batch and each number below `count`, on any thread.
  void forEachTask(Value count, function_ref<void(const Batch &, Value)> body);
  /// The same for each block of `size` queries, whose first it gives.
  void forEachBlock(int64_t size,
                    function_ref<void(const Batch &, Value)> body);

  /// All channels of a row as they are stored, or converted to `f32`.
  Value loadRow(const Rows &rows, Value row);
  Value loadFloats(const Rows &rows, Value row);
  void prefetch(const Rows &rows, Value row);
  /// The score for `sums`, given the numbers of the queries and of the keys.
  Value score(Value sums, Value query, Value key, ValueRange extras,
              int64_t count);
  /// Leaves out the keys at both ends that are masked for every query. `probe`
  /// gives the scores of `step` keys from a first one, for sums of zero. With
  /// `lanesAreQueries`, that is one key for several queries.
  Range findOpenKeys(int64_t step, bool lanesAreQueries,
                     function_ref<Value(Value)> probe);

  Value constant(double value, int64_t count);
  /// Ignores a NaN in `next`, which then spoils the sum all the same.
  Value maximum(Value largest, Value next);
  /// `exp(x - peak)`, where that is at most 1.
  Value power(Value x, Value peak);
  /// What the powers are multiplied by, given their sum.
  Value invert(Value sum);

  Emitter &e;
  AttentionOp op;
  const Target &target;
  /// The words in a register.
  int64_t lanes;
  Value numQueries, numKeys, result;

private:
  View getView(OpOperand *tensor, ArrayRef<Value> batch);
  bool canSkipKeys();

  /// By the number of the operand.
  Values buffers;
};

/// The lanes run along the queries, which suits all but the fewest.
void emitAttentionTiles(AttentionFrame &frame);
/// The same for a `narrow` op, with both products in 16 bits.
void emitAttentionShorts(AttentionFrame &frame);
/// The lanes run along the channels of one query. Both products are of floats,
/// and the probabilities are the weights.
void emitAttentionRows(AttentionFrame &frame);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONFRAME_H
