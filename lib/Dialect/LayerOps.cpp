//===- LayerOps.cpp - The matmul and conv ops -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Migration.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/BitPlanes.h"

#include "QuantOpt/Support/NumPy.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

//===----------------------------------------------------------------------===//
// LayerOpInterface
//===----------------------------------------------------------------------===//

Type LayerOpInterface::getAccumulatorType() {
  return getEpilogue().getArgument(0).getType();
}

SmallVector<AffineMap> LayerOpInterface::getExtraIndexingMaps() {
  if (ArrayAttr maps = getExtraMapsAttr())
    return llvm::to_vector(maps.getAsValueRange<AffineMapAttr>());
  return {};
}

Value LayerOpInterface::addExtra(Value extra, AffineMap map) {
  SmallVector<AffineMap> maps = getExtraIndexingMaps();
  maps.push_back(map);
  setExtraMapsAttr(Builder(getContext()).getAffineMapArrayAttr(maps));
  getExtrasMutable().append(extra);
  return getEpilogue().addArgument(getElementTypeOrSelf(extra), extra.getLoc());
}

SmallVector<OpFoldResult>
LayerOpInterface::buildOutputSizes(OpBuilder &builder) {
  LayerGeometry geometry = getGeometry();
  RankedTensorType type = getOutput().getType();
  int64_t columnDim = type.getRank() - 1;
  int64_t firstSpatial = columnDim - geometry.getSpatialRank();
  auto getSize = [&](int64_t dim) -> OpFoldResult {
    if (dim == columnDim) {
      auto source = getPacked() ? getBias() : getWeights();
      return tensor::getMixedSize(builder, getLoc(), source,
                                  source.getType().getRank() - 1);
    }
    OpFoldResult size =
        tensor::getMixedSize(builder, getLoc(), getInput(), dim);
    if (dim < firstSpatial)
      return size;
    AffineExpr windows = geometry.countWindows(dim - firstSpatial,
                                               builder.getAffineSymbolExpr(0));
    return affine::makeComposedFoldedAffineApply(builder, getLoc(), windows,
                                                 {size});
  };
  SmallVector<OpFoldResult> sizes;
  for (auto [dim, size] : llvm::enumerate(type.getShape())) {
    if (ShapedType::isStatic(size))
      sizes.push_back(builder.getIndexAttr(size));
    else
      sizes.push_back(getValueOrCreateConstantIndexOp(
          builder, getLoc(), getSize(static_cast<int64_t>(dim))));
  }
  return sizes;
}

bool quantopt::mayTrap(Operation *op) {
  APInt divisor;
  // The op may be in a body that has not been verified yet.
  return op->getNumOperands() == 2 &&
         isa<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp,
             arith::CeilDivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
             arith::RemUIOp>(op) &&
         !(matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) &&
           divisor.isStrictlyPositive());
}

