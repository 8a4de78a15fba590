//===- Layers.cpp - Convolutions and matrix products ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// NPUs rescale sums as they leave the accumulator, and TOSA can do nothing else
// with sums of 48 bits. So the first cast of an epilogue comes straight after
// the contraction, ahead of any reshape or concatenation.

#include "Lowerings.h"
#include "ScalarOps.h"
#include "Windows.h"

#include "QuantOpt/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

class LayerLowering {
public:
  LayerLowering(TosaBuilder &b, LayerOpInterface layer);
  FailureOr<Value> run();

private:
  LogicalResult readOperands();
  Value getBias(int64_t firstChannel, int64_t count);
  /// Applies `firstCast` to `sums`, which are some of the output channels.
  FailureOr<Value> finish(Value sums, int64_t firstChannel);
  FailureOr<Value> convolveGroups(ArrayRef<Window> windows, int64_t groups);
  FailureOr<Value> lowerConvolution();
  FailureOr<Value> lowerProduct();

  TosaBuilder &b;
  LayerOpInterface layer;
  ArrayRef<int64_t> shape;
  /// The only reader of the sum, if it is a cast.
  QuantCastOpInterface firstCast;
  Codes input, weights;
  std::optional<ConstantData> constantBias;
  /// For each output channel, no sum of integers is larger.
  SmallVector<int64_t> bounds;
};

} // namespace

LayerLowering::LayerLowering(TosaBuilder &b, LayerOpInterface layer)
    : b(b), layer(layer), shape(getShape(layer.getOutput())) {
  Value sum = layer.getEpilogue().getArgument(0);
  if (sum.hasOneUse())
    firstCast = dyn_cast<QuantCastOpInterface>(*sum.user_begin());
  if (firstCast && !firstCast.getFinestParams().isPerTensor() &&
      firstCast.getFinestParams().getAxes() != ArrayRef(std::ssize(shape) - 1))
    firstCast = {};
}

LogicalResult LayerLowering::readOperands() {
  if (layer.getPacked() || !layer.getScales().empty())
    return b.refuse() << "expected weights that are neither packed, nor in "
                         "groups, nor in FP8";
  input = {layer.getInput()};
  bounds.resize(shape.back());
  weights = {layer.getWeights()};
  EncodingAttr params = layer.getWeightParamsAttr();
  if (!params)
    return success();
  if (!llvm::all_equal(params.getZeroPoints()))
    return b.refuse() << "expected one zero point for all weights";
  auto read = [&](Value values, EncodingAttr own) {
    return Codes::get(b, values, own.getIsSigned(), own.getGrid().zeroPoint);
  };
  input = read(input.values, layer.getInputParamsAttr());
  weights = read(weights.values, params);
  for (Codes codes : {input, weights})
    if (getBits(codes.values) == 16 && codes.zeroPoint != 0)
      return b.refuse() << "expected 16-bit codes that are symmetric about "
                           "zero, as deploy=tosa has them";

  bool isWide = layer.getAccumulatorType().isInteger(64);
  if (isWide && !firstCast)
    return b.refuse() << "sums of 48 bits can only be rescaled";
  // Only products of 16-bit codes are summed in more than 32 bits.
  if (isWide || getBits(weights.values) == 16)
    input = {input.center(b, 16)};
  int64_t depth =
      llvm::product_of(getShape(weights.values)
                           .drop_front(layer.getGeometry().batchRank)
                           .drop_back());
  llvm::fill(bounds, depth << (layer.getInputParamsAttr().getBits() +
                               params.getBits()));
  if (!layer.getBias() || getBits(input.values) == 8)
    return success();
  constantBias = ConstantData::get(layer.getBias());
  if (!constantBias)
    return b.refuse() << "expected a constant bias for 16-bit codes";
  for (int64_t channel : llvm::seq(constantBias->size())) {
    int64_t bias = std::abs(constantBias->getInteger(channel));
    if (bias > llvm::maxIntN(48) - bounds[channel])
      return b.refuse() << "the bias does not fit in 48 bits";
    bounds[channel] += bias;
  }
  return success();
}

Value LayerLowering::getBias(int64_t firstChannel, int64_t count) {
  if (layer.getBias() && !constantBias)
    return b.slice(layer.getBias(), 0, firstChannel, count);
  auto values = llvm::map_to_vector(llvm::seq(count), [&](int64_t channel) {
    return constantBias ? constantBias->getInteger(firstChannel + channel) : 0;
  });
  return b.constant(count, getSumType(b, input.values), values);
}

FailureOr<Value> LayerLowering::finish(Value sums, int64_t firstChannel) {
  if (getBits(sums) > layer.getAccumulatorType().getIntOrFloatBitWidth())
    sums = narrowSums(b, sums);
  if (!firstCast)
    return sums;
  Cast cast = Cast::get(firstCast);
  for (EncodingAttr *params : {&cast.from, &cast.to})
    if (*params && !params->isPerTensor())
      *params =
          EncodingAttr::get(layer.getContext(), params->getCodeType(),
                            ArrayRef<Grid>(params->getGrids())
                                .slice(firstChannel, getShape(sums).back()),
                            getRank(sums) - 1);
  return cast.lower(
      b, sums, ArrayRef(bounds).slice(firstChannel, getShape(sums).back()));
}

