//===- FoldQParams.cpp - From statistics to fake quantization -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Transforms/Passes.h"

#include "mlir/IR/Threading.h"

#include <cfloat>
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

static ParamsAttr chooseWeightParams(CalibrateOp op, ArrayRef<int64_t> axes,
                                     const RangeOptions &options) {
  std::optional<ConstantData> data = ConstantData::get(op.getInput());
  if (!data || data->size() == 0) {
    emitError(op.getLoc(), "expected '")
        << op.getName() << "' to be a constant with elements";
    return {};
  }
  ArrayRef<int64_t> shape = data->getType().getShape();
  int64_t numChannels = 1;
  for (int64_t axis : axes)
    numChannels *= shape[axis];
  std::vector<std::vector<float>> channels(numChannels);
  for (std::vector<float> &channel : channels)
    channel.reserve(data->size() / numChannels);
  bool allFinite = true;
  walkStrided(shape, getChannelStrides(shape, axes),
              [&](int64_t index, int64_t channel) {
                allFinite &= std::isfinite(
                    channels[channel].emplace_back(data->getFloat(index)));
              });
  if (!allFinite) {
    emitError(op.getLoc(), "'") << op.getName() << "' holds NaN or infinity";
    return {};
  }

  SmallVector<std::optional<Grid>> chosen(numChannels);
  parallelFor(op.getContext(), 0, numChannels, [&](size_t channel) {
    if (llvm::any_of(channels[channel], [](float value) { return value != 0; }))
      chosen[channel] = chooseGrid(channels[channel], options);
  });
  // A channel of zeros is exact on any grid, but its bias is not. It borrows
  // the finest grid of the others.
  std::optional<Grid> finest;
  for (const std::optional<Grid> &grid : chosen)
    if (grid && (!finest || grid->scale < finest->scale))
      finest = grid;
  Grid forZeros = finest.value_or(chooseGrid(ArrayRef(FLT_MIN), options));
  auto grids = llvm::map_to_vector(
      chosen, [&](const auto &grid) { return grid.value_or(forZeros); });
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

    ParamsAttr params = isWeights
                            ? chooseWeightParams(op, getScaleAxes(op), options)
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
