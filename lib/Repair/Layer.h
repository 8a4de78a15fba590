//===- Layer.h - A marked contraction, and how to quantize it -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_REPAIR_LAYER_H
#define QUANTOPT_LIB_REPAIR_LAYER_H

#include "QuantOpt/Numerics/LayerNoise.h"
#include "QuantOpt/Transforms/FoldMarks.h"
#include "QuantOpt/Transforms/Transforms.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::quantopt {

/// All that it takes to quantize one layer of an annotated module.
struct Recipe {
  InputScaling scaling;
  /// Null for an input that has no fixed range: float, or per token.
  ParamsAttr inputParams;
  /// Null for float weights.
  ParamsAttr weightParams;
  /// Those of constant weights, laid out as the contraction has them.
  ElementsAttr codes;
  /// Added to the bias; may be empty.
  std::vector<float> biasShift;

  /// What an integer layer's operands do not show; null if there is nothing.
  DictionaryAttr getNotes(MLIRContext *context) const;
  /// Ignores notes that do not fit the layer.
  void readNotes(DictionaryAttr notes, int64_t channels, int64_t columns);
};

/// An `f32` contraction, at the top level of its function, with a mark on each
/// operand.
struct Layer {
  Contraction contraction;
  /// The uses of the marks.
  OpOperand *input, *weights;

  /// In the order in which they run. A clone of `function` gives the same.
  static SmallVector<Layer, 0> find(func::FuncOp function);

  StringRef getName() const;
  CalibrateOp getInputMark() const;
  CalibrateOp getWeightMark() const;
  bool hasConstantWeights() const;
  int64_t getInputChannels() const;
  int64_t getColumns() const;
  /// Whether the input's channels can each have a scale of their own.
  bool canScale() const;

  /// These two take constant weights.
  FailureOr<LayerMatrix> readMatrix() const;
  /// Lays out codes that are in the order of a `LayerMatrix`.
  ElementsAttr makeCodes(ArrayRef<int32_t> codes, Type storage) const;

  /// Quantizes the layer. With a `flag`, that is only where the `i1` is set.
  /// Returns the input as it is about to be rounded.
  Value apply(const Recipe &recipe, Value flag = {}) const;

private:
  /// Where the input is scaled and rounded, and the axes of its channels there.
  std::pair<OpOperand *, SmallVector<int64_t>> getSite() const;
  void shiftBias(ArrayRef<float> shift, Value flag) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_REPAIR_LAYER_H
