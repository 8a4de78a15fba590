//===- NamedLayers.cpp - Layers as named linalg ops -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// With the zero points a and b, a sum is
//
//   sum (x - a)(w - b) = sum x w - a sum (w - b) - b sum x.
//
// Its terms may overflow, but wrap around to the right total.

#include "NamedLayers.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "ToFakeQuant/FloatCasts.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct SignedBytes {
  Value codes;
  int64_t zeroPoint;
};

} // namespace

static SignedBytes makeSigned(TensorBuilder &b, Value codes,
                              EncodingAttr params) {
  int64_t zeroPoint = params.getZeroPoints().front();
  if (params.getIsSigned())
    return {codes, zeroPoint};
  return {b.flipSigns(codes), zeroPoint + INT8_MIN};
}

/// Groups the axes of `tensor` into the `batchRank` first, the last, and those
/// between.
static SmallVector<ReassociationIndices> groupAxes(Value tensor,
                                                   int64_t batchRank) {
  int64_t last = cast<ShapedType>(tensor.getType()).getRank() - 1;
  SmallVector<ReassociationIndices> groups;
  for (auto [begin, end] : {std::pair<int64_t, int64_t>(0, batchRank),
                            {batchRank, last},
                            {last, last + 1}})
    if (begin < end)
      groups.push_back(llvm::to_vector_of<int64_t, 2>(llvm::seq(begin, end)));
  return groups;
}

static Value collapse(TensorBuilder &b, Value tensor, int64_t batchRank) {
  SmallVector<ReassociationIndices> groups = groupAxes(tensor, batchRank);
  return std::ssize(groups) == cast<ShapedType>(tensor.getType()).getRank()
             ? tensor
             : b.create<tensor::CollapseShapeOp>(tensor, groups);
}

/// Builds the tensor that sums start from, given its sizes.
using InitFn = function_ref<Value(ArrayRef<OpFoldResult>)>;

/// Takes matrices, or one batch of them, and gives sums of the given `sizes`.
static Value multiply(TensorBuilder &b, Value input, Value weights,
                      ArrayRef<OpFoldResult> sizes, int64_t batchRank,
                      Type type, InitFn buildInit) {
  Value whole = b.empty(sizes, type);
  SmallVector<Value> operands = {input, weights};
  Value init = buildInit(b.getSizes(collapse(b, whole, batchRank)));
  Value sums =
      batchRank == 0
          ? b.create<linalg::MatmulOp>(operands, init).getResult(0)
          : b.create<linalg::BatchMatmulOp>(operands, init).getResult(0);
  if (sums.getType() == whole.getType())
    return sums;
  return b.create<tensor::ExpandShapeOp>(
      whole.getType(), sums, groupAxes(whole, batchRank), b.getSizes(whole));
}

template <typename OpTy>
static Value convolveAs(TensorBuilder &b, Value input, Value weights,
                        Value init, const LayerGeometry &geometry) {
  Builder builder(input.getContext());
  return b
      .create<OpTy>(init.getType(), ValueRange{input, weights}, init,
                    builder.getI64TensorAttr(geometry.strides),
                    builder.getI64TensorAttr(geometry.dilations))
      .getResult(0);
}

/// Takes a convolution of one group, or a depthwise one with weights `[K...,
/// C]`.
static Value convolve(TensorBuilder &b, Value input, Value weights, Value init,
                      const LayerGeometry &geometry) {
  using namespace linalg;
  static constexpr std::array kDense = {convolveAs<Conv1DNwcWcfOp>,
                                        convolveAs<Conv2DNhwcHwcfOp>,
                                        convolveAs<Conv3DNdhwcDhwcfOp>};
  static constexpr std::array kDepthwise = {
      convolveAs<DepthwiseConv1DNwcWcOp>, convolveAs<DepthwiseConv2DNhwcHwcOp>,
      convolveAs<DepthwiseConv3DNdhwcDhwcOp>};
  return (geometry.groups > 1 ? kDepthwise
                              : kDense)[geometry.getSpatialRank() - 1](
      b, input, weights, init, geometry);
}

static bool isDepthwise(LayerOpInterface layer) {
  int64_t groups = layer.getGeometry().groups;
  return groups == layer.getInput().getType().getShape().back() &&
         groups == layer.getOutput().getType().getShape().back();
}

