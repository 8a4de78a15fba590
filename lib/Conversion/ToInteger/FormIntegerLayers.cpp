//===- FormIntegerLayers.cpp - Contractions that run on codes -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/RaiseContraction.h"

#include "Sums.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMINTEGERLAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// How a contraction of dequantized operands runs on their codes.
struct Match {
  Contraction contraction;
  /// The scales of the input are still in the contraction's layout.
  LayerOperands operands;
  /// Not used by a layer that applies a scale for each token itself.
  Sums sums = {};
  std::optional<BiasAdd> biasAdd = {};
  /// Empty if the bias has to be added in float.
  SmallVector<int64_t> biasCodes = {};
};

} // namespace

/// Restates `params` along the layer's last weight axis. Fails if they vary
/// within an output channel.
static EncodingAttr getChannelParams(EncodingAttr params,
                                     const Contraction::Operand &weights) {
  if (params.isPerTensor())
    return params;
  ArrayRef<int64_t> axes = weights.getChannelAxes();
  ArrayRef<int64_t> shape = weights.getType().getShape();
  for (int64_t axis : params.getAxes())
    if (!llvm::is_contained(axes, axis))
      return {};
  auto select = [&](ArrayRef<int64_t> values) {
    return llvm::map_to_vector(axes,
                               [&](int64_t axis) { return values[axis]; });
  };
  SmallVector<Grid> grids;
  walkStrided(select(shape), select(getChannelStrides(shape, params.getAxes())),
              [&](int64_t, int64_t channel) {
                grids.push_back(params.getGrid(channel));
              });
  return EncodingAttr::get(params.getContext(), params.getCodeType(), grids,
                           std::ssize(weights.dims) - 1);
}

/// Quantizes a constant bias, unless a code would exceed `limit`.
static SmallVector<int64_t> getBiasCodes(Value bias, ArrayRef<Grid> grids,
                                         int64_t limit) {
  auto cast = bias.getDefiningOp<DequantizeOp>();
  std::optional<ConstantData> data =
      ConstantData::get(cast ? cast.getInput() : bias);

  SmallVector<int64_t> channels;
  if (data && cast)
    walkStrided(data->getType().getShape(),
                getChannelStrides(data->getType().getShape(),
                                  cast.getParams().getAxes()),
                [&](int64_t, int64_t channel) { channels.push_back(channel); });
  SmallVector<int64_t> codes;
  for (int64_t i = 0; data && i < data->size(); ++i) {
    double scale = grids[grids.size() == 1 ? 0 : i].scale;
    double value = cast ? 0 : data->getFloat(i);
    if (cast) {
      // A scale that differs only by its rounding to f32 is meant to be the
      // sums'.
      Grid own = cast.getParams().getGrid(channels[i]);
      value = static_cast<double>(
                  data->getInteger(i, cast.getParams().getIsSigned()) -
                  own.zeroPoint) *
              (std::abs(own.scale / scale - 1) < 0x1p-22 ? scale : own.scale);
    }
    std::optional<int64_t> code = quantizeBias(value, scale, limit);
    if (!code)
      return {};
    codes.push_back(*code);
  }
  return codes;
}

/// Whether `cast` gives each row of the contraction's input a scale.
static bool isPerToken(DecodeOp cast, const Contraction &contraction) {
  EncodingAttr params = cast.getParams();
  if (!params.isInteger() || !params.getBlockFormat().usesReciprocal() ||
      cast.getColumnMajor() || !allowsPerToken(contraction))
    return false;
  for (auto [axis, block, size] :
       llvm::enumerate(cast.getLayout().block, cast.getType().getShape()))
    if (llvm::is_contained(contraction.input.getChannelAxes(), axis)
            ? block < size
            : block != 1)
      return false;
  return true;
}

