//===- FoldQParams.cpp - From marks to fake quantization ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/FixedRanges.h"
#include "QuantOpt/Transforms/FoldMarks.h"
#include "QuantOpt/Transforms/Weights.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDQPARAMSPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// `layer` is null if no headroom is wanted.
static ParamsAttr chooseWeightParams(CalibrateOp op, ArrayRef<int64_t> axes,
                                     const RangeOptions &options,
                                     const Contraction *layer) {
  FailureOr<std::vector<float>> weights = readWeights(
      op, layer ? ArrayRef<int64_t>(layer->getColumnOrder()) : axes);
  if (failed(weights))
    return {};
  SmallVector<Grid> grids = chooseWeightGrids(
      op.getContext(), *weights, countChannels(op.getType(), axes), options);
  if (layer)
    leaveHeadroom(*weights, layer->getGroupChannels(), grids);
  return ParamsAttr::get(op.getContext(), options.type, grids, axes);
}

ParamsAttr quantopt::chooseActivationParams(CalibrateOp op,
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
  return ParamsAttr::get(op.getContext(), options.type,
                         fixed ? *fixed : chooseGrid(values, options));
}

Value quantopt::buildPerTokenCast(OpBuilder &builder, Value input,
                                  const Contraction &layer) {
  RankedTensorType type = layer.input.getType();
  SmallVector<int64_t> block(type.getRank(), 1);
  for (int64_t axis : layer.input.getChannelAxes())
    block[axis] = type.getDimSize(axis);
  Location loc = layer.op->getLoc();
  auto cast = QuantizeBlocksOp::create(builder, loc, input, CodeFormat::Int8,
                                       BlockLayout{block});
  return DequantizeBlocksOp::create(builder, loc, type, cast.getCodes(),
                                    cast.getScales(), CodeFormat::Int8, block);
}

namespace {

/// Layers that share a mark may each take it in their own way, so this decides
/// for each use.
struct Decision {
  OpOperand *use;
  std::optional<Contraction> layer;
  Precision precision;
  bool wantsHeadroom = false;
};

} // namespace

static llvm::Expected<Decision> decide(OpOperand &use, RangePolicy &policy) {
  auto mark = use.get().getDefiningOp<CalibrateOp>();
  Decision decision{&use, findReader(use), {}};
  const Contraction *layer = decision.layer ? &*decision.layer : nullptr;
  if (llvm::Error error =
          policy.choose(mark, layer).moveInto(decision.precision))
    return error;
  if (!layer || !policy.allowsHeadroom() || layer->weights.use != &use ||
      mark.getChannelAxes() != layer->weights.getChannelAxes())
    return decision;

  // An input without a mark has arrived quantized.
  Precision input;
  if (OpOperand *marked = findMarkedUse(layer->input))
    if (llvm::Error error =
            policy.choose(marked->get().getDefiningOp<CalibrateOp>(), layer)
                .moveInto(input))
      return error;
  decision.wantsHeadroom =
      input.kind != Precision::Kind::Float &&
      gainsFromHeadroom(*layer, input.range, decision.precision.range);
  return decision;
}

LogicalResult quantopt::foldMarks(ModuleOp module, RangePolicy &policy,
                                  AutomaticRange automatic) {
  module->removeAttr(QuantOptDialect::kSamplesAttr);
  SmallVector<CalibrateOp> marks;
  module.walk([&](CalibrateOp mark) { marks.push_back(mark); });
  std::vector<Decision> decisions;
  for (CalibrateOp mark : marks) {
    for (OpOperand &use : mark->getUses()) {
      llvm::Expected<Decision> decision = decide(use, policy);
      if (!decision)
        return emitError(mark.getLoc(), toString(decision.takeError()));
      decisions.push_back(*decision);
    }
  }
  if (llvm::Error error = policy.checkOverrides())
    return emitError(UnknownLoc::get(module.getContext()),
                     toString(std::move(error)));

  DenseMap<std::pair<Operation *, Attribute>, Value> casts;
  for (auto &[use, layer, precision, wantsHeadroom] : decisions) {
    auto mark = use->get().getDefiningOp<CalibrateOp>();
    if (precision.kind == Precision::Kind::PerToken) {
      OpBuilder builder(layer->op);
      layer->input.use->set(
          buildPerTokenCast(builder, layer->input.get(), *layer));
    }
    if (precision.kind != Precision::Kind::Static)
      continue;
    ParamsAttr params =
        mark.getChannelAxes()
            ? chooseWeightParams(mark, policy.getScaleAxes(mark),
                                 precision.range,
                                 wantsHeadroom ? &*layer : nullptr)
            : chooseActivationParams(mark, automatic.resolve(precision));
    if (!params)
      return failure();
    Value &cast = casts[{mark, params}];
    OpBuilder builder(mark);
    if (!cast)
      cast =
          FakeQuantOp::create(builder, mark.getLoc(), mark.getInput(), params,
                              Rounding::HalfEven, mark.getNameAttr());
    use->set(cast);
  }
  for (CalibrateOp mark : marks)
    IRRewriter(mark).replaceOp(mark, mark.getInput());
  return success();
}

namespace {

struct FoldQParamsPass : quantopt::impl::FoldQParamsPassBase<FoldQParamsPass> {
  using Base::Base;

  /// A mistyped option is reported before any pass has run.
  LogicalResult initialize(MLIRContext *context) override {
    if (llvm::Error error =
            RangePolicy::parse(getRangeOptions(*this)).moveInto(policy))
      return emitError(UnknownLoc::get(context), toString(std::move(error)));
    return success();
  }

  void runOnOperation() override {
    if (failed(foldMarks(getOperation(), policy)))
      return signalPassFailure();
    if (policy.quantizesTables())
      quantizeTables(getOperation());
  }

  template <typename Pass>
  friend FoldQParamsPassOptions quantopt::getRangeOptions(const Pass &);

  RangePolicy policy;
};

} // namespace