static Value contract(TensorBuilder &b, Value input, Value weights,
                      const LayerGeometry &geometry,
                      ArrayRef<OpFoldResult> sizes, Type type) {
  auto isOne = [](int64_t size) { return size == 1; };
  // A static result may have fewer windows than fit.
  bool keepsAllRows =
      geometry.getSpatialRank() == 0 ||
      cast<ShapedType>(input.getType()).getShape().drop_back() ==
          ArrayRef<int64_t>(decomposeMixedValues(sizes).first).drop_back();
  auto buildZeros = [&](ArrayRef<OpFoldResult> own) {
    return b.fill(own, b.zero(type));
  };
  if (keepsAllRows && geometry.groups == 1 &&
      llvm::all_of(geometry.taps, isOne) &&
      llvm::all_of(geometry.strides, isOne)) {
    Value rows = collapse(b, input, geometry.batchRank);
    return multiply(b, rows, collapse(b, weights, geometry.batchRank), sizes,
                    geometry.batchRank, type, buildZeros);
  }
  Value zeros = buildZeros(sizes);
  return convolve(b, input,
                  geometry.groups > 1 ? b.mergeLastAxes(weights) : weights,
                  zeros, geometry);
}

/// Sums `factor * (code - zeroPoint)` over all axes of `codes` but the `kept`.
static Value sumCodes(TensorBuilder &b, Value codes, int64_t zeroPoint,
                      int64_t factor, ArrayRef<unsigned> kept, Type type) {
  AffineMap all = b.getIdentity(codes), some = all.getSubMap(kept);
  SmallVector<OpFoldResult> sizes =
      applyPermutationMap<OpFoldResult>(some, b.getSizes(codes));
  return b.generic(
      {{codes, all}}, {b.fill(sizes, b.zero(type)), some},
      [&](ValueRange args) {
        Value centered =
            b.add(b.resize(args[0], type), b.constant(type, -zeroPoint));
        return b.add(args[1], b.multiply(centered, b.constant(type, factor)));
      });
}

/// The bias less `zeroPoint` times the sum of each column, if all of that is
/// known.
static ElementsAttr foldIntoBias(LayerOpInterface layer, int64_t zeroPoint) {
  std::optional<ConstantData> weights = ConstantData::get(layer.getWeights()),
                              bias;
  if (layer.getBias())
    bias = ConstantData::get(layer.getBias());
  if (!weights || (layer.getBias() && !bias) ||
      layer.getGeometry().batchRank > 0)
    return {};
  EncodingAttr params = layer.getWeightParamsAttr();
  int64_t columns = weights->getType().getShape().back(),
          own = params.getZeroPoints().front();
  std::vector<int64_t> sums(columns);
  for (int64_t i = 0; i < weights->size(); ++i)
    sums[i % columns] += weights->getInteger(i, params.getIsSigned()) - own;
  Type type = layer.getAccumulatorType();
  return makeConstant(
      RankedTensorType::get(columns, type), [&](MutableArrayRef<char> bytes) {
        for (int64_t i = 0; i < columns; ++i)
          setInteger(bytes, type, i,
                     (bias ? bias->getInteger(i) : 0) - zeroPoint * sums[i]);
      });
}

static bool hasNamedForm(LayerOpInterface layer) {
  EncodingAttr weights = layer.getWeightParamsAttr();
  if (!weights || layer.getPacked() ||
      !layer.getAccumulatorType().isInteger(32) ||
      !getElementTypeOrSelf(layer.getInput()).isInteger(8) ||
      !getElementTypeOrSelf(layer.getWeights()).isInteger(8) ||
      !llvm::all_equal(weights.getZeroPoints()))
    return false;
  LayerGeometry geometry = layer.getGeometry();
  ArrayRef<int64_t> input = layer.getInput().getType().getShape();
  if (isa<MatmulOp>(*layer))
    return std::ssize(input) >= geometry.batchRank + 2;
  return weights.getZeroPoints().front() ==
             (weights.getIsSigned() ? 0 : -INT8_MIN) &&
         geometry.getSpatialRank() <= 3 &&
         (geometry.groups == 1 || isDepthwise(layer));
}

