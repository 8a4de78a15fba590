//===- CenterWeights.cpp - Moves weight zero points out of the kernel -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Instructions that multiply bytes take signed weights, and a code less its
// zero point may need nine bits. With `c` the middle code,
//
//   sum (x - zx) (w - zw)  =  sum (x - zx) (w - c)  +  (c - zw) sum (x - zx)
//
// and the last sum is the same for all output channels.

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/IR/Matchers.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_CENTERWEIGHTSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static EncodingAttr getSignedBytes(MLIRContext *context) {
  return EncodingAttr::getRaw(context, {8, /*isSigned=*/true});
}

/// The sum of each row less the zero point, indexed like the layer's result.
static MappedValue sumRows(TensorBuilder &b, MatmulOp layer, Type sumType) {
  EncodingAttr params = layer.getInputParamsAttr();
  Value input = layer.getInput();
  AffineMap identity = b.getIdentity(input);
  AffineMap rows = identity.dropResult(identity.getNumResults() - 1);
  Value zeros =
      b.fill(ArrayRef(b.getSizes(input)).drop_back(), b.zero(sumType));
  Value sums =
      b.generic({{input, identity}}, {zeros, rows}, [&](ValueRange args) {
        Value code = b.resize(args[0], sumType, params.getIsSigned());
        Value zeroPoint = b.constant(sumType, params.getGrid().zeroPoint);
        return b.add(args[1], b.create<arith::SubIOp>(code, zeroPoint));
      });
  return {sums, rows};
}

/// The same for windows: a convolution with one channel of ones.
static MappedValue sumWindows(OpBuilder &builder, ConvOp layer, Type sumType) {
  TensorBuilder b(builder, layer.getLoc());
  auto withOneChannel = [](ShapedType type, Type elementType) {
    SmallVector<int64_t> shape(type.getShape());
    shape.back() = 1;
    return type.clone(shape, elementType);
  };
  Value ones = b.constant(DenseElementsAttr::get(
      withOneChannel(layer.getWeights().getType(), builder.getI8Type()),
      int8_t{1}));
  auto sums = b.create<ConvOp>(
      withOneChannel(layer.getType(), sumType), layer.getInput(), ones,
      /*bias=*/Value(), ValueRange(), layer.getName(),
      layer.getInputParamsAttr(), getSignedBytes(builder.getContext()),
      ArrayAttr(), /*packed=*/false, layer.getStrides(), layer.getDilations(),
      layer.getPadLow(), layer.getPadHigh());
  b.addEmptyEpilogue(sums, sumType);
  AffineMap map = b.getIdentity(sums);
  unsigned last = map.getNumResults() - 1;
  return {sums, map.dropResult(last).insertResult(
                    builder.getAffineConstantExpr(0), last)};
}

static void centerWeights(RewriterBase &rewriter, LayerOpInterface layer) {
  EncodingAttr params = layer.getWeightParamsAttr();
  if (!params || !layer.getScales().empty() || params.getBits() > 8 ||
      layer.getGeometry().groups > 1 ||
      PackOp::getPanelElementType(params).isInteger(8))
    return;
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  Type sumType = layer.getAccumulatorType();
  int64_t middle = params.getIsSigned() ? 0 : 128;
  EncodingAttr centered = getSignedBytes(layer.getContext());
  Value weights = layer.getWeights();
  if (middle != 0 && !matchPattern(weights, m_Constant())) {
    weights = b.flipSigns(weights);
  } else if (middle != 0) {
    // As a cast, this folds on constants.
    auto raw = EncodingAttr::get(layer.getContext(), CodeType{8, false},
                                 Grid{1, middle, 0, UINT8_MAX});
    weights = rewriter.createOrFold<RequantizeOp>(
        layer.getLoc(), weights.getType(), weights, raw, centered,
        Rounding::HalfEven);
  }

  auto conv = dyn_cast<ConvOp>(*layer);
  MappedValue sums = conv ? sumWindows(rewriter, conv, sumType)
                          : sumRows(b, cast<MatmulOp>(*layer), sumType);
  auto shifts = llvm::map_to_vector(
      params.getZeroPoints(), [&](int64_t zeroPoint) -> Attribute {
        return rewriter.getIntegerAttr(sumType, middle - zeroPoint);
      });
  rewriter.modifyOpInPlace(layer, [&] {
    layer.getWeightsMutable().set(weights);
    layer.setWeightParamsAttr(centered);
    Value shift =
        shifts.size() == 1
            ? b.constant(cast<TypedAttr>(shifts[0]))
            : layer.addExtra(
                  b.constant(DenseElementsAttr::get(
                      RankedTensorType::get(std::ssize(shifts), sumType),
                      shifts)),
                  b.getIdentity(layer.getOutput()).getMinorSubMap(1));
    Value rowSum = layer.addExtra(sums.value, sums.map);
    b.addToSum(layer, [&] { return b.multiply(shift, rowSum); });
  });
}

namespace {

struct CenterWeightsPass
    : quantopt::impl::CenterWeightsPassBase<CenterWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    const DotInstruction *bytes = resolved->getByteInstruction();
    if (!resolved->isGPU() && (!bytes || bytes->saturates()))
      return markAllAnalysesPreserved();
    IRRewriter rewriter(&getContext());
    getOperation().walk(
        [&](LayerOpInterface layer) { centerWeights(rewriter, layer); });
  }
};

} // namespace
