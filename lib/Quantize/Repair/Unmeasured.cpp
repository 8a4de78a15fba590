//===- Unmeasured.cpp - Plans from histograms alone -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Unmeasured.h"

#include "LayerTuner.h"

#include "BitBudget.h"
#include "Plan/Biases.h"
#include "Plan/Tensors.h"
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

static void cutTails(func::FuncOp function, RangePolicy &policy) {
  for (CalibrateOp mark : getActivations(function)) {
    Precision precision;
    // An override that needs a layer leaves no range to choose here.
    if (llvm::errorToBool(policy.choose(mark, nullptr).moveInto(precision)))
      continue;
    if (std::optional<Histogram> tame = cutTail(mark, precision))
      mark.setHistogramAttr(HistogramAttr::get(mark.getContext(), *tame));
  }
}

FailureOr<PlanAttr>
quantopt::planWithoutSamples(func::FuncOp function, RangePolicy &policy,
                             const QuantizeOptions &options,
                             const llvm::StringMap<LayerPlanAttr> &planned) {
  FailureOr<std::vector<LayerTuner>> tuners =
      createTuners(function, policy, options);
  if (failed(tuners))
    return failure();
  llvm::erase_if(*tuners, [&](const LayerTuner &tuner) {
    return planned.contains(tuner.layer.getName());
  });
  for (const LayerTuner &tuner : *tuners)
    if (failed(tuner.checkWeights()))
      return failure();
  for (LayerTuner &tuner : *tuners)
    tuner.plan(
        {.hasWildValues = options.repair && cutTail(tuner.layer.getInputMark(),
                                                    tuner.getInputPrecision()),
         .hasSamples = false});
  if (options.repair && planned.empty())
    cutTails(function, policy);
  auto levels =
      llvm::map_to_vector(*tuners, std::mem_fn(&LayerTuner::getFirstLevel));
  BitBudget bits(function, *tuners, options, policy);
  if (failed(bits.start(levels)))
    return failure();
  bits.spend(/*effects=*/{});
  FailureOr<SmallVector<Attribute>> layers =
      writeLayerPlans(*tuners, levels, {.scales = true, .tiesTables = true});
  if (failed(layers))
    return failure();
  FailureOr<DictionaryAttr> tensors = DictionaryAttr();
  if (options.isForExport())
    tensors = planTensors(function, *layers, policy, options, options.tables);
  if (failed(tensors) ||
      failed(fitBiases(function, *layers, *tensors, options)))
    return failure();
  MLIRContext *context = function.getContext();
  return PlanAttr::get(context, ArrayAttr::get(context, *layers), *tensors,
                       /*float_tables=*/false, bits.getTableEncoding(),
                       /*error=*/{});
}