Value quantopt::buildNamedSums(OpBuilder &builder, LayerOpInterface layer) {
  if (!hasNamedForm(layer))
    return {};
  TensorBuilder b(builder, layer.getLoc());
  Type type = layer.getAccumulatorType();
  LayerGeometry geometry = layer.getGeometry();
  SignedBytes input = makeSigned(b, b.padInput(layer, layer.getInput()),
                                 layer.getInputParamsAttr());
  SignedBytes weights =
      makeSigned(b, layer.getWeights(), layer.getWeightParamsAttr());
  Value sums = contract(b, input.codes, weights.codes, geometry,
                        layer.buildOutputSizes(builder), type);

  AffineMap result = b.getIdentity(sums);
  auto listAxes = [](unsigned leading, unsigned last) {
    auto axes = llvm::to_vector(llvm::seq(leading));
    axes.push_back(last);
    return axes;
  };
  auto addToColumns = [&](Value addend) {
    unsigned rank = b.getIdentity(addend).getNumDims();
    sums = b.addTo(sums, {addend, result.getSubMap(listAxes(
                                      rank - 1, result.getNumDims() - 1))});
  };
  if (weights.zeroPoint != 0) {
    auto rows = llvm::to_vector(llvm::seq(result.getNumDims() - 1));
    sums = b.addTo(sums,
                   {sumCodes(b, input.codes, 0, -weights.zeroPoint, rows, type),
                    result.getSubMap(rows)});
  }
  if (input.zeroPoint != 0) {
    if (ElementsAttr folded = foldIntoBias(layer, input.zeroPoint)) {
      addToColumns(b.constant(folded));
      return sums;
    }
    auto columns = listAxes(geometry.batchRank,
                            b.getIdentity(weights.codes).getNumDims() - 1);
    addToColumns(sumCodes(b, weights.codes, weights.zeroPoint, -input.zeroPoint,
                          columns, type));
  }
  if (layer.getBias())
    addToColumns(layer.getBias());
  return sums;
}

/// Takes weights `[H, W, C, G * F]`.
static Value convolveGroups(TensorBuilder &b, Value input, Value weights,
                            Value init, const LayerGeometry &geometry) {
  for (Value *operand : {&input, &weights, &init})
    *operand = b.splitLastAxis(*operand, geometry.groups);
  return b.mergeLastAxes(convolveAs<linalg::Conv2DNhwgcGfhwcOp>(
      b, input, b.transpose(weights, {3, 4, 0, 1, 2}), init, geometry));
}

Value quantopt::buildNamedFloatSums(OpBuilder &builder, LayerOpInterface layer,
                                    Value bias) {
  LayerGeometry geometry = layer.getGeometry();
  bool isProduct = isa<MatmulOp>(*layer);
  bool hasGroups = geometry.groups > 1 && !isDepthwise(layer);
  if (isProduct ? layer.getInput().getType().getRank() < geometry.batchRank + 2
                : geometry.getSpatialRank() > 3 ||
                      (hasGroups && geometry.getSpatialRank() != 2))
    return {};

  // The codes are moved, so that the named op reads the casts themselves.
  TensorBuilder b(builder, layer.getLoc());
  Value input = b.padInput(layer, layer.getInput()),
        weights = layer.getWeights();
  if (isProduct) {
    input = collapse(b, input, geometry.batchRank);
    weights = collapse(b, weights, geometry.batchRank);
  } else if (geometry.groups > 1 && !hasGroups) {
    weights = b.mergeLastAxes(weights);
  }
  EncodingAttr params = layer.getWeightParamsAttr();
  if (!params.isPerTensor())
    params = params.withAxes(cast<ShapedType>(weights.getType()).getRank() - 1);
  input = dequantize(b, input, layer.getInputParamsAttr());
  weights = dequantize(b, weights, params);

  Type f32 = builder.getF32Type();
  auto buildInit = [&](ArrayRef<OpFoldResult> sizes) -> Value {
    if (!bias)
      return b.fill(sizes, b.zero(f32));
    auto rows = llvm::to_vector(llvm::seq(std::ssize(sizes) - 1));
    return b.create<linalg::BroadcastOp>(bias, b.empty(sizes, f32), rows)
        ->getResult(0);
  };
  SmallVector<OpFoldResult> sizes = layer.buildOutputSizes(builder);
  Value sums =
      isProduct ? multiply(b, input, weights, sizes, geometry.batchRank, f32,
                           buildInit)
      : hasGroups
          ? convolveGroups(b, input, weights, buildInit(sizes), geometry)
          : convolve(b, input, weights, buildInit(sizes), geometry);
  return b.castTo(sums, layer.getOutput().getType().clone(f32));
}
