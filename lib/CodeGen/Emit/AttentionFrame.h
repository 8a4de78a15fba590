//===- AttentionFrame.h - What all attention kernels share ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_ATTENTIONFRAME_H
#define QUANTOPT_LIB_CODEGEN_EMIT_ATTENTIONFRAME_H

#include "Emitter.h"

#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt {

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

  /// Allocates the result.
  AttentionFrame(Emitter &e, AttentionOp op);
  void replaceOp();

  Batch getBatch(ArrayRef<Value> indices);
  /// Each row of the operands and of the result starts at a sum of multiples of
  /// these.
  Values listRowOffsets();

  /// All channels of a row as they are stored, or converted to `f32`.
  Value loadRow(const Rows &rows, Value row);
  Value loadFloats(const Rows &rows, Value row) {
    return loadFloats(rows, row, e.index(0), rows.channels);
  }
  Value loadFloats(const Rows &rows, Value row, Value channel, int64_t count);
  /// The score for `sums`, given the numbers of the queries and of the keys.
  Value score(Value sums, Value query, Value key, ValueRange extras,
              int64_t count);
  /// Whether there can be a mask, and no sum could lift a masked score.
  bool canSkipKeys();
  /// Tells which of the `scores` are not masked.
  Value isOpen(Value scores);

  Value constant(double value, int64_t count);
  /// Ignores a NaN in `next`, which then spoils the sum all the same.
  Value maximum(Value largest, Value next);
  /// `exp(x - peak)`, where that is at most 1.
  Value power(Value x, Value peak);
  /// What the powers are multiplied by, given their sum.
  Value invert(Value sum);

  Emitter &e;
  AttentionOp op;
  Value numQueries, numKeys;

private:
  View getView(OpOperand *tensor, ArrayRef<Value> batch);

  /// By the number of the operand.
  Values buffers;
  Value result;
  View resultView;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_ATTENTIONFRAME_H
