//===- ExpandLayers.cpp - The definitions of layers and packs -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The kernels are tested against these. The two share padding, packing at run
// time and `BlockCodec`, but no contraction.

#include "Groups.h"
#include "NamedLayers.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPANDLAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Returns `weights - zero_point` as `type`.
static Value subtractZeroPoints(TensorBuilder &b, Value weights,
                                EncodingAttr params, Type type) {
  if (!params)
    return weights;
  SmallVector<APInt> zeroPoints;
  for (int64_t zeroPoint : params.getZeroPoints())
    zeroPoints.push_back(
        APInt(64, zeroPoint).trunc(type.getIntOrFloatBitWidth()));
  SmallVector<int64_t> shape;
  if (zeroPoints.size() > 1)
    shape.push_back(std::ssize(zeroPoints));
  MappedValue table = {
      b.constant(DenseElementsAttr::get(RankedTensorType::get(shape, type),
                                        zeroPoints)),
      AffineMap::getMinorIdentityMap(b.getIdentity(weights).getNumDims(),
                                     shape.size(), type.getContext())};
  return b.map(weights, table, type, [&](ValueRange args) {
    return b.create<arith::SubIOp>(
        b.resize(args[0], type, params.getIsSigned()), args[1]);
  });
}

/// Gathers packed weights back into `[batch..., taps..., C, N]`.
static Value unpackWeights(TensorBuilder &b, LayerOpInterface layer) {
  LayerGeometry geometry = layer.getGeometry();
  PanelLayout layout{layer.getWeights().getType(), geometry.batchRank};
  Builder builder(layer.getContext());
  SmallVector<OpFoldResult> sizes = b.getSizes(layer.getBias());
  OpFoldResult columns = sizes.pop_back_val();
  for (int64_t taps : geometry.taps)
    sizes.push_back(builder.getIndexAttr(taps));
  sizes.push_back(b.getSizes(layer.getInput()).back());
  if (geometry.groups > 1)
    sizes.back() = builder.getIndexAttr(
        layer.getInput().getType().getShape().back() / geometry.groups);
  sizes.push_back(columns);

  Value plain = b.empty(sizes, layout.type.getElementType());
  AffineMap map =
      layout.getPackingMap(layer.getOutput().getType().getShape().back());
  return b.generic({{layer.getWeights(), map}}, {plain, b.getIdentity(plain)},
                   [](ValueRange args) { return args[0]; });
}

/// The maps of the input, the weights and the result, over the loops
/// `[result..., taps..., channel]`. Groups have an axis of their own.
static std::array<AffineMap, 3> getIndexingMaps(LayerOpInterface layer) {
  LayerGeometry geometry = layer.getGeometry();
  int64_t columnRank = geometry.groups > 1 ? 2 : 1;
  int64_t rank = layer.getOutput().getType().getRank() + columnRank - 1;
  int64_t spatialRank = geometry.getSpatialRank();
  AffineMap loops = AffineMap::getMultiDimIdentityMap(rank + spatialRank + 1,
                                                      layer.getContext());
  ArrayRef<AffineExpr> result = loops.getResults().take_front(rank);
  ArrayRef<AffineExpr> taps = loops.getResults().slice(rank, spatialRank);
  AffineExpr channel = loops.getResults().back();

  SmallVector<AffineExpr> input(result);
  for (int64_t dim = 0; dim < spatialRank; ++dim)
    input[dim + 1] = result[dim + 1] * geometry.strides[dim] +
                     taps[dim] * geometry.dilations[dim];
  input.back() = channel;

  SmallVector<AffineExpr> weights(result.take_front(geometry.batchRank));
  llvm::append_range(weights, taps);
  weights.push_back(channel);
  llvm::append_range(weights, result.take_back(columnRank));
  auto toMap = [&](ArrayRef<AffineExpr> exprs) {
    return AffineMap::get(loops.getNumDims(), 0, exprs, layer.getContext());
  };
  return {toMap(input), toMap(weights), toMap(result)};
}

/// Broadcasts `bias`, `[batch..., N]` or `[N]`, to `sizes`. Without one, gives
/// zeros.
static Value broadcastBias(TensorBuilder &b, Value bias,
                           ArrayRef<OpFoldResult> sizes, Type type) {
  if (!bias)
    return b.fill(sizes, b.zero(type));
  Value init = b.empty(sizes, type);
  auto axes = llvm::to_vector(
      llvm::seq<unsigned>(cast<ShapedType>(bias.getType()).getRank()));
  axes.back() = sizes.size() - 1;
  AffineMap identity = b.getIdentity(init);
  return b.generic({{bias, identity.getSubMap(axes)}}, {init, identity},
                   [](ValueRange args) { return args[0]; });
}

