//===- Layer.h - A marked contraction, and how to quantize it -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_LAYER_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_LAYER_H

#include "QuantOpt/Numerics/LayerNoise.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "Ranges.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::quantopt {

/// A vector for a plan; null if there are no `values`.
ElementsAttr makeVector(MLIRContext *context, ArrayRef<float> values);

/// An `f32` contraction with a mark on each operand, and a name of its own.
struct Layer {
  Contraction contraction;
  /// The uses of the marks.
  OpOperand *input, *weights;
  /// Whether a size of the input is known only once the data is, as the number
  /// of an expert's tokens is. A function cannot return such a tensor.
  bool hasSizeFromData = false;

  /// In the order in which they run. A clone of `function` gives the same.
  static SmallVector<Layer, 0> find(func::FuncOp function);

  StringRef getName() const;
  CalibrateOp getInputMark() const;
  CalibrateOp getWeightMark() const;
  bool hasConstantWeights() const;
  /// Whether the layer is in a loop or a branch.
  bool isNested() const {
    return !isa<func::FuncOp>(contraction.op->getParentOp());
  }
  /// Whether the function could return the layer's input and its sums.
  bool isReturnable() const { return !isNested() && !hasSizeFromData; }
  /// If the data chooses the layer's input among the rows of a returnable
  /// matrix, the slice that takes those rows.
  tensor::ExtractSliceOp getChosenRows() const;
  /// Whether planning sees no more of the input than its histogram.
  bool isHidden() const { return !isReturnable() && !getChosenRows(); }
  int64_t getInputChannels() const;
  int64_t getColumns() const;
  /// The number of weights, or 0 if they are not constant.
  double countWeights() const;
  /// Whether the input's channels can each have a scale of their own.
  bool canScale() const;
  /// The block in which they can be rotated; 0 if they cannot.
  int64_t getRotation() const;

  /// These three take constant weights. The first reports those that are not
  /// finite, and the others are for any thread once it has passed.
  LogicalResult checkWeights() const;
  LayerMatrix readMatrix() const;
  /// At most `count` columns of a linear layer, evenly spread.
  LayerMatrix readSomeColumns(int64_t count) const;
  /// Lays out codes that are in the order of a `LayerMatrix` as a plan has
  /// them.
  std::vector<char> transposeCodes(ArrayRef<int32_t> codes,
                                   CodeType type) const;

  /// Reports a plan that is for another layer.
  LogicalResult checkFits(LayerPlanAttr plan) const;
  /// Quantizes the layer by a plan that fits. With a `flag`, all but the
  /// rounding of constant weights is only where the `i1` is set. Returns the
  /// input as it is about to be rounded.
  Value apply(LayerPlanAttr plan, Value flag = {}) const;
  /// The input as a skip connection reads it, for a plan with a `least_fill`
  /// that is still to be applied.
  Value buildSharedInput(LayerPlanAttr plan) const;

private:
  /// Where the input is scaled and rounded, and the axes of its channels there.
  std::pair<OpOperand *, SmallVector<int64_t>> getSite() const;
  Value roundWeights(OpBuilder &builder, LayerPlanAttr plan,
                     CalibrateOp mark) const;
  void shiftBias(ArrayRef<float> shift, Value flag) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_LAYER_H
