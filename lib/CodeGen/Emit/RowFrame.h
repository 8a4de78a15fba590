//===- RowFrame.h - Several ops on one token at a time --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_ROWFRAME_H
#define QUANTOPT_LIB_CODEGEN_EMIT_ROWFRAME_H

// A few tensors of a `quantopt.rows` are *kept*: its results, and those that
// would otherwise be computed more than once. Each has a loop along the row,
// which writes to the result or to memory for that one row. All others are
// computed in registers, in the loop that reads them.
//
// A kept tensor is only ever read at the row and the column that the reading
// loop is at.

#include "LoopNest.h"

#include "QuantOpt/Conversion/ByteCodec.h"
#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt {

/// What the kernels for a `quantopt.rows` have in common. A back end says who
/// takes which rows and columns.
class RowFrame {
public:
  virtual ~RowFrame() = default;

protected:
  using Values = Emitter::Values;

  /// Allocates the results, or takes their destinations.
  RowFrame(Emitter &e, RowsOp rows);

  /// `reserve` gives the memory for some elements of a type.
  void reserveRows(function_ref<Value(Type, int64_t)> reserve);
  void emitRow(Value number, int64_t lanesAtMost);
  void replaceOp();

  /// Runs along the row, and maps the values that it carries.
  virtual Values sweep(int64_t columns, int64_t lanes, ValueRange carried,
                       function_ref<Values(Value, ValueRange)> body) = 0;
  /// These two turn what a sweep has carried into a scalar for the whole row.
  virtual Value reduce(const Combiner &combiner, Value partial, Value init) = 0;
  virtual Value findLargest(ByteCodec &codec, Value magnitudes) = 0;
  virtual void runOnce(function_ref<void()> body) { body(); }
  /// May leave the rotated row in `floats`, and enter that in `views`.
  virtual void prepareRotation(RotateOp op, const View &floats) {}

  /// The indices of a column of the current row.
  Values locate(Value column) const;
  /// The lanes run along the last axis.
  Value read(Value tensor, ArrayRef<Value> indices, int64_t lanes);

  Emitter &e;
  RowsOp rows;
  Block &body;
  Value numRows;
  int64_t maxLanes = 1;
  /// Those of the results.
  Values buffers;
  /// Those of the inputs and of the kept tensors.
  DenseMap<Value, View> views;
  /// The sizes of all tensors, computed ahead of the kernel, which sees no
  /// tensor.
  DenseMap<Value, Values> shapes;

private:
  /// What the first loop of an `encode` leaves for its codes.
  struct Encoding {
    View floats;
    Value factor;
  };

  ByteCodec getCodec(EncodeOp op) {
    return {e, op.getLoc(), op.getParams().getBlockFormat().element};
  }

  Value compute(Operation *op, Values indices, int64_t lanes);
  Value computeBody(linalg::GenericOp op, ArrayRef<Value> indices,
                    int64_t lanes, Value partial = {});
  Value choose(ValueRange pieces, Values indices, int64_t lanes);

  bool isScalar(Value tensor) const;
  bool isResult(Value tensor) const;
  Values locateScalar(Value tensor);
  void keep(Value tensor, Value scalar);
  void emitReduction(linalg::GenericOp op);
  void emitScale(EncodeOp op);

  /// The indices that choose the current row, and their extents.
  Values row, rowSizes;
  /// The kept tensors that have one element for each row.
  DenseMap<Value, Value> scalars;
  DenseMap<Operation *, Encoding> encodings;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_ROWFRAME_H