bool quantopt::isEpilogueOp(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return (op->hasTrait<OpTrait::Elementwise>() ||
          op->hasTrait<OpTrait::ConstantLike>() ||
          isa<QuantCastOpInterface>(op)) &&
         isMemoryEffectFree(op) && op->getNumRegions() == 0 && !mayTrap(op) &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

static LogicalResult verifySizes(Operation *op, StringRef what,
                                 ArrayRef<int64_t> expected,
                                 ArrayRef<int64_t> actual) {
  if (succeeded(verifyCompatibleShape(expected, actual)))
    return success();
  return op->emitOpError("expected ")
         << what << " of shape " << formatShape(expected) << ", but got "
         << formatShape(actual);
}

/// Derives the other shapes from the input and the result (matmul_c1).
static LogicalResult verifyShapes(LayerOpInterface op) {
  LayerGeometry geometry = op.getGeometry();
  ArrayRef<int64_t> input = op.getInput().getType().getShape();
  ArrayRef<int64_t> output = op.getOutput().getType().getShape();
  size_t numInner = geometry.getSpatialRank() + 1;
  SmallVector<int64_t> expected(input.drop_back(numInner));
  llvm::append_range(expected, output.take_back(numInner));
  if (failed(verifySizes(op, "a result", expected, output)))
    return failure();

  ArrayRef<int64_t> batch = input.take_front(geometry.batchRank);
  SmallVector<int64_t> weights(batch);
  llvm::append_range(weights, geometry.taps);
  weights.push_back(geometry.groups == 1 ? input.back()
                                         : input.back() / geometry.groups);
  if (op.isGrouped())
    weights.back() = BitPlanes{op.getWeightParamsAttr().getBits()}.countBytes(
        weights.back());
  weights.push_back(output.back());
  SmallVector<int64_t> bias = {output.back()};
  RankedTensorType actual = op.getWeights().getType();
  if (op.getPacked()) {
    PanelLayout layout{actual, geometry.batchRank};
    if (layout.getWidth() <= 0 || layout.getDepth() <= 0)
      return op.emitOpError("expected panels of static width and depth");
    layout = PanelLayout::get(weights, geometry.batchRank, geometry.groups,
                              layout.getWidth(), layout.getDepth(),
                              actual.getElementType());
    weights = llvm::to_vector(layout.type.getShape());
    bias.insert(bias.begin(), batch.begin(), batch.end());
  }
  if (failed(verifySizes(op, "weights", weights, actual.getShape())))
    return failure();
  if (!op.getBias())
    return success();
  return verifySizes(op, "a bias", bias, op.getBias().getType().getShape());
}

LogicalResult quantopt::detail::verifyWeightParams(Operation *op,
                                                   ShapedType weights,
                                                   EncodingAttr params) {
  if (isa<IntegerType>(weights.getElementType()) != static_cast<bool>(params))
    return op->emitOpError(
        "expected weight_params exactly for plain integer weights");
  if (!params)
    return success();
  if (!params.isPerTensor() &&
      params.getAxes() != ArrayRef<int64_t>{weights.getRank() - 1})
    return op->emitOpError(
        "expected weight_params per tensor or along the last axis");
  return params.verifyCodes([&] { return op->emitOpError(); }, weights);
}

/// Whether the input is i8, in any range, with a scale for each `size`
/// channels.
static bool hasRowScales(MatmulOp op, int64_t size = EncodingAttr::kWholeAxis) {
  EncodingAttr input = op.getInputParamsAttr();
  return input && input.getBits() == 8 && input.getIsSigned() &&
         input.hasScaleTensor() &&
         input.withRange(-INT8_MAX, INT8_MAX) ==
             EncodingAttr::getForRows(op.getContext(),
                                      op.getInput().getType().getRank(), size);
}

/// Whether the encodings are a pair that matmul_c10 allows.
static bool hasScaledEncodings(MatmulOp op) {
  EncodingAttr input = op.getInputParamsAttr();
  EncodingAttr weights = op.getWeightParamsAttr();
  RankedTensorType type = op.getInput().getType();
  if (op.getScales().size() == 2)
    return std::pair(input, weights) == op.getFP8Encodings() &&
           getElementTypeOrSelf(op.getWeights()).isInteger(8) &&
           op.getGeometry().batchRank == 0;
  return op.getScales().size() == 1 && !op.getPacked() && weights &&
         hasRowScales(op) && ShapedType::isStatic(type.getShape().back());
}

/// Checks matmul_c11.
static LogicalResult verifyGroups(MatmulOp op) {
  EncodingAttr params = op.getWeightParamsAttr();
  RankedTensorType input = op.getInput().getType(),
                   weights = op.getWeights().getType();
  SmallVector<int64_t, 2> shape = op.getWeightMatrixShape();
  if (!params || !params.isForGroups(shape) ||
      op.getGeometry().batchRank != 0 || !weights.hasStaticShape() ||
      !weights.getElementType().isInteger(8) ||
      !LayerOpInterface(op).getAccumulatorType().isF32() ||
      (op.getPacked() &&
       PanelLayout{weights, 0}.getDepth() != BitPlanes::kStep))
    return op.emitOpError("expected an f32 sum, and a static matrix of weights "
                          "in groups whose sums fit in 32 bits");

  MLIRContext *context = op.getContext();
  BlockLayout groups{params.getBlockShape(shape)};
  if (!input.getElementType().isInteger(8) ||
      !(hasRowScales(op) || hasRowScales(op, groups.block[0])))
    return op.emitOpError("expected an input of i8, with a scale for each row "
                          "or for each group of the weights");

  SmallVector<ShapedType> expected = {
      BlockLayout{op.getInputParamsAttr().getBlockShape(input.getShape())}
          .getScaleType(input, Float32Type::get(context))};
  auto expect = [&](Type element) {
    ShapedType type = groups.getScaleType(input.clone(shape), element);
    expected.push_back(
        op.getPacked()
            ? PanelLayout::get(
                  type.getShape(), 0, 1,
                  std::max<int64_t>(PanelLayout{weights, 0}.getWidth(), 1), 1,
                  element)
                  .type
            : type);
  };
  expect(params.getScaleType());
  if (params.getBlockFormat().hasZeroPoints())
    expect(weights.getElementType());
  if (!llvm::equal(
          expected, op.getScales().getTypes(),
          [](ShapedType wanted, Type actual) {
            return wanted.getElementType() == getElementTypeOrSelf(actual) &&
                   (wanted.hasStaticShape()
                        ? wanted == actual
                        : succeeded(verifyCompatibleShape(wanted, actual)) &&
                              cast<ShapedType>(actual).getShape().back() ==
                                  wanted.getShape().back());
          }))
    return op.emitOpError("expected scales of the types ") << expected;
  return success();
}

/// Checks matmul_c10.
static LogicalResult verifyScales(MatmulOp op) {
  RankedTensorType input = op.getInput().getType();
  if (isFormat1Layer(op))
    return success();
  if (LayerOpInterface(op).isGrouped())
    return verifyGroups(op);
  auto isF32 = [](Type type) { return getElementTypeOrSelf(type).isF32(); };
  if (!hasScaledEncodings(op) ||
      !llvm::all_of(op.getScales().getTypes(), isF32) ||
      !input.getElementType().isInteger(8) ||
      !LayerOpInterface(op).getAccumulatorType().isF32())
    return op.emitOpError(
        "expected scales to go with an f32 sum, and with i8 that has a scale "
        "for each row, or e4m3 in blocks of 1x128 and 128x128");

  auto check = [&](Value scales, ArrayRef<int64_t> shape, EncodingAttr params) {
    BlockLayout layout{params.getBlockShape(shape)};
    return verifySizes(
        op, "scales",
        layout.getScaleType(input.clone(shape), params.getScaleType())
            .getShape(),
        cast<ShapedType>(scales.getType()).getShape());
  };
  if (failed(
          check(op.getScales()[0], input.getShape(), op.getInputParamsAttr())))
    return failure();
  if (op.getScales().size() == 1)
    return quantopt::detail::verifyWeightParams(op, op.getWeights().getType(),
                                                op.getWeightParamsAttr());
  return check(op.getScales()[1], op.getWeightMatrixShape(),
               op.getWeightParamsAttr());
}

static LogicalResult verifyElementTypes(LayerOpInterface op) {
  RankedTensorType input = op.getInput().getType();
  RankedTensorType weights = op.getWeights().getType();
  Type sum = op.getAccumulatorType();
  bool isFloat = input.getElementType().isF32();
  // matmul_c2
  if (weights.getElementType().isF32() != isFloat ||
      !(isFloat ? sum.isF32()
                : sum.isSignlessInteger(32) || sum.isSignlessInteger(64)))
    return op.emitOpError("expected f32 throughout, or integer operands with "
                          "an i32 or i64 sum");
  // matmul_c3
  EncodingAttr params = op.getInputParamsAttr();
  if (params ? !params.isPerTensor() : !isFloat)
    return op.emitOpError("expected per-tensor input_params");
  if (params &&
      failed(params.verifyCodes([&] { return op.emitOpError(); }, input)))
    return failure();
  if (op.getPacked() && op.getWeightParamsAttr())
    return op.emitOpError("expected no weight_params for packed weights");
  if (!op.getPacked() && failed(quantopt::detail::verifyWeightParams(
                             op, weights, op.getWeightParamsAttr())))
    return failure();
  return success();
}

/// Checks matmul_c4.
static LogicalResult verifyBias(LayerOpInterface op) {
  Type sum = op.getAccumulatorType();
  if (op.getBias() ? getElementTypeOrSelf(op.getBias()) != sum : op.getPacked())
    return op.emitOpError("expected a bias of type ") << sum;
  return success();
}

static LogicalResult verifyEpilogue(LayerOpInterface op) {
  RankedTensorType output = op.getOutput().getType();
  SmallVector<AffineMap> maps = op.getExtraIndexingMaps();
  // matmul_c5
  if (maps.size() != op.getExtras().size())
    return op.emitOpError("expected ")
           << op.getExtras().size() << " extra_maps, but got " << maps.size();
  for (auto [extra, map] : llvm::zip_equal(op.getExtras(), maps)) {
    if (map.getNumDims() != output.getRank() ||
        !map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return op.emitOpError("expected a projection of the result's indices, "
                            "but got ")
             << AffineMapAttr::get(map);
    auto shape = llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      return dim ? output.getDimSize(dim.getPosition()) : 1;
    });
    if (failed(verifySizes(op, "an extra", shape,
                           cast<ShapedType>(extra.getType()).getShape())))
      return failure();
  }

  // matmul_c6
  Block &body = op.getEpilogue().front();
  auto extraTypes = llvm::map_range(
      op.getExtras(), [](Value extra) { return getElementTypeOrSelf(extra); });
  if (body.getNumArguments() == 0 ||
      !llvm::equal(llvm::drop_begin(body.getArgumentTypes()), extraTypes))
    return op.emitOpError(
        "expected an epilogue argument for the sum and for each extra");
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  // The yield has not been verified yet.
  if (!yield || yield->getOperandTypes() != TypeRange(output.getElementType()))
    return op.emitOpError("expected the epilogue to yield ")
           << output.getElementType();
  for (Operation &nested : body.without_terminator())
    if (!isEpilogueOp(&nested))
      return op.emitOpError(
                 "expected pure scalar ops in the epilogue, but got ")
             << nested.getName();
  return success();
}

