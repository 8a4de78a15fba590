//===- ScalarOps.h - Scalar code, applied to whole tensors ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_SCALAROPS_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_SCALAROPS_H

#include "Casts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::quantopt {

/// Lowers the body of a generic, or the epilogue of a layer. Each scalar
/// becomes a tensor with an axis for each loop, whose size is 1 if the scalar
/// does not depend on that loop. An `index` or an `i64` becomes an `i32`.
class ScalarLowering {
public:
  /// `loops` says which loop each axis stands for, and `shape` how long it is.
  ScalarLowering(TosaBuilder &b, ArrayRef<int64_t> loops,
                 ArrayRef<int64_t> shape)
      : b(b), loops(loops), shape(shape) {}

  /// Has `scalar` stand for `tensor`, which has the axes of the loops.
  void bind(Value scalar, Value tensor) { tensors.map(scalar, tensor); }
  /// Has `element` stand for what the loops read of `operand` through `map`.
  void bind(Value element, Value operand, AffineMap map);

  /// Does nothing for an op whose result is bound already. Reports one that
  /// TOSA cannot compute.
  LogicalResult lower(Operation *op);
  /// Takes a value of the body that has been lowered, or a constant.
  Value lookUp(Value scalar);
  /// Like `lookUp`, but gives the narrow codes if `scalar` only widens them.
  Codes lookUpCodes(Value scalar);

private:
  /// The values of an expression of the loops.
  Value evaluate(AffineExpr expr);
  /// Gives null if TOSA cannot round as `op` does.
  Value lowerScale(tosa::ApplyScaleOp op);
  Value lowerExtract(tensor::ExtractOp op);
  /// These match the scalar ops that together are one `rescale` or one `table`,
  /// and give null for any others.
  Value fuseRescale(arith::TruncIOp op);
  Value fuseTable(Value result);

  TosaBuilder &b;
  Shape loops, shape;
  IRMapping tensors;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_SCALAROPS_H
