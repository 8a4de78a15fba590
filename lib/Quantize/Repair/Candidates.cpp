//===- Candidates.cpp - Writing and judging one plan ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Repairer.h"

#include "Plan/Biases.h"
#include "Plan/EmbeddingTables.h"
#include "Plan/Tensors.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The factor on a candidate's cost for each step that takes space: untying its
/// tables, keeping them in float, and keeping its caches in f32.
static constexpr double kSpaceCost = 1.5;
/// The factor on the error of fixed ranges that leave no room for their tails.
static constexpr double kTailRisk = 1.5;

SmallVector<Operation *> quantopt::findOpenCaches(Operation *module) {
  SmallVector<Operation *> caches;
  for (Operation &op : module->getRegion(0).front())
    if (op.getAttr(QuantOptDialect::kCacheTypeAttr) ==
        StringAttr::get(op.getContext(), "auto"))
      caches.push_back(&op);
  return caches;
}

FailureOr<PlanAttr> Repairer::write(const Candidate &candidate,
                                    MeasurementAttr error) {
  // Exported weights that give up their headroom become unsigned, which the
  // runtimes that want signed inputs do not take.
  std::vector<Level> levels = candidate.levels;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, levels))
    if (options.isForExport() && level == Level::FullRange &&
        tuner.getInputPrecision().range.type.isSigned)
      level = tuner.getFirstLevel();
  FailureOr<SmallVector<Attribute>> layers =
      writeLayerPlans(study->tuners, levels, candidate.repairs);
  if (failed(layers))
    return failure();
  FailureOr<DictionaryAttr> tensors =
      planTensors(function, *layers, policy, options, candidate.hasTables,
                  candidate.repairs.range);
  if (failed(tensors) ||
      failed(fitBiases(function, *layers, *tensors, options)))
    return failure();
  MLIRContext *context = function.getContext();
  return PlanAttr::get(context, ArrayAttr::get(context, *layers), *tensors,
                       /*float_tables=*/!candidate.hasTables &&
                           hasTables(function),
                       tableEncoding, error);
}

MeasurementAttr Repairer::describeError() const {
  Builder builder(function->getContext());
  auto toAttr = [&](std::optional<double> value) {
    return value ? builder.getF64FloatAttr(*value) : FloatAttr();
  };
  auto toSQNR = [&](std::optional<double> ratio) {
    return ratio ? toAttr(toDecibels(*ratio)) : FloatAttr();
  };
  return MeasurementAttr::get(
      builder.getContext(), toAttr(toDecibels(best.verdict.error)),
      toAttr(options.minSQNR),
      std::min(study->judge.getSamples().size(),
               study->evidence.countDistinct()),
      options.outputs.empty()
          ? ArrayAttr()
          : builder.getStrArrayAttr(
                llvm::to_vector_of<StringRef>(options.outputs)),
      toAttr(best.verdict.changedChoices), toAttr(best.verdict.divergence),
      toSQNR(best.verdict.typicalError), toSQNR(best.verdict.worstError),
      toAttr(best.verdict.perplexity), toAttr(best.verdict.floatPerplexity));
}

FailureOr<Verdict> Repairer::compileAndJudge(const Candidate &candidate) {
  TemporaryResources resources;
  FunctionCopy copy = copyFunction(function);
  copy.function->setAttr(QuantOptDialect::kPlanAttr, candidate.plan);
  if (!candidate.narrowsCaches)
    for (Operation *cache : findOpenCaches(*copy.module))
      cache->removeAttr(QuantOptDialect::kCacheTypeAttr);
  auto convert = [&](OpPassManager &pm) {
    pm.addPass(createApplyPlanPass());
    pm.addPass(createFoldQParamsPass(options));
    buildToInteger(pm);
    pm.addPass(createNarrowCachesPass({.type = "marked"}));
  };
  // The model that is chosen will give its warnings itself.
  ScopedDiagnosticHandler quiet(
      function.getContext(), [](Diagnostic &diagnostic) {
        return success(diagnostic.getSeverity() != DiagnosticSeverity::Error);
      });
  if (failed(StepScope::runPasses(*copy.module, convert)))
    return failure();
  return study->judge.judge(Blocks(copy.function, getBlockBytes()),
                            blocks.getCache());
}

