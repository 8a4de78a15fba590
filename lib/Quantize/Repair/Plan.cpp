//===- Plan.cpp - Deciding how to quantize a function ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/Ranges.h"
#include "Unmeasured.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Numerics/OutputError.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Quantize/Planner.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_PLANPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// A function that is quantized in parts keeps the plans of its earlier layers,
/// and its errors add up.
static void addPlan(func::FuncOp function, PlanAttr plan) {
  MLIRContext *context = function.getContext();
  PlanAttr earlier = PlanAttr::of(function);
  if (!earlier)
    return function->setAttr(QuantOptDialect::kPlanAttr, plan);

  llvm::StringMap<LayerPlanAttr> planned = plan.getLayersByName();
  SmallVector<Attribute> layers;
  for (auto layer : earlier.getLayers().getAsRange<LayerPlanAttr>())
    if (!planned.contains(layer.getName()))
      layers.push_back(layer);
  // A plan that was never applied has caused no error, and all of its layers
  // have been planned again.
  MeasurementAttr applied = layers.empty() ? nullptr : earlier.getError();
  llvm::append_range(layers, plan.getLayers());

  MeasurementAttr error =
      plan.getError() ? plan.getError() : earlier.getError();
  if (plan.getError() && applied) {
    double sqnr =
        toDecibels(toErrorRatio(error.getSqnr().getValueAsDouble()) +
                   toErrorRatio(applied.getSqnr().getValueAsDouble()));
    error = MeasurementAttr::get(
        context, Builder(context).getF64FloatAttr(sqnr), error.getMinSqnr(),
        error.getSamples(), error.getOutputs(), error.getChangedChoices(),
        error.getDivergence(), /*typical_sqnr=*/{}, /*worst_sqnr=*/{},
        /*perplexity=*/{}, /*float_perplexity=*/{});
  }
  function->setAttr(QuantOptDialect::kPlanAttr,
                    PlanAttr::get(context, ArrayAttr::get(context, layers),
                                  plan.getTensors(), plan.getFloatTables(),
                                  plan.getTables(), error));
}

/// Warns at the first opaque op that the samples would have had to pass.
static void warnOfOpaqueOps(ModuleOp module) {
  if (!module->hasAttr(QuantOptDialect::kSamplesAttr))
    return;
  for (func::FuncOp function : getModelFunctions(module)) {
    SetVector<Operation *> unreached = findUnreachedOps(function);
    if (llvm::none_of(unreached, containsOp<CalibrateOp>))
      continue;
    Operation *op = findOpaque(unreached.front());
    emitWarning(op->getLoc(), "the samples end at '")
        << getForeignName(op) << "', which has no '"
        << QuantOptDialect::kReferenceAttr
        << "': the error after it is not measured, and only linear layers that "
           "can take a range for each token are quantized there";
  }
}

namespace {

struct PlanPass
    : WithOptions<quantopt::impl::PlanPassBase<PlanPass>, OptionGroup::Function,
                  OptionGroup::Repair, OptionGroup::Ranges> {
  using WithOptions::WithOptions;

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    StepScope scope(getOperation(), [this](OpPassManager &pm, Operation *op) {
      return runPipeline(pm, op);
    });
    FailureOr<RangePolicy> parsed = RangePolicy::parse(options, module);
    if (failed(parsed))
      return signalPassFailure();
    policy = std::move(*parsed);
    warnOfOpaqueOps(module);
    if (failed(checkOverrides(module, policy)) ||
        failed(Planner::canMeasure(module) ? planByMeasuring(module)
                                           : planAll(module)))
      signalPassFailure();
  }

  LogicalResult planByMeasuring(ModuleOp module) {
    FailureOr<func::FuncOp> entry =
        findEntryPoint(module, options.calibration.function);
    if (failed(entry))
      return failure();
    std::unique_ptr<Planner> own =
        planner ? nullptr : Planner::create(module, options);
    if (!planner && !own)
      return failure();
    FailureOr<PlanAttr> plan = (planner ? *planner : *own).plan(module);
    if (failed(plan))
      return failure();
    KeptSamples::remarkOnUse(module, plan->getError().getSamples());
    if (findOpaque(*entry)) {
      FailureOr<PlanAttr> rest = planWithoutSamples(
          *entry, policy, options, /*planned=*/plan->getLayersByName());
      if (failed(rest))
        return failure();
      SmallVector<Attribute> layers(plan->getLayers().getValue());
      llvm::append_range(layers, rest->getLayers());
      plan = PlanAttr::get(&getContext(), ArrayAttr::get(&getContext(), layers),
                           plan->getTensors(), plan->getFloatTables(),
                           plan->getTables(), plan->getError());
    }
    addPlan(*entry, *plan);
    double sqnr = PlanAttr::of(*entry).getError().getSqnr().getValueAsDouble();
    if (!options.requiresSQNR() || sqnr >= options.minSQNR)
      return success();
    return emitError(UnknownLoc::get(&getContext())) << llvm::formatv(
               "the output SQNR of {0:F1} dB misses min-sqnr={1:F1}, and these "
               "options leave no layer that can get more precision; lower it, "
               "or give best-effort",
               sqnr, options.minSQNR);
  }

  LogicalResult planAll(ModuleOp module) {
    if (!options.outputs.empty())
      return emitError(
          UnknownLoc::get(&getContext()),
          "'outputs' needs samples, and a float model to run them on");
    if (options.requiresSQNR() && containsOp<CalibrateOp>(module))
      return emitError(UnknownLoc::get(&getContext()),
                       "'min-sqnr' needs samples to measure the error on");
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!containsOp<CalibrateOp>(function))
        continue;
      FailureOr<PlanAttr> plan = planWithoutSamples(function, policy, options);
      if (failed(plan))
        return failure();
      addPlan(function, *plan);
    }
    return success();
  }

  RangePolicy policy;
  Planner *planner = nullptr;
};

} // namespace

std::unique_ptr<Pass> quantopt::createPlanPass(const QuantizeOptions &options,
                                               Planner *planner) {
  auto pass = std::make_unique<PlanPass>(options);
  pass->planner = planner;
  return pass;
}