/// Finds the codes of both operands. The encoding of the weights is still that
/// of the contraction's layout.
static std::optional<LayerOperands>
matchOperands(const Contraction &contraction) {
  auto weights = contraction.weights.get().getDefiningOp<DequantizeOp>();
  if (!weights)
    return std::nullopt;
  LayerOperands operands = {};
  operands.weights = weights.getInput();
  operands.weightParams = weights.getParams();
  Value floats = contraction.input.get();
  if (auto cast = floats.getDefiningOp<DequantizeOp>()) {
    operands.input = cast.getInput();
    operands.inputParams = cast.getParams();
    return operands;
  }
  auto cast = floats.getDefiningOp<DecodeOp>();
  if (!cast || !isPerToken(cast, contraction))
    return std::nullopt;
  operands.input = cast.getCodes();
  operands.scales = {cast.getScales()};
  int64_t max = cast.getParams().getMax();
  operands.inputParams =
      EncodingAttr::getForRows(cast.getContext(),
                               std::ssize(contraction.input.dims))
          .withRange(-max, max);
  return operands;
}

static llvm::Expected<Match> match(const Contraction &contraction,
                                   LayerOperands operands, bool isWide) {
  MLIRContext *context = contraction.op->getContext();
  operands.weightParams =
      getChannelParams(operands.weightParams, contraction.weights);
  EncodingAttr input = operands.inputParams;
  if (!operands.scales.empty())
    input = EncodingAttr::getRaw(context, input.getCodeType());
  if (!input.isPerTensor() || !operands.weightParams)
    return llvm::createStringError("its scales vary within a sum");

  Match found{contraction, operands, {}, matchBiasAdd(contraction)};
  int64_t depth = contraction.getDepth();
  if (llvm::Error error =
          Sums::choose(input, operands.weightParams, depth, isWide)
              .moveInto(found.sums))
    return error;
  if (!operands.scales.empty()) {
    found.operands.accumulatorType = Float32Type::get(context);
    return found;
  }
  const Sums &sums = found.sums;
  found.operands.accumulatorType = IntegerType::get(context, sums.type.bits);
  if (found.biasAdd && ShapedType::isStatic(depth))
    found.biasCodes =
        getBiasCodes(found.biasAdd->bias, sums.grids,
                     sums.type.max() - depth * sums.largestProduct);
  return found;
}

static void emitDepthCheck(TensorBuilder &b, const Match &found) {
  Value input = found.operands.input;
  Value depth =
      b.create<tensor::DimOp>(input, found.contraction.input.dims.back()[0]);
  Value limit = b.create<arith::ConstantIndexOp>(found.sums.getMaxDepth());
  b.create<cf::AssertOp>(
      b.create<arith::CmpIOp>(arith::CmpIPredicate::ule, depth, limit),
      ("layer '" + getLayerName(found.contraction.op) + "' can sum at most " +
       Twine(found.sums.getMaxDepth()) + " products exactly")
          .str());
}

static void emit(RewriterBase &rewriter, Match found) {
  const Contraction &contraction = found.contraction;
  Operation *last = found.biasAdd ? found.biasAdd->op : contraction.op;
  rewriter.setInsertionPoint(last);
  TensorBuilder b(rewriter, contraction.op->getLoc());
  if (ShapedType::isDynamic(contraction.getDepth()))
    emitDepthCheck(b, found);
  if (!found.biasCodes.empty()) {
    Type type = found.operands.accumulatorType;
    auto fill = [&](MutableArrayRef<char> bytes) {
      for (int64_t i = 0; i < std::ssize(found.biasCodes); ++i)
        setInteger(bytes, type, i, found.biasCodes[i]);
    };
    found.operands.bias = b.constant(makeConstant(
        RankedTensorType::get(std::ssize(found.biasCodes), type), fill));
  }

  bool hasRowScales = !found.operands.scales.empty();
  for (Value &scales : found.operands.scales)
    scales = toLayerLayout(rewriter, scales, contraction.input);
  if (hasRowScales && found.biasAdd)
    found.operands.bias = flattenBias(rewriter, found.biasAdd->bias);

  Value result = buildLayer(rewriter, contraction, found.operands);
  auto type = cast<ShapedType>(result.getType());
  if (!hasRowScales)
    result = b.create<DequantizeOp>(
        type.clone(contraction.init.getType().getElementType()), result,
        found.sums.getEncoding(rewriter.getContext(), type.getRank()));
  if (found.biasAdd && !found.operands.bias)
    result = b.addTo(result, {flattenBias(rewriter, found.biasAdd->bias),
                              b.getIdentity(result).getMinorSubMap(1)});
  rewriter.replaceOp(last, fromLayerLayout(rewriter, result, contraction.init));
  if (found.biasAdd)
    rewriter.eraseOp(contraction.op);
}

