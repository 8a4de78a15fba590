//===- FoldQParams.cpp - From statistics to fake quantization -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Weights.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDQPARAMSPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Applies one word of an override: a method, a code type or a bit width.
static bool applyWord(StringRef word, RangeOptions &options) {
  if (auto method = llvm::expectedToOptional(parseRangeMethod(word)))
    options.method = *method;
  else if (std::optional<CodeType> type = CodeType::parse(word))
    options.type = *type;
  else
    return !word.getAsInteger(10, options.type.bits);
  return true;
}

/// Applies `name:word:word...` if it names `tensor` or its layer. A name may
/// hold colons itself, so the words are taken from the end.
static bool applyOverride(StringRef text, StringRef tensor,
                          RangeOptions &options) {
  RangeOptions changed = options;
  while (text.contains(':') && applyWord(text.rsplit(':').second, changed)) {
    text = text.rsplit(':').first;
    if (text == tensor || text == tensor.rsplit('.').first) {
      options = changed;
      return true;
    }
  }
  return false;
}

/// `input` is null if no headroom is wanted.
static ParamsAttr chooseWeightParams(CalibrateOp op, ArrayRef<int64_t> axes,
                                     const RangeOptions &options,
                                     const RangeOptions *input) {
  std::optional<ConstantData> data = ConstantData::get(op.getInput());
  if (!data || data->size() == 0) {
    emitError(op.getLoc(), "expected '")
        << op.getName() << "' to be a constant with elements";
    return {};
  }
  std::optional<Contraction> layer;
  if (op->hasOneUse())
    layer = matchContraction(*op->user_begin());
  bool wantsHeadroom =
      input && layer && layer->weights.get() == op &&
      layer->weights.getChannelAxes().take_front(axes.size()) == axes &&
      gainsFromHeadroom(*layer, *input, options);
  std::vector<float> weights = readInOrder(
      *data, wantsHeadroom ? ArrayRef<int64_t>(layer->getColumnOrder()) : axes);
  if (!llvm::all_of(weights,
                    [](float value) { return std::isfinite(value); })) {
    emitError(op.getLoc(), "'") << op.getName() << "' holds NaN or infinity";
    return {};
  }
  int64_t count = 1;
  for (int64_t axis : axes)
    count *= data->getType().getDimSize(axis);
  SmallVector<Grid> grids =
      chooseWeightGrids(op.getContext(), weights, count, options);
  if (wantsHeadroom)
    leaveHeadroom(weights, layer->getGroupChannels(), grids);
  return ParamsAttr::get(op.getContext(), options.type, grids, axes);
}

static ParamsAttr chooseActivationParams(CalibrateOp op,
                                         const RangeOptions &options) {
  if (HistogramAttr histogram = op.getHistogramAttr())
    return ParamsAttr::get(op.getContext(), options.type,
                           chooseGrid(histogram.getValue(), options));
  emitError(op.getLoc(), "'") << op.getName()
                              << "' has no histogram; --quantopt-calibrate has "
                                 "to see finite values of it";
  return {};
}

namespace {

struct FoldQParamsPass : quantopt::impl::FoldQParamsPassBase<FoldQParamsPass> {
  using Base::Base;

  /// A mistyped option is reported before any pass has run.
  LogicalResult initialize(MLIRContext *context) override {
    if (llvm::Error error = parseOptions())
      return emitError(UnknownLoc::get(context), toString(std::move(error)));
    return success();
  }

  void runOnOperation() override {
    llvm::BitVector used(overrides.size());
    WalkResult result = getOperation().walk(
        [&](CalibrateOp op) -> WalkResult { return fold(op, used); });
    if (result.wasInterrupted())
      return signalPassFailure();
    if (used.all())
      return;
    emitError(UnknownLoc::get(&getContext()), "override '")
        << overrides[used.find_first_unset()]
        << "' does not name a tensor or a layer, and then a method or a type";
    signalPassFailure();
  }

private:
  llvm::Error parseSide(StringRef option, StringRef type, StringRef methodName,
                        RangeOptions &options) {
    std::optional<CodeType> parsed = CodeType::parse(type);
    if (!parsed)
      return llvm::createStringError(
          "unknown " + option + " '" + type +
          "'; expected a type such as u8, i8 or i16");
    options.type = *parsed;
    options.powerOfTwo = powerOfTwo;
    options.minScale = minScale;
    options.percentile = percentile;
    if (llvm::Error error =
            parseRangeMethod(methodName).moveInto(options.method))
      return error;
    return options.check();
  }

  llvm::Error parseOptions() {
    if (granularity != "channel" && granularity != "group" &&
        granularity != "tensor")
      return llvm::createStringError("unknown granularity '" + granularity +
                                     "'; expected channel, group or tensor");
    if (headroom != "auto" && headroom != "none")
      return llvm::createStringError("unknown headroom '" + headroom +
                                     "'; expected auto or none");
    activationOptions.symmetric = symmetric;
    weightOptions.balanced = true;
    if (llvm::Error error =
            parseSide("activations", activations, method, activationOptions))
      return error;
    return parseSide("weights", weights, weightMethod, weightOptions);
  }

  ArrayRef<int64_t> getScaleAxes(CalibrateOp op) {
    if (granularity == "channel")
      return op.getChannelAxesAttr();
    return op.getChannelAxesAttr().asArrayRef().take_front(
        granularity == "group" ? op.getGroupRank() : 0);
  }

  LogicalResult fold(CalibrateOp op, llvm::BitVector &usedOverrides) {
    bool isWeights = op.getChannelAxes().has_value();
    RangeOptions options = isWeights ? weightOptions : activationOptions;
    for (auto [index, text] : llvm::enumerate(overrides))
      if (applyOverride(text, op.getName(), options))
        usedOverrides.set(index);
    if (llvm::Error error = options.check())
      return emitError(op.getLoc(), "for '")
             << op.getName() << "', " << toString(std::move(error));

    ParamsAttr params =
        isWeights ? chooseWeightParams(op, getScaleAxes(op), options,
                                       headroom == "auto" ? &activationOptions
                                                          : nullptr)
                  : chooseActivationParams(op, options);
    if (!params)
      return failure();
    IRRewriter(op).replaceOpWithNewOp<FakeQuantOp>(
        op, op.getInput(), params, Rounding::HalfEven, op.getNameAttr());
    return success();
  }

  RangeOptions activationOptions, weightOptions;
};

} // namespace