void quantopt::decodeOperands(RewriterBase &rewriter, MatmulOp layer) {
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  auto decode = [&](Value codes, Value scales, Value zeroPoints,
                    EncodingAttr params) -> Value {
    auto type = cast<ShapedType>(codes.getType());
    BlockLayout layout{params.getBlockShape(type.getShape())};
    return b.create<DecodeOp>(
        type.clone(rewriter.getF32Type()), codes,
        b.castTo(scales, layout.getScaleType(type, params.getScaleType())),
        zeroPoints, params);
  };
  ValueRange scales = layer.getScales();
  Value input =
      decode(layer.getInput(), scales[0], {}, layer.getInputParamsAttr());
  EncodingAttr params = layer.getWeightParamsAttr();
  Value weights = layer.getWeights();
  if (LayerOpInterface(layer).isGrouped())
    weights = b.create<UnpackOp>(
        layer.getWeights().getType().clone(layer.getWeightMatrixShape()),
        weights, params);
  else if (layer.getPacked())
    weights = unpackWeights(b, layer);
  weights = decode(weights, scales[1], scales.size() > 2 ? scales[2] : Value(),
                   params);
  rewriter.modifyOpInPlace(layer, [&] {
    layer.getInputMutable().set(input);
    layer.getWeightsMutable().set(weights);
    layer.getScalesMutable().clear();
    layer.removeInputParamsAttr();
    layer.removeWeightParamsAttr();
    layer.setPacked(false);
    layer->removeAttr(QuantOptDialect::kKernelAttr);
  });
}

/// Builds the contraction of a layer, from its bias.
static Value buildSums(RewriterBase &rewriter, LayerOpInterface layer) {
  TensorBuilder b(rewriter, layer.getLoc());
  Type sumType = layer.getAccumulatorType();
  EncodingAttr params = layer.getInputParamsAttr();
  Value input = b.padInput(layer, layer.getInput());
  // Other compilers know a contraction of narrow integers when they see one.
  Value weights = layer.getWeights();
  if (EncodingAttr codes = layer.getWeightParamsAttr())
    weights = codes.getIsSigned() && llvm::all_of(codes.getZeroPoints(),
                                                  [](int64_t zeroPoint) {
                                                    return zeroPoint == 0;
                                                  })
                  ? weights
                  : subtractZeroPoints(b, weights, codes, sumType);
  else if (layer.getPacked())
    weights = unpackWeights(b, layer);
  Value init = broadcastBias(b, layer.getBias(),
                             layer.buildOutputSizes(rewriter), sumType);

  auto [inputMap, weightMap, resultMap] = getIndexingMaps(layer);
  if (int64_t groups = layer.getGeometry().groups; groups > 1)
    for (Value *operand : {&input, &weights, &init})
      *operand = b.splitLastAxis(*operand, groups);
  Value sums = b.generic(
      {{input, inputMap}, {weights, weightMap}}, {init, resultMap},
      [&](ValueRange args) {
        Value x = b.resize(args[0], sumType, !params || params.getIsSigned());
        if (params && !layer.getPacked())
          x = b.create<arith::SubIOp>(
              x, b.constant(sumType, params.getGrid().zeroPoint));
        return b.add(args[2], b.multiply(x, b.resize(args[1], sumType)));
      });

  if (!layer.getName().empty())
    sums.getDefiningOp()->setAttr(QuantOptDialect::kNameAttr,
                                  rewriter.getStringAttr(layer.getName()));
  if (layer.getGeometry().groups > 1)
    sums = b.mergeLastAxes(sums);
  return sums;
}

