//===- Elementwise.h - What the body of a generic computes ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_ELEMENTWISE_H
#define QUANTOPT_ANALYSIS_ELEMENTWISE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

/// Whether `op` computes one tensor, each element from elements of its inputs
/// alone, using only ops that an epilogue may hold.
bool isElementwise(linalg::GenericOp op);

/// Whether `op` is elementwise, and only repeats or reorders its one input.
bool isBroadcast(linalg::GenericOp op);

/// Whether `op` is elementwise, and only adds its two inputs.
bool isAddition(linalg::GenericOp op);

/// Maps the indices of an elementwise op's result to those of `operand`.
AffineMap getMapFromResult(linalg::GenericOp op, OpOperand *operand);

/// The input whose element `scalar` is in the body of `op`, if any.
OpOperand *getInputOf(linalg::LinalgOp op, Value scalar);

/// The constant that all elements of `value`, a scalar or a tensor, are equal
/// to; null if there is none.
TypedAttr getUniform(Value value);
/// The constant that `scalar` is in every iteration of `op`, or null.
TypedAttr getUniform(linalg::LinalgOp op, Value scalar);

bool isUniformlyZero(Value value);

/// A generic that limits `input` to `[min, max]`, such as ReLU or ReLU6.
struct Clamp {
  Value input;
  float min;
  float max;
};

/// Matches any chain of minima, maxima and their compare-and-select forms.
/// They differ only on NaN, which the caller must rule out.
std::optional<Clamp> matchClamp(Operation *op);

/// Whether `op` gives its first operand another ranked shape.
bool isReshape(Operation *op);
/// Whether `op` is a reshape, a slice or a transpose.
bool movesData(Operation *op);

/// Whether `op` takes the maximum of windows of its first input, starting from
/// a constant.
bool isMaxPool(Operation *op);
bool isMaxPoolOfCodes(Operation *op, bool isSigned);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_ELEMENTWISE_H