/// The rank of the weights apart from batch dimensions and taps.
static int64_t getMinWeightRank(LayerOpInterface op) {
  return op.getPacked() ? PanelLayout::kMinRank : 2;
}

static LogicalResult verifyLayer(LayerOpInterface op) {
  return failure(failed(verifyEpilogue(op)) ||
                 failed(op.getScales().empty()
                            ? verifyElementTypes(op)
                            : verifyScales(cast<MatmulOp>(*op))) ||
                 failed(verifyBias(op)) || failed(verifyShapes(op)));
}

//===----------------------------------------------------------------------===//
// MatmulOp
//===----------------------------------------------------------------------===//

LayerGeometry MatmulOp::getGeometry() {
  return {getWeights().getType().getRank() - getMinWeightRank(*this)};
}

std::pair<EncodingAttr, EncodingAttr> MatmulOp::getFP8Encodings() {
  return {EncodingAttr::getForRows(getContext(), getInput().getType().getRank(),
                                   kGroupSize, ElementKind::E4M3),
          EncodingAttr::getForBlocks(getContext(), ElementKind::E4M3,
                                     {kGroupSize, kGroupSize})};
}

SmallVector<int64_t, 2> MatmulOp::getWeightMatrixShape() {
  return {getInput().getType().getShape().back(), getType().getShape().back()};
}