LogicalResult quantopt::expandLayer(RewriterBase &rewriter,
                                    LayerOpInterface layer, bool usesNamedOps) {
  if (layer.isPerToken() || containsOp<QuantCastOpInterface>(layer))
    return emitError(layer.getLoc(), "run --quantopt-factor-scales and "
                                     "--quantopt-expand-casts first");
  if (layer.isFP8())
    decodeOperands(rewriter, cast<MatmulOp>(*layer));
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  Value sums;
  if (layer.isGrouped()) {
    sums = buildGroupedSums(rewriter, cast<MatmulOp>(*layer));
    if (layer.getBias())
      sums = b.addTo(sums,
                     {layer.getBias(), b.getIdentity(sums).getMinorSubMap(1)});
  } else {
    sums = usesNamedOps ? buildNamedSums(rewriter, layer) : Value();
    sums = sums ? sums : buildSums(rewriter, layer);
  }

  SmallVector<MappedValue> extras;
  for (auto [extra, map] :
       llvm::zip_equal(layer.getExtras(), layer.getExtraIndexingMaps()))
    extras.push_back({extra, map});
  Block &epilogue = layer.getEpilogue().front();
  Value result =
      b.map(sums, extras, getElementTypeOrSelf(layer.getOutput()),
            [&](ValueRange args) { return b.inlineBody(epilogue, args); });
  b.replace(rewriter, layer, result);
  return success();
}

/// Pads `weights` to whole panels, and gathers those. The access is linear, so
/// it becomes vector loops.
static Value tileWeights(TensorBuilder &b, Value weights, PanelLayout layout,
                         ArrayRef<OpFoldResult> panelSizes) {
  Builder builder(weights.getContext());
  auto type = cast<RankedTensorType>(weights.getType());
  int64_t last = type.getRank() - 1;
  weights = b.splitLastAxis(weights, layout.getGroups());
  SmallVector<OpFoldResult> low(last + 2, builder.getIndexAttr(0)), high = low;
  high[last - 1] =
      b.getShortfall(b.getSizes(weights)[last - 1], layout.getDepth());
  high.back() = b.getShortfall(b.getSizes(weights).back(), layout.getWidth());
  weights = b.create<tensor::PadOp>(Type(), weights, low, high,
                                    b.zero(type.getElementType()));

  Value panels = b.empty(panelSizes, type.getElementType());
  AffineMap identity = b.getIdentity(panels);
  ArrayRef<AffineExpr> dims = identity.getResults();
  ArrayRef<AffineExpr> inner = dims.take_back(3);
  SmallVector<AffineExpr> source(dims.take_front(layout.batchRank));
  llvm::append_range(source,
                     dims.drop_front(layout.getPanelDim() + 1).drop_back(3));
  source.append({inner[0] * layout.getDepth() + inner[2],
                 dims[layout.batchRank],
                 dims[layout.getPanelDim()] * layout.getWidth() + inner[1]});
  return b.generic(
      {{weights, AffineMap::get(dims.size(), 0, source, builder.getContext())}},
      {panels, identity}, [](ValueRange args) { return args[0]; });
}

void quantopt::expandPack(RewriterBase &rewriter, PackOp pack) {
  rewriter.setInsertionPoint(pack);
  TensorBuilder b(rewriter, pack.getLoc());
  ReifiedRankedShapedTypeDims sizes;
  (void)pack.reifyResultShapes(rewriter, sizes);
  Type panelType = getElementTypeOrSelf(pack.getPanels());
  Type offsetType = getElementTypeOrSelf(pack.getOffsets());
  Value weights = subtractZeroPoints(b, pack.getWeights(),
                                     pack.getWeightParamsAttr(), panelType);
  AffineMap identity = b.getIdentity(weights);

  Value panels = tileWeights(b, weights, pack.getLayout(), sizes[0]);

  Value offsets = broadcastBias(b, pack.getBias(), sizes[1], offsetType);
  if (pack.getWeightParams() && pack.getInputZeroPoint() != 0) {
    auto axes = llvm::to_vector(llvm::seq<unsigned>(pack.getBatchRank()));
    axes.push_back(identity.getNumDims() - 1);
    Value factor =
        b.constant(offsetType, -pack.getInputZeroPointAttr().getInt());
    offsets = b.generic(
        {{weights, identity}}, {offsets, identity.getSubMap(axes)},
        [&](ValueRange args) {
          return b.add(args[1],
                       b.multiply(b.resize(args[0], offsetType), factor));
        });
  }
  b.replace(rewriter, pack, {panels, offsets});
}

namespace {

struct ExpandLayersPass
    : quantopt::impl::ExpandLayersPassBase<ExpandLayersPass> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](PackOp op) { expandPack(rewriter, op); });
    auto expand = [&](LayerOpInterface layer) -> WalkResult {
      return expandLayer(rewriter, layer, named);
    };
    if (getOperation().walk(expand).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
