//===- FoldQParams.cpp - From statistics to fake quantization -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Transforms/Passes.h"
#include "llvm/Support/Error.h"

#include <cfloat>
#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDQPARAMSPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct Settings {
  RangeOptions activations;
  CodeType weights;
  bool perChannel;
};

} // namespace

static llvm::Expected<Settings> parse(const FoldQParamsPassOptions &options) {
  auto reject = [](StringRef option, StringRef value, StringRef expected) {
    return llvm::createStringError("unknown " + option + " '" + value +
                                   "'; expected " + expected);
  };
  if (options.method != "l2" && options.method != "minmax")
    return reject("method", options.method, "l2 or minmax");
  if (options.granularity != "channel" && options.granularity != "tensor")
    return reject("granularity", options.granularity, "channel or tensor");
  StringRef codeTypes = "a type of 2 to 16 bits, such as u8, i8 or i16";
  std::optional<CodeType> activations = CodeType::parse(options.activations);
  if (!activations || activations->bits > 16)
    return reject("activations", options.activations, codeTypes);
  std::optional<CodeType> weights = CodeType::parse(options.weights);
  if (!weights || weights->bits > 16)
    return reject("weights", options.weights, codeTypes);
  RangeMethod method =
      options.method == "l2" ? RangeMethod::L2 : RangeMethod::MinMax;
  return Settings{{method, *activations, options.symmetric},
                  *weights,
                  options.granularity == "channel"};
}

static ParamsAttr chooseWeightParams(CalibrateOp op, const Settings &settings) {
  std::optional<ConstantData> data = ConstantData::get(op.getInput());
  if (!data || data->size() == 0) {
    emitError(op.getLoc(), "expected '")
        << op.getName() << "' to be a constant with elements";
    return {};
  }
  ArrayRef<int64_t> shape = data->getType().getShape();
  ArrayRef<int64_t> axes;
  if (settings.perChannel)
    axes = op.getChannelAxesAttr();
  int64_t numChannels = 1;
  for (int64_t axis : axes)
    numChannels *= shape[axis];

  SmallVector<float> min(numChannels), max(numChannels);
  bool allFinite = true;
  walkStrided(shape, getChannelStrides(shape, axes),
              [&](int64_t index, int64_t channel) {
                float value = data->getFloat(index);
                allFinite &= std::isfinite(value);
                min[channel] = std::min(min[channel], value);
                max[channel] = std::max(max[channel], value);
              });
  if (!allFinite) {
    emitError(op.getLoc(), "'") << op.getName() << "' holds NaN or infinity";
    return {};
  }

  // A channel of zeros is exact at any scale, but its bias is not. It borrows
  // the range of the narrowest other channel.
  float narrowest = INFINITY;
  for (auto [low, high] : llvm::zip_equal(min, max))
    if (low < high)
      narrowest = std::min(narrowest, std::max(-low, high));
  SmallVector<Grid> grids;
  for (auto [low, high] : llvm::zip_equal(min, max)) {
    if (low == high)
      high = std::isfinite(narrowest) ? narrowest : FLT_MIN;
    grids.push_back(chooseWeightGrid(low, high, settings.weights));
  }
  return ParamsAttr::get(op.getContext(), settings.weights, grids, axes);
}

static ParamsAttr chooseParams(CalibrateOp op, const Settings &settings) {
  if (op.getChannelAxes())
    return chooseWeightParams(op, settings);
  HistogramAttr histogram = op.getHistogramAttr();
  if (!histogram) {
    emitError(op.getLoc(), "'")
        << op.getName() << "' has no histogram; run --quantopt-calibrate first";
    return {};
  }
  return ParamsAttr::get(
      op.getContext(), settings.activations.type,
      chooseGrid(histogram.getValue(), settings.activations));
}

namespace {

struct FoldQParamsPass : quantopt::impl::FoldQParamsPassBase<FoldQParamsPass> {
  using Base::Base;

  /// A mistyped option is reported before any pass has run.
  LogicalResult initialize(MLIRContext *context) override {
    if (llvm::Error error =
            parse({method, activations, weights, symmetric, granularity})
                .moveInto(settings))
      return emitError(UnknownLoc::get(context), toString(std::move(error)));
    return success();
  }

  void runOnOperation() override {
    WalkResult result = getOperation().walk([&](CalibrateOp op) {
      ParamsAttr params = chooseParams(op, settings);
      if (!params)
        return WalkResult::interrupt();
      IRRewriter(op).replaceOpWithNewOp<FakeQuantOp>(
          op, op.getInput(), params, Rounding::HalfEven, op.getNameAttr());
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }

  Settings settings = {};
};

} // namespace