LogicalResult MatmulOp::verify() {
  int64_t batchRank = getGeometry().batchRank;
  // matmul_c1
  if (batchRank < 0 || getInput().getType().getRank() <= batchRank ||
      getType().getRank() != getInput().getType().getRank())
    return emitOpError("expected an input [B..., M..., K], weights "
                       "[B..., K, N] and a result [B..., M..., N]");
  return verifyLayer(*this);
}

//===----------------------------------------------------------------------===//
// ConvOp
//===----------------------------------------------------------------------===//

LayerGeometry ConvOp::getGeometry() {
  RankedTensorType weights = getWeights().getType();
  return {.groups = static_cast<int64_t>(getGroups()),
          .taps = getPacked() ? PanelLayout{weights, 0}.getTaps()
                              : weights.getShape().drop_back(2),
          .strides = getStrides(),
          .dilations = getDilations(),
          .padLow = getPadLow(),
          .padHigh = getPadHigh()};
}

LogicalResult ConvOp::verify() {
  RankedTensorType input = getInput().getType();
  RankedTensorType weights = getWeights().getType();
  int64_t spatialRank = input.getRank() - 2;
  // matmul_c1
  if (spatialRank < 1 || getType().getRank() != input.getRank() ||
      weights.getRank() != spatialRank + getMinWeightRank(*this))
    return emitOpError("expected an input [N, S..., C], weights [K..., C, F] "
                       "and a result [N, O..., F]");
  // conv_c7
  auto isValid = [&](ArrayRef<int64_t> values, int64_t min) {
    return std::ssize(values) == spatialRank &&
           *llvm::min_element(values) >= min;
  };
  if (!isValid(getStrides(), 1) || !isValid(getDilations(), 1) ||
      !isValid(getPadLow(), 0) || !isValid(getPadHigh(), 0))
    return emitOpError("expected ")
           << spatialRank
           << " positive strides and dilations, and as many pads of 0 or more";
  // conv_c8
  LayerGeometry geometry = getGeometry();
  for (int64_t channels :
       {input.getShape().back(), getType().getShape().back()})
    if (!weights.hasStaticShape() || channels <= 0 ||
        channels % geometry.groups != 0)
      return emitOpError("expected static weights, and channels that are a "
                         "static multiple of ")
             << geometry.groups << " groups";
  // conv_c9
  for (int64_t dim = 0; dim < spatialRank; ++dim) {
    if (input.isDynamicDim(dim + 1))
      continue;
    AffineExpr size =
        getAffineConstantExpr(input.getDimSize(dim + 1), getContext());
    int64_t windows =
        cast<AffineConstantExpr>(geometry.countWindows(dim, size)).getValue();
    if (windows < 0)
      return emitOpError("expected the window to fit along axis ") << dim + 1;
    if (getType().getDimSize(dim + 1) > windows)
      return emitOpError("expected at most ")
             << windows << " outputs along axis " << dim + 1 << ", but got "
             << getType().getDimSize(dim + 1);
  }
  return verifyLayer(*this);
}
