//===- ToInteger.cpp - From fake quantization to integer layers -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/RaiseContraction.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_TOINTEGERPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// A dynamic depth gets 32-bit sums only if they allow at least this much.
static constexpr int64_t kMinDynamicDepth = 32768;

namespace {

struct Input {
  Value codes;
  ParamsAttr params;
  /// Null, or a further factor for each row.
  Value rowScales = {};
};

/// How a contraction of dequantized operands runs on their codes.
struct Plan {
  Contraction contraction;
  Value rowScales;
  LayerOperands operands = {};
  /// The grid of the sums: one for all output channels, or one for each.
  CodeType sumType = {};
  SmallVector<Grid> sumGrids = {};
  /// The depth up to which the sums are proved to fit.
  int64_t maxDepth = 0;
  std::optional<BiasAdd> biasAdd = {};
  /// Empty if the bias has to be added in float.
  SmallVector<int64_t> biasCodes = {};
};

} // namespace

static LogicalResult splitFakeQuant(FakeQuantOp op, PatternRewriter &rewriter) {
  Type type = op.getParams().getStorageType();
  if (auto shaped = dyn_cast<ShapedType>(op.getType()))
    type = shaped.clone(type);
  Value codes = QuantizeOp::create(rewriter, op.getLoc(), type, op.getInput(),
                                   op.getParams(), op.getRounding());
  rewriter.replaceOpWithNewOp<DequantizeOp>(op, op.getType(), codes,
                                            op.getParams());
  return success();
}

/// Restates `params` along the layer's last weight axis. Fails if they vary
/// within an output channel.
static ParamsAttr getChannelParams(ParamsAttr params,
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
  return ParamsAttr::get(params.getContext(), params.getCodeType(), grids,
                         std::ssize(weights.dims) - 1);
}

