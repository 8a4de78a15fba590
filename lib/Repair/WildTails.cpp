//===- WildTails.cpp - Huge values that no sample can judge ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WildTails.h"

#include "LayerTuner.h"

#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Numerics/Quantile.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The bulk of a tensor is this share of the values that are not zero.
static constexpr double kBulkShare = 0.99;
/// A tail is wild if it leaves the bulk fewer steps than this.
static constexpr float kMinBulkSteps = 4;

/// The histogram of `mark` without its wild tail, if it has one.
static std::optional<Histogram> cutTail(CalibrateOp mark,
                                        const Precision &precision) {
  if (!mark.getHistogramAttr() || !precision.isAutomatic ||
      precision.kind != Precision::Kind::Static)
    return std::nullopt;
  Histogram values = mark.getHistogramAttr().getValue();
  float bulk = values.getMagnitudeQuantile(kBulkShare);
  // With fewer bits, the search clips by itself.
  auto steps = static_cast<float>(1 << std::max(precision.range.type.bits, 8U));
  if (kMinBulkSteps * std::max(-values.getMin(), values.getMax()) <=
      steps * bulk)
    return std::nullopt;
  return values.dropBeyond(kWildFactor * bulk);
}

LogicalResult quantopt::tameWildTails(ModuleOp module, RangePolicy &policy,
                                      const RepairPassOptions &options) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (const Layer &layer : Layer::find(function)) {
      FailureOr<LayerTuner> tuner = LayerTuner::create(layer, policy, options);
      if (failed(tuner))
        return failure();
      if (!cutTail(layer.getInputMark(), tuner->getInputPrecision()))
        continue;
      if (failed(tuner->plan({.hasWildValues = true})))
        return failure();
      if (!tuner->wantsScaling())
        continue;
      FailureOr<Recipe> recipe =
          tuner->write(tuner->getFirstLevel(), {.scales = true});
      if (failed(recipe))
        return failure();
      layer.apply(*recipe);
    }
  }
  for (CalibrateOp mark : getActivations(module)) {
    Precision precision;
    if (llvm::Error error = policy.choose(mark, nullptr).moveInto(precision))
      return emitError(mark.getLoc(), toString(std::move(error)));
    if (std::optional<Histogram> tame = cutTail(mark, precision))
      mark.setHistogramAttr(HistogramAttr::get(module.getContext(), *tame));
  }
  return success();
}
