//===- WildTails.cpp - Huge values that no sample can judge ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WildTails.h"

#include "LayerTuner.h"

#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Numerics/Tails.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The histogram of `mark` without its wild tail, if it has one.
static std::optional<Histogram> cutTail(CalibrateOp mark,
                                        const Precision &precision) {
  if (!mark.getHistogramAttr() || !precision.isAutomatic ||
      precision.kind != Precision::Kind::Static)
    return std::nullopt;
  return cutWildTail(mark.getHistogramAttr().getValue(),
                     precision.range.type.bits);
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
      if (!tuner->wantsTokens())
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
