//===- FoldQParams.cpp - From marks to fake quantization ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/EmbeddingTables.h"
#include "Plan/FittedOperand.h"
#include "QuantOpt/Analysis/FixedRanges.h"
#include "QuantOpt/Analysis/Groups.h"
#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "Ranges.h"
#include "Weights.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDQPARAMSPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

EncodingAttr quantopt::chooseActivationParams(CalibrateOp op,
                                              const RangeOptions &options) {
  Histogram values =
      op.getHistogramAttr() ? op.getHistogramAttr().getValue() : Histogram();
  if (values.getCount() == 0) {
    emitError(op.getLoc(), "'") << op.getName()
                                << "' has no histogram; --quantopt-calibrate "
                                   "has to see finite values of it";
    return {};
  }
  std::optional<Grid> fixed =
      op.getFixed() ? getFixedGrid(*op.getFixed(), options.type, values)
                    : std::nullopt;
  return EncodingAttr::get(op.getContext(), options.type,
                           fixed ? *fixed : chooseGrid(values, options));
}

Value quantopt::buildPerTokenCast(OpBuilder &builder, Value input,
                                  const Contraction &layer, int64_t groupSize,
                                  int64_t max) {
  RankedTensorType type = layer.input.getType();
  SmallVector<int64_t> block(type.getRank(), 1);
  for (int64_t axis : layer.input.getChannelAxes())
    block[axis] = groupSize;
  auto params = EncodingAttr::getForBlocks(builder.getContext(),
                                           ElementKind::Integer, block)
                    .withRange(-max, max);
  Location loc = layer.op->getLoc();
  auto cast = EncodeOp::create(builder, loc, input, params);
  return DecodeOp::create(builder, loc, type, cast.getCodes(), cast.getScales(),
                          /*zero_points=*/Value(), params);
}

namespace {

/// Layers that share a mark may each take it in their own way, so this decides
/// for each use.
struct Decision {
  OpOperand *use;
  std::optional<Contraction> layer;
  Precision precision;
  std::optional<Runs> weightBound = {};
  /// Set for the weights of the `layer`.
  std::optional<int64_t> maxWeightSum = {};
};

} // namespace

static llvm::Expected<Decision> decide(OpOperand &use, RangePolicy &policy) {
  auto mark = use.get().getDefiningOp<CalibrateOp>();
  Decision decision{&use, findReader(use), {}};
  const Contraction *layer = decision.layer ? &*decision.layer : nullptr;
  if (llvm::Error error =
          policy.choose(mark, layer).moveInto(decision.precision))
    return error;
  if (!layer || layer->weights.use != &use ||
      mark.getChannelAxes() != layer->weights.getChannelAxes())
    return decision;

  // An input without a mark has arrived quantized.
  Precision input;
  if (OpOperand *marked = findMarkedUse(layer->input))
    if (llvm::Error error =
            policy.choose(marked->get().getDefiningOp<CalibrateOp>(), layer)
                .moveInto(input))
      return error;
  decision.weightBound =
      policy.getWeightBound(*layer, input, decision.precision);
  decision.maxWeightSum = policy.getProfile().getMaxWeightSum(input.range.type);
  return decision;
}

static FailureOr<std::vector<Decision>> decideAll(Operation *root,
                                                  RangePolicy &policy) {
  std::vector<Decision> decisions;
  WalkResult result = root->walk([&](CalibrateOp mark) -> WalkResult {
    for (OpOperand &use : mark->getUses()) {
      llvm::Expected<Decision> decision = decide(use, policy);
      if (!decision)
        return emitError(mark.getLoc(), toString(decision.takeError()));
      decisions.push_back(*decision);
    }
    return success();
  });
  if (result.wasInterrupted())
    return failure();
  return decisions;
}

LogicalResult quantopt::checkOverrides(ModuleOp module, RangePolicy &policy) {
  if (failed(decideAll(module, policy)))
    return failure();
  return diagnose(policy.checkOverrides(), module.getContext());
}

static EncodingAttr getPlanned(PlanAttr plan, CalibrateOp mark) {
  return plan && plan.getTensors()
             ? plan.getTensors().getAs<EncodingAttr>(mark.getName())
             : EncodingAttr();
}

static EncodingAttr chooseWeightParams(const Decision &decision,
                                       ArrayRef<int64_t> axes) {
  auto mark = decision.use->get().getDefiningOp<CalibrateOp>();
  const RangeOptions &options = decision.precision.range;
  const Contraction *layer = decision.maxWeightSum ? &*decision.layer : nullptr;
  FailureOr<std::vector<float>> weights = readWeights(
      mark, layer ? ArrayRef<int64_t>(layer->getColumnOrder()) : axes);
  if (failed(weights))
    return {};
  SmallVector<Grid> grids =
      chooseWeightGrids(*weights, countChannels(mark.getType(), axes), options);
  if (decision.weightBound)
    leaveHeadroom(*weights, layer->getGroupChannels(), *decision.weightBound,
                  grids);
  if (layer)
    roundWithinSums(layer->getDepth(), *decision.maxWeightSum, options, grids,
                    [&] { return roundToNearest(*weights, grids); });
  return EncodingAttr::get(mark.getContext(), options.type, grids, axes);
}