/// TOSA has no groups but those of one channel, so each other group becomes a
/// convolution of its own.
FailureOr<Value> LayerLowering::convolveGroups(ArrayRef<Window> windows,
                                               int64_t groups) {
  int64_t last = getRank(input.values) - 1;
  bool isDepthwise = groups > 1 && windows.size() == 2 &&
                     groups == getShape(input.values).back();
  if (isDepthwise)
    groups = 1;
  auto getPart = [&](Codes whole, int64_t group) -> Codes {
    int64_t size = getShape(whole.values).back() / groups;
    return {b.slice(whole.values, last, group * size, size), whole.zeroPoint};
  };
  int64_t columns = shape.back() / groups;
  SmallVector<Value> parts;
  for (int64_t group : llvm::seq(groups)) {
    Codes image = getPart(input, group), kernel = getPart(weights, group);
    Value bias = getBias(group * columns, columns);
    FailureOr<Value> part =
        finish(convolve(b, image, kernel, bias, windows, isDepthwise),
               group * columns);
    if (failed(part))
      return failure();
    parts.push_back(*part);
  }
  return b.concatenate(parts, last);
}

FailureOr<Value> LayerLowering::lowerConvolution() {
  LayerGeometry geometry = layer.getGeometry();
  if (geometry.getSpatialRank() > 3)
    return b.refuse() << "a convolution has at most 3 spatial axes";
  SmallVector<Window> windows;
  for (int64_t axis : llvm::seq(geometry.getSpatialRank()))
    windows.push_back({geometry.taps[axis], geometry.strides[axis],
                       geometry.dilations[axis], geometry.padLow[axis],
                       shape[axis + 1]});
  if (windows.size() == 1) {
    // A sequence is an image of one row.
    windows.insert(windows.begin(), Window());
    for (auto [codes, axis] : {std::pair(&input, 1), {&weights, 0}}) {
      Shape sizes(getShape(codes->values));
      sizes.insert(sizes.begin() + axis, 1);
      codes->values = b.reshape(codes->values, sizes);
    }
  }
  return convolveGroups(windows, geometry.groups);
}

FailureOr<Value> LayerLowering::lowerProduct() {
  int64_t batches =
      llvm::product_of(shape.take_front(layer.getGeometry().batchRank));
  int64_t rows = llvm::product_of(shape.drop_back()) / batches;
  int64_t depth = getShape(input.values).back(), columns = shape.back();
  // A convolution has a bias, and it is what NPUs keep their weights for.
  if (batches == 1 && getBits(weights.values) != 16 &&
      ConstantData::isReadable(weights.values)) {
    input.values = b.reshape(input.values, {1, rows, 1, depth});
    weights.values = b.reshape(weights.values, {1, 1, depth, columns});
    return convolveGroups({Window{.count = rows}, Window()}, /*groups=*/1);
  }
  if (getBits(input.values) == 16)
    weights = {weights.center(b, 16)};
  Type element = getElementTypeOrSelf(input.values);
  Value lhs = b.reshape(input.values, {batches, rows, depth});
  Value rhs = b.reshape(weights.values, {batches, depth, columns});
  Value lhsZero = b.constant(1, element, input.zeroPoint);
  Value rhsZero = b.constant(1, element, weights.zeroPoint);
  Value sums = b.create<tosa::MatMulOp>(
      {batches, rows, columns}, getSumType(b, lhs), lhs, rhs, lhsZero, rhsZero);
  if (layer.getBias() && getBits(sums) > 32)
    return b.refuse() << "a matmul of 16-bit codes cannot have a bias";
  if (layer.getBias())
    sums = b.binary<tosa::AddOp>(sums,
                                 b.reshape(layer.getBias(), {1, 1, columns}));
  return finish(sums, 0);
}

FailureOr<Value> LayerLowering::run() {
  if (failed(readOperands()))
    return failure();
  FailureOr<Value> first =
      isa<ConvOp>(*layer) ? lowerConvolution() : lowerProduct();
  if (failed(first))
    return failure();

  Block &epilogue = layer.getEpilogue().front();
  ScalarLowering scalars(b, llvm::to_vector(llvm::seq(std::ssize(shape))),
                         shape);
  scalars.bind(firstCast ? Value(firstCast->getResult(0))
                         : epilogue.getArgument(0),
               b.reshape(*first, shape));
  for (auto [element, extra, map] :
       llvm::zip_equal(epilogue.getArguments().drop_front(), layer.getExtras(),
                       layer.getExtraIndexingMaps()))
    scalars.bind(element, extra, map);
  for (Operation &op : epilogue.without_terminator())
    if (failed(scalars.lower(&op)))
      return failure();
  return b.broadcast(scalars.lookUp(epilogue.getTerminator()->getOperand(0)),
                     shape);
}

FailureOr<Value> quantopt::lowerLayer(TosaBuilder &b, LayerOpInterface layer) {
  return LayerLowering(b, layer).run();
}