/// Coarsens the weights of each channel whose bias is too large for 32-bit
/// sums, as that of a dead channel is. Beside such a bias, the weights count
/// for nothing.
static void makeRoomForBias(RewriterBase &rewriter,
                            const Contraction &contraction,
                            LayerOperands &operands) {
  constexpr double kLargestBias = 0x1p30;
  std::optional<BiasAdd> add = matchBiasAdd(contraction);
  std::optional<ConstantData> bias =
      add ? ConstantData::get(add->bias) : std::nullopt;
  std::optional<ConstantData> weights = ConstantData::get(operands.weights);
  EncodingAttr input = operands.inputParams, params = operands.weightParams;
  if (!bias || !weights || !input.isPerTensor() || input.getBits() > 8 ||
      params.getAxes() != contraction.weights.getChannelAxes())
    return;
  SmallVector<Grid> grids = params.getGrids();
  for (auto [channel, grid] : llvm::enumerate(grids)) {
    auto least = static_cast<float>(
        std::abs(bias->getFloat(static_cast<int64_t>(channel))) /
        (input.getGrid().scale * kLargestBias));
    if (least > grid.scale && isValidScale(least))
      grid.scale = least;
  }
  if (grids == params.getGrids())
    return;
  ArrayRef<int64_t> shape = weights->getType().getShape();
  auto requantize = [&](MutableArrayRef<char> bytes) {
    walkStrided(
        shape, getChannelStrides(shape, params.getAxes()),
        [&](int64_t index, int64_t channel) {
          int64_t code = weights->getInteger(index, params.getIsSigned());
          setInteger(bytes, params.getStorageType(), index,
                     grids[channel].requantize(code, params.getGrid(channel)));
        });
  };
  rewriter.setInsertionPoint(contraction.op);
  operands.weights =
      arith::ConstantOp::create(rewriter, contraction.op->getLoc(),
                                makeConstant(weights->getType(), requantize));
  operands.weightParams = EncodingAttr::get(
      rewriter.getContext(), params.getCodeType(), grids, params.getAxes());
}

static void convert(RewriterBase &rewriter, const Contraction &contraction,
                    bool needsIntegerBias) {
  std::optional<LayerOperands> operands = matchOperands(contraction);
  if (!operands)
    return;
  if (needsIntegerBias)
    makeRoomForBias(rewriter, contraction, *operands);
  llvm::Expected<Match> found = match(contraction, *operands, /*isWide=*/false);
  if (found && needsIntegerBias && found->biasAdd && found->biasCodes.empty())
    found = match(contraction, *operands, /*isWide=*/true);
  if (found)
    return emit(rewriter, std::move(*found));
  emitWarning(contraction.op->getLoc(), "this layer is simulated in float: ")
      << toString(found.takeError());
}

namespace {

struct FormIntegerLayersPass
    : quantopt::impl::FormIntegerLayersPassBase<FormIntegerLayersPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    QuantOptDialect::stampFormat(module);
    SmallVector<Operation *> contractions;
    module.walk([&](linalg::LinalgOp op) {
      if (matchContraction(op))
        contractions.push_back(op);
    });
    // Last to first, so that no layer takes the float sums of the one before
    // it, which come from a `dequantize` too, for quantized operands.
    IRRewriter rewriter(module);
    for (Operation *op : llvm::reverse(contractions))
      if (std::optional<Contraction> contraction = matchContraction(op);
          contraction && isUniformlyZero(contraction->init.get()))
        convert(rewriter, *contraction, integerBias);
  }
};

} // namespace