/// The largest distance from a zero point of any code that the type allows.
static int64_t getReach(ParamsAttr params) {
  CodeType type = params.getCodeType();
  int64_t reach = 0;
  for (int64_t zeroPoint : params.getZeroPoints())
    reach = std::max({reach, type.max() - zeroPoint, zeroPoint - type.min()});
  return reach;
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

/// Matches codes with fixed parameters, or with a scale for each row.
static std::optional<Input> matchInput(const Contraction &contraction) {
  Value floats = contraction.input.get();
  if (auto cast = floats.getDefiningOp<DequantizeOp>())
    return Input{cast.getInput(), cast.getParams()};
  auto cast = floats.getDefiningOp<DequantizeBlocksOp>();
  if (!cast || cast.getFormat() != CodeFormat::Int8 || cast.getColumnMajor() ||
      !allowsPerToken(contraction))
    return std::nullopt;
  for (auto [axis, block, size] :
       llvm::enumerate(cast.getBlock(), cast.getType().getShape()))
    if (llvm::is_contained(contraction.input.getChannelAxes(), axis)
            ? block < size
            : block != 1)
      return std::nullopt;
  CodeType type{8, /*isSigned=*/true};
  return Input{cast.getCodes(),
               ParamsAttr::get(cast.getContext(), type,
                               Grid{1, 0, type.min(), type.max()}),
               cast.getScales()};
}

static llvm::Expected<Plan> makePlan(const Contraction &contraction,
                                     const Input &input, DequantizeOp weights,
                                     bool isWide = false) {
  ParamsAttr inputParams = input.params;
  ParamsAttr weightParams =
      getChannelParams(weights.getParams(), contraction.weights);
  if (!inputParams.isPerTensor() || !weightParams)
    return llvm::createStringError("its scales vary within a sum");
  if (inputParams.getBits() > 16 || weightParams.getBits() > 16)
    return llvm::createStringError("its codes have more than 16 bits");

  Plan plan{contraction, input.rowScales};
  int64_t largestProduct = getReach(inputParams) * getReach(weightParams);
  int64_t depth = contraction.getDepth();
  // TFLite sums all 16-bit inputs in 64 bits.
  bool fits32 = !isWide && inputParams.getBits() < 16 &&
                INT32_MAX / largestProduct >=
                    (ShapedType::isDynamic(depth) ? kMinDynamicDepth : depth);
  plan.sumType = {fits32 ? 32u : 64u, /*isSigned=*/true};
  plan.maxDepth = plan.sumType.max() / largestProduct;
  plan.operands = {
      input.codes,  weights.getInput(),
      /*bias=*/{},  inputParams,
      weightParams, IntegerType::get(weights.getContext(), plan.sumType.bits)};

  for (const Grid &grid : weightParams.getGrids()) {
    double scale = inputParams.getGrid().scale * grid.scale;
    if (!isValidScale(scale))
      return llvm::createStringError("the product of its scales is no f32");
    plan.sumGrids.push_back({scale, 0, plan.sumType.min(), plan.sumType.max()});
  }

  plan.biasAdd = matchBiasAdd(contraction);
  if (plan.biasAdd && ShapedType::isStatic(depth) && !input.rowScales)
    plan.biasCodes = getBiasCodes(plan.biasAdd->bias, plan.sumGrids,
                                  plan.sumType.max() - depth * largestProduct);
  return plan;
}

static void emitDepthCheck(TensorBuilder &b, const Plan &plan) {
  Value input = plan.operands.input;
  Value depth =
      b.create<tensor::DimOp>(input, plan.contraction.input.dims.back()[0]);
  Value limit = b.create<arith::ConstantIndexOp>(plan.maxDepth);
  b.create<cf::AssertOp>(
      b.create<arith::CmpIOp>(arith::CmpIPredicate::ule, depth, limit),
      ("layer '" + getLayerName(plan.contraction.op) + "' can sum at most " +
       Twine(plan.maxDepth) + " products exactly")
          .str());
}

static void emit(RewriterBase &rewriter, Plan plan) {
  const Contraction &contraction = plan.contraction;
  Operation *last = plan.biasAdd ? plan.biasAdd->op : contraction.op;
  rewriter.setInsertionPoint(last);
  TensorBuilder b(rewriter, contraction.op->getLoc());
  if (ShapedType::isDynamic(contraction.getDepth()))
    emitDepthCheck(b, plan);
  if (!plan.biasCodes.empty()) {
    Type type = plan.operands.accumulatorType;
    auto fill = [&](MutableArrayRef<char> bytes) {
      for (int64_t i = 0; i < std::ssize(plan.biasCodes); ++i)
        setInteger(bytes, type, i, plan.biasCodes[i]);
    };
    plan.operands.bias = b.constant(makeConstant(
        RankedTensorType::get(std::ssize(plan.biasCodes), type), fill));
  }

  Value sums = buildLayer(rewriter, contraction, plan.operands);
  auto type = cast<ShapedType>(sums.getType());
  SmallVector<int64_t> axes;
  if (!plan.operands.weightParams.isPerTensor())
    axes.push_back(type.getRank() - 1);
  Value result = b.create<DequantizeOp>(
      type.clone(contraction.init.getType().getElementType()), sums,
      ParamsAttr::get(rewriter.getContext(), plan.sumType, plan.sumGrids,
                      axes));
  if (plan.rowScales) {
    unsigned columns = type.getRank() - 1;
    AffineMap rows = b.getIdentity(result).dropResult(columns).insertResult(
        rewriter.getAffineConstantExpr(0), columns);
    Value scales = toLayerLayout(rewriter, plan.rowScales, contraction.input);
    result =
        b.map(result, {{scales, rows}}, rewriter.getF32Type(),
              [&](ValueRange args) { return b.multiply(args[0], args[1]); });
    sums.getDefiningOp()->setAttr(QuantOptDialect::kPerTokenAttr,
                                  rewriter.getUnitAttr());
  }
  if (plan.biasAdd && !plan.operands.bias)
    result = b.addTo(result, {flattenBias(rewriter, plan.biasAdd->bias),
                              b.getIdentity(result).getMinorSubMap(1)});
  rewriter.replaceOp(last, restoreLayout(rewriter, contraction, result));
  if (plan.biasAdd)
    rewriter.eraseOp(contraction.op);
}

static void convertContraction(RewriterBase &rewriter,
                               const Contraction &contraction,
                               bool integerOnly) {
  std::optional<Input> input = matchInput(contraction);
  auto weights = contraction.weights.get().getDefiningOp<DequantizeOp>();
  if (!input || !weights)
    return;
  llvm::Expected<Plan> plan = makePlan(contraction, *input, weights);
  if (plan && integerOnly && plan->biasAdd && plan->biasCodes.empty())
    plan = makePlan(contraction, *input, weights, /*isWide=*/true);
  if (plan)
    return emit(rewriter, std::move(*plan));
  emitWarning(contraction.op->getLoc(), "this layer is simulated in float: ")
      << toString(plan.takeError());
}

/// Whether `module` is as a front end gives a quantized model.
static bool isPrequantized(ModuleOp module) {
  bool hasCodes = false, hasContraction = false;
  WalkResult result = module.walk([&](Operation *op) {
    hasCodes |= isa<DequantizeOp>(op);
    hasContraction = hasContraction || matchContraction(op);
    return WalkResult(
        failure(isa<CalibrateOp, FakeQuantOp, LayerOpInterface>(op)));
  });
  return hasCodes && hasContraction && !result.wasInterrupted();
}

namespace {

struct ToIntegerPass : quantopt::impl::ToIntegerPassBase<ToIntegerPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (ifPrequantized && !isPrequantized(module))
      return markAllAnalysesPreserved();
    if (failed(normalize(module)))
      return signalPassFailure();
    QuantOptDialect::stampFormat(module);
    applyPatterns(module,
                  {[](RewritePatternSet &set) { set.add(splitFakeQuant); }});
    // A cast can move ahead of its producer only as the one user.
    mergeDuplicates(module);
    if (integerIO || integerOnly)
      makePortsInteger(module);
    applyPatterns(
        module, {populateSinkDequantizePatterns, populateRaiseIntegerPatterns});

    IRRewriter rewriter(module);
    SmallVector<Operation *> contractions;
    module.walk([&](linalg::LinalgOp op) {
      if (matchContraction(op))
        contractions.push_back(op);
    });
    // Last to first, so that no layer takes the float sums of the one before
    // it, which come from a `dequantize` too, for quantized operands.
    for (Operation *op : llvm::reverse(contractions))
      if (std::optional<Contraction> contraction = matchContraction(op))
        convertContraction(rewriter, *contraction, integerOnly);

    if (integerOnly) {
      applyPatterns(module, {populateSinkTransposePatterns,
                             populateHoistQuantizePatterns,
                             populateIntegerOnlyPatterns});
      convertToFixedPoint(module);
      if (failed(checkIntegerOnly(module)))
        return signalPassFailure();
    } else {
      applyPatterns(module, {populateSinkTransposePatterns,
                             populateHoistQuantizePatterns});
    }
    mergeDuplicates(module);
    applyPatterns(module, populateElementwiseFusionPatterns);
    applyPatterns(module, {populateEpilogueFusionPatterns,
                           populatePaddingFusionPatterns});
  }
};

} // namespace
