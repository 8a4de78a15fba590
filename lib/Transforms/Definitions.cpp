//===- Definitions.cpp - The ops, written as linalg loops -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// They share no code with the kernels, which are tested against them.

#include "QuantOpt/Transforms/ByteCodec.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Sizes fold as they are built, so `values` may be more static than the
/// results.
static void replace(RewriterBase &rewriter, Operation *op, ValueRange values) {
  TensorBuilder b(rewriter, op->getLoc());
  SmallVector<Value> results;
  for (auto [value, type] : llvm::zip_equal(values, op->getResultTypes()))
    results.push_back(b.castTo(value, type));
  rewriter.replaceOp(op, results);
}

/// Returns `weights - zero_point` as `type`.
static Value subtractZeroPoints(TensorBuilder &b, Value weights,
                                ParamsAttr params, Type type) {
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

void quantopt::dequantizeOperands(RewriterBase &rewriter, MatmulOp layer) {
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  auto dequantize = [&](Value codes, Value scales, ArrayRef<int64_t> block) {
    auto type = cast<ShapedType>(codes.getType());
    scales = b.castTo(scales, BlockLayout{block}.getScaleType(type));
    return rewriter.createOrFold<DequantizeBlocksOp>(
        layer.getLoc(), type.clone(rewriter.getF32Type()), codes, scales,
        CodeFormat::E4M3, block);
  };
  Value input =
      dequantize(layer.getInput(), layer.getScales()[0], layer.getInputBlock());
  Value weights =
      layer.getPacked() ? unpackWeights(b, layer) : Value(layer.getWeights());
  weights = dequantize(weights, layer.getScales()[1], MatmulOp::kWeightBlock);
  rewriter.modifyOpInPlace(layer, [&] {
    layer.getInputMutable().set(input);
    layer.getWeightsMutable().set(weights);
    layer.getScalesMutable().clear();
    layer.setPacked(false);
  });
}

void quantopt::lowerToLinalg(RewriterBase &rewriter, LayerOpInterface layer) {
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  Type sumType = layer.getAccumulatorType();
  ParamsAttr params = layer.getInputParamsAttr();
  Value input = b.padInput(layer, layer.getInput());
  // Other compilers know a contraction of narrow integers when they see one.
  Value weights = layer.getWeights();
  if (ParamsAttr codes = layer.getWeightParamsAttr())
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

  SmallVector<MappedValue> extras;
  for (auto [extra, map] :
       llvm::zip_equal(layer.getExtras(), layer.getExtraIndexingMaps()))
    extras.push_back({extra, map});
  Block &epilogue = layer.getEpilogue().front();
  Value result =
      b.map(sums, extras, getElementTypeOrSelf(layer.getOutput()),
            [&](ValueRange args) { return b.inlineBody(epilogue, args); });
  replace(rewriter, layer, result);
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

void quantopt::lowerToLinalg(RewriterBase &rewriter, PackOp pack) {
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
  replace(rewriter, pack, {panels, offsets});
}

/// Maps the indices of an element to those of its block.
static AffineMap getScaleMap(ArrayRef<int64_t> block, MLIRContext *context) {
  SmallVector<AffineExpr> results;
  for (auto [dim, size] : llvm::enumerate(block))
    results.push_back(getAffineDimExpr(dim, context).floorDiv(size));
  return AffineMap::get(block.size(), 0, results, context);
}

/// The slice of those sizes that starts at the origin.
static SmallVector<Range> getCorner(Builder &builder,
                                    ArrayRef<OpFoldResult> sizes) {
  return llvm::map_to_vector(sizes, [&](OpFoldResult size) {
    return Range{builder.getIndexAttr(0), size, builder.getIndexAttr(1)};
  });
}

void quantopt::lowerToLinalg(RewriterBase &rewriter, QuantizeBlocksOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  ByteCodec codec(rewriter, op.getLoc(),
                  BlockCastOpInterface(op).getByteFormat());
  Type f32 = rewriter.getF32Type();
  Value floats = op.getFloats();
  BlockLayout rowMajor{op.getBlock()};
  AffineMap toScale = getScaleMap(op.getBlock(), op.getContext());
  Value floor = codec.getFloor(f32);
  Value floors = b.fill(rowMajor.buildScaleSizes(rewriter, floats), floor);
  Value largest =
      b.generic({{floats, b.getIdentity(floats)}}, {floors, toScale},
                [&](ValueRange args) {
                  return codec.include(args[1], codec.convert(args[0], f32));
                });
  // The elements of a block meet in one scale, so no loop is parallel.
  auto search = largest.getDefiningOp<linalg::GenericOp>();
  search.setIteratorTypesAttr(rewriter.getArrayAttr(SmallVector<Attribute>(
      search.getNumLoops(), rewriter.getAttr<linalg::IteratorTypeAttr>(
                                utils::IteratorType::reduction))));

  Value codes = b.map(
      floats, {{largest, toScale}}, rewriter.getI8Type(), [&](ValueRange args) {
        Value x = codec.convert(args[0], f32);
        return codec.encode(b.multiply(x, codec.getFactor(args[1])));
      });
  if (op.getColumnMajor()) {
    largest = b.transpose(largest, {1, 0});
    Value padded =
        b.fill(op.getLayout().buildScaleSizes(rewriter, floats), floor);
    largest = b.create<tensor::InsertSliceOp>(
        largest, padded, getCorner(rewriter, b.getSizes(largest)));
  }
  Value scales = b.map(largest, {}, f32, [&](ValueRange args) {
    return codec.getScale(args[0]);
  });
  replace(rewriter, op, {codes, scales});
}

void quantopt::lowerToLinalg(RewriterBase &rewriter, DequantizeBlocksOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  ByteCodec codec(rewriter, op.getLoc(),
                  BlockCastOpInterface(op).getByteFormat());
  Type type = op.getType().getElementType();
  AffineMap toScale = getScaleMap(op.getBlock(), op.getContext());
  Value scales = op.getScales();
  if (op.getColumnMajor()) {
    scales = b.transpose(scales, {1, 0});
    SmallVector<OpFoldResult> sizes =
        BlockLayout{op.getBlock()}.buildScaleSizes(rewriter, op.getCodes());
    scales =
        b.create<tensor::ExtractSliceOp>(scales, getCorner(rewriter, sizes));
  }
  replace(rewriter, op,
          b.map(op.getCodes(), {{scales, toScale}}, type, [&](ValueRange args) {
            return codec.convert(b.multiply(codec.decode(args[0]), args[1]),
                                 type);
          }));
}
