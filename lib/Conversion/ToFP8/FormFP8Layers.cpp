//===- FormFP8Layers.cpp - Linear layers in FP8 ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/RaiseContraction.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMFP8LAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The share of the weights' energy from which their mean is worth a
/// matrix-vector product. Random weights have one over their number of columns.
static constexpr double kMinMeanShare = 0.1;

/// The mean of each row of `weights`; empty if it is too small to matter.
static SmallVector<float> findRowMeans(const ConstantData &weights) {
  int64_t columns = weights.getType().getDimSize(1);
  if (columns < MatmulOp::kGroupSize)
    return {};
  SmallVector<float> means;
  double energy = 0, meanEnergy = 0;
  for (int64_t row = 0; row < weights.size(); row += columns) {
    double sum = 0;
    for (int64_t i = row; i < row + columns; ++i) {
      sum += weights.getFloat(i);
      energy += std::pow(weights.getFloat(i), 2);
    }
    means.push_back(static_cast<float>(sum / static_cast<double>(columns)));
    meanEnergy += sum * means.back();
  }
  return meanEnergy > kMinMeanShare * energy ? means : SmallVector<float>();
}

/// FP8's error is relative, so a part that all output channels have in common
/// would drown their differences, which is what a language model's head is read
/// for. This takes that part out of the weights, and applies it in float.
static void splitRowMeans(MatmulOp layer) {
  std::optional<ConstantData> weights = ConstantData::get(layer.getWeights());
  SmallVector<float> means = findRowMeans(*weights);
  if (means.empty())
    return;
  OpBuilder builder(layer);
  TensorBuilder b(builder, layer.getLoc());
  Type f32 = builder.getF32Type();
  int64_t columns = weights->getType().getDimSize(1);
  layer.getWeightsMutable().set(b.constant(
      makeConstant(weights->getType(), [&](MutableArrayRef<char> bytes) {
        for (int64_t i = 0; i < weights->size(); ++i)
          setFloat(bytes, f32, i, weights->getFloat(i) - means[i / columns]);
      })));

  Value input = layer.getInput();
  AffineMap identity = b.getIdentity(input);
  AffineMap rows = identity.dropResult(identity.getNumResults() - 1);
  Value vector = b.constant(DenseElementsAttr::get(
      RankedTensorType::get(std::ssize(means), f32), ArrayRef(means)));
  Value common = b.generic(
      {{input, identity}, {vector, identity.getMinorSubMap(1)}},
      {b.fill(ArrayRef(b.getSizes(input)).drop_back(), b.zero(f32)), rows},
      [&](ValueRange args) {
        return b.add(args[2], b.multiply(args[0], args[1]));
      });
  common.getDefiningOp()->setAttr(QuantOptDialect::kNameAttr,
                                  layer.getNameAttr());
  Value element = LayerOpInterface(layer).addExtra(common, rows);
  b.addToSum(layer, [&] { return element; });
}

static void encodeOperands(MatmulOp layer) {
  OpBuilder builder(layer);
  auto encode = [&](OpOperand &operand, EncodingAttr params) {
    auto cast =
        EncodeOp::create(builder, layer.getLoc(), operand.get(), params);
    operand.set(cast.getCodes());
    layer.getScalesMutable().append(cast.getScales());
  };
  auto [inputParams, weightParams] = layer.getFP8Encodings();
  encode(layer.getInputMutable(), inputParams);
  encode(layer.getWeightsMutable(), weightParams);
  layer.setInputParamsAttr(inputParams);
  layer.setWeightParamsAttr(weightParams);
}

static bool isLinearLayer(const Contraction &contraction) {
  return !contraction.isConv() && contraction.weights.dims.size() == 2;
}

namespace {

struct FormFP8LayersPass
    : quantopt::impl::FormFP8LayersPassBase<FormFP8LayersPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SetVector<Operation *> marked;
    module.walk([&](CalibrateOp op) {
      if (op.getChannelAxes())
        marked.insert_range(op->getUsers());
    });
    eraseMarks(module);
    QuantOptDialect::stampFormat(module);

    IRRewriter rewriter(module);
    for (Operation *op : marked)
      if (std::optional<Contraction> contraction = matchContraction(op);
          contraction && isLinearLayer(*contraction))
        (void)raiseContraction(rewriter, *contraction);
    // Folds the weights into the layers' layout.
    if (failed(applyPatterns(module, populateSinkTransposePatterns)))
      return signalPassFailure();
    module.walk([&](MatmulOp layer) {
      if (getElementTypeOrSelf(layer.getWeights()).isF32() &&
          layer.getWeights().getType().getRank() == 2 &&
          ConstantData::isReadable(layer.getWeights())) {
        if (splitsMeans)
          splitRowMeans(layer);
        encodeOperands(layer);
      }
    });
  }
};

} // namespace