static EncodingAttr chooseParams(const Decision &decision,
                                 const RangePolicy &policy, PlanAttr plan) {
  auto mark = decision.use->get().getDefiningOp<CalibrateOp>();
  const Precision &precision = decision.precision;
  if (mark.getChannelAxes())
    return chooseWeightParams(decision, policy.getScaleAxes(mark));
  if (EncodingAttr planned = getPlanned(plan, mark);
      planned && precision.isAutomatic &&
      planned.getCodeType() == precision.range.type)
    return planned;
  return chooseActivationParams(mark, precision.range);
}

/// Gives each image of a convolution that has no plan a range of its own.
static void fitConvolution(const Contraction &layer, OpOperand *use,
                           CodeType type) {
  auto mark = use->get().getDefiningOp<CalibrateOp>();
  Histogram values = mark.getHistogramAttr().getValue();
  Peaks peaks;
  peaks.add({values.getMin(), values.getMax()});
  Grid grid =
      peaks.chooseRange(type, /*room=*/1, findUnknowns(layer, mark)).grid;
  use->set(mark.getInput());
  FittedOperand(layer, layer.input, use,
                EncodingAttr::get(mark.getContext(), type, grid),
                Builder(mark).getF32FloatAttr(1))
      .factorOut();
}

static LogicalResult foldMarks(func::FuncOp function, RangePolicy &policy,
                               bool isForExport) {
  FailureOr<std::vector<Decision>> decisions = decideAll(function, policy);
  if (failed(decisions))
    return failure();
  PlanAttr plan = PlanAttr::of(function);
  DenseMap<std::pair<Operation *, Attribute>, Value> casts;
  // A plan has no entry for a layer whose weights have arrived quantized.
  DenseSet<Operation *> fitted;
  llvm::erase_if(*decisions, [&](Decision &decision) {
    auto mark = decision.use->get().getDefiningOp<CalibrateOp>();
    if (!plan || !policy.mayFit(decision.precision) || !decision.layer ||
        policy.isCodedPort(mark) ||
        findMarkedUse(decision.layer->input) != decision.use)
      return false;
    if (allowsPerToken(*decision.layer))
      decision.precision.kind = Precision::Kind::PerToken;
    if (!decision.layer->isConv() || !mark.getHistogramAttr())
      return false;
    fitConvolution(*decision.layer, decision.use,
                   decision.precision.range.type);
    fitted.insert(mark);
    return true;
  });
  for (Decision &decision : *decisions) {
    auto mark = decision.use->get().getDefiningOp<CalibrateOp>();
    // A fixed range would clip the skip connection around such a convolution.
    if (!decision.layer && fitted.contains(mark))
      continue;
    if (decision.precision.kind == Precision::Kind::PerToken) {
      const Contraction &layer = *decision.layer;
      OpBuilder builder(layer.op);
      DecodeOp weights = findGroupedWeights(layer);
      layer.input.use->set(buildPerTokenCast(
          builder, layer.input.get(), layer,
          weights ? weights.getLayout().block[0] : EncodingAttr::kWholeAxis));
    }
    if (decision.precision.kind != Precision::Kind::Static)
      continue;
    if (!plan && (decision.precision.groups || decision.precision.sharesBudget))
      return emitError(mark.getLoc(),
                       "weights in groups need a plan; run --quantopt-repair");
    // An exporter writes only what the plan says, so nothing else is rounded.
    bool followsPlan = plan && isForExport && !mark.getName().empty();
    EncodingAttr params = followsPlan ? getPlanned(plan, mark)
                                      : chooseParams(decision, policy, plan);
    if (!params && followsPlan)
      continue;
    if (!params)
      return failure();
    Value &cast = casts[{mark, params}];
    OpBuilder builder(mark);
    if (!cast)
      cast =
          FakeQuantOp::create(builder, mark.getLoc(), mark.getInput(), params,
                              Rounding::HalfEven, mark.getNameAttr());
    decision.use->set(cast);
  }
  eraseMarks(function);
  if (policy.quantizesTables() && !(plan && plan.getFloatTables()))
    quantizeTables(function, plan ? plan.getTables() : EncodingAttr());
  return success();
}

namespace {

struct FoldQParamsPass
    : WithOptions<quantopt::impl::FoldQParamsPassBase<FoldQParamsPass>,
                  OptionGroup::Ranges> {
  using WithOptions::WithOptions;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<RangePolicy> policy = RangePolicy::parse(options, module);
    if (failed(policy))
      return signalPassFailure();
    module->removeAttr(QuantOptDialect::kSamplesAttr);
    module->removeAttr(QuantOptDialect::kSampleCountAttr);
    // Planning has checked the overrides, and its layers have lost their marks.
    bool isPlanned = llvm::any_of(module.getOps<func::FuncOp>(), PlanAttr::of);
    if (!isPlanned && failed(checkOverrides(module, *policy)))
      return signalPassFailure();
    auto fold = [&](func::FuncOp function) -> WalkResult {
      return foldMarks(function, *policy, options.isForExport());
    };
    if (module.walk(fold).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass>
quantopt::createFoldQParamsPass(const QuantizeOptions &options) {
  return std::make_unique<FoldQParamsPass>(options);
}