/// The error to expect on new data.
double Repairer::predictError(const Candidate &candidate) const {
  // The error ratio discounts rare large values, and the energy shows if they
  // are clipped.
  const Verdict &verdict = candidate.verdict;
  double error = study->wild.exist ? verdict.error
                                   : std::sqrt(verdict.error * verdict.energy);
  const AutomaticRange &range = candidate.repairs.range;
  error *= range.extrapolates ? 1 : kTailRisk;
  // The samples that judge have also set the fixed ranges, so they cannot show
  // what new data will lose to clipping.
  double risk = 0;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, candidate.levels))
    if (level != Level::Float && tuner.hasAutomaticRange(candidate.repairs))
      risk = std::max(risk, tuner.predictRisk(candidate.repairs));
  if (risk == 0)
    return error;
  double room = study->evidence.getRoom();
  return error * risk * room / range.room *
         (study->evidence.areAlike() ? room * room : 1);
}

/// The cost is relative, as studies differ in how many samples they count.
double Repairer::predictCost(const Candidate &candidate) const {
  double time = 1, firstTime = 1;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, candidate.levels)) {
    time += tuner.predictCost(level);
    firstTime += tuner.predictCost(tuner.getFirstLevel());
  }
  auto isTied = [](LayerPlanAttr layer) { return layer.getTied(); };
  int numWidened =
      llvm::none_of(candidate.plan.getLayers().getAsRange<LayerPlanAttr>(),
                    isTied) +
      !candidate.hasTables + !candidate.narrowsCaches;
  return time / firstTime * std::pow(kSpaceCost, numWidened);
}

LogicalResult Repairer::measure(Candidate &candidate, StringRef idea) {
  // The tuners keep the rounded weights, so the plan is written outside of any
  // scope of temporary resources.
  FailureOr<PlanAttr> plan = write(candidate);
  if (failed(plan))
    return failure();
  // A copy of `best` whose change has had no effect keeps its verdict.
  if (std::exchange(candidate.plan, *plan) != *plan ||
      candidate.narrowsCaches != best.narrowsCaches) {
    FailureOr<Verdict> verdict = compileAndJudge(candidate);
    if (failed(verdict))
      return failure();
    candidate.verdict = std::move(*verdict);
    if (options.verbose)
      llvm::errs() << llvm::formatv(
          "repair: {0}: {1:F2} dB, with {2} of {3} layers in bytes\n", idea,
          toDecibels(candidate.verdict.error),
          llvm::count_if(candidate.levels,
                         [](Level level) { return level < Level::Wide; }),
          study->tuners.size());
  }
  candidate.objective = {predictError(candidate), predictCost(candidate),
                         candidate.verdict.sampleErrors};
  return success();
}

bool Repairer::keepIfBetter(Candidate candidate, double price) {
  bool differs = candidate.plan != best.plan ||
                 candidate.narrowsCaches != best.narrowsCaches;
  // The further both are within the budget, the less their errors matter.
  price *= std::max(
      1.0, getBudget() / std::max(candidate.verdict.error, best.verdict.error));
  if (!differs || !candidate.objective.beats(best.objective, price))
    return false;
  if (options.verbose)
    llvm::errs() << "repair:   kept\n";
  best = std::move(candidate);
  return true;
}

LogicalResult Repairer::consider(StringRef idea, Change change, double price) {
  Candidate candidate = best;
  change(candidate);
  if (failed(measure(candidate, idea)))
    return failure();
  keepIfBetter(std::move(candidate), price);
  return success();
}
