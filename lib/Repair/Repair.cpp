//===- Repair.cpp - Measures a model's error, and repairs it --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerTuner.h"
#include "Simulator.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Repair/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_REPAIRPASS
#include "QuantOpt/Repair/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Bounds the time: the activations that one pass over the samples may touch.
static constexpr double kMaxActivations = 8e8;
/// Bounds the memory: the float results that are kept to compare with.
static constexpr size_t kMaxResultBytes = 200 << 20;
/// One sample in this many is held out from the repairs, and judges them.
static constexpr size_t kHoldOutPeriod = 4;
static constexpr size_t kMinSamplesToHoldOut = 8;
/// Scaling takes time when the model runs, so it has to gain a decibel.
static constexpr double kMinMeasuredGain = 1.26;
static constexpr int kMaxPromotionRounds = 6;
/// A round of promotions aims this far below the budget.
static constexpr double kPromotionMargin = 0.9;

namespace {

/// A quantized model, and the error ratio that it was measured to have.
struct Candidate {
  Repairs repairs;
  std::vector<Recipe> recipes;
  bool hasTables = true;
  double error = 0;
};

class Repairer {
public:
  Repairer(func::FuncOp function, RangePolicy &policy)
      : function(function), policy(policy) {}

  /// Quantizes the function's module, and returns its error ratio.
  FailureOr<double> run(bool mayRepair, double budget);

  size_t countSamples() const { return samples.size(); }

private:
  LogicalResult survey(bool mayRepair);
  LogicalResult study();
  bool isHeldOut(size_t sample) const;
  LogicalResult apply(func::FuncOp target, const Candidate &candidate);
  LogicalResult measure(Candidate &candidate);
  LogicalResult tryRepairs(Repairs repairs);
  /// Returns whether any layer could rise.
  FailureOr<bool> promote(ArrayRef<double> gains, double budget);
  LogicalResult meetBudget(double budget);

  func::FuncOp function;
  RangePolicy &policy;
  std::vector<LayerTuner> tuners;
  std::unique_ptr<Probe> probe;
  std::vector<Sample> samples;
  /// The samples that judge, with their float results.
  std::vector<Sample> judges;
  SmallVector<Results, 0> expected;
  Candidate best;
};

} // namespace

bool Repairer::isHeldOut(size_t sample) const {
  return samples.size() >= kMinSamplesToHoldOut && sample % kHoldOutPeriod == 0;
}

LogicalResult Repairer::survey(bool mayRepair) {
  double activations = 0;
  auto count = [&](size_t, const HostTensor &input) {
    activations += static_cast<double>(input.type.getNumElements());
  };
  if (failed(probe->run(samples.front(), count)))
    return failure();
  samples.resize(std::min(
      samples.size(),
      std::max<size_t>(kMinSamplesToHoldOut,
                       std::llround(kMaxActivations / (activations + 1)))));

  size_t resultBytes = 0;
  for (size_t number = 0; number < samples.size(); ++number) {
    bool judgesToo =
        (isHeldOut(number) || !isHeldOut(0)) && resultBytes < kMaxResultBytes;
    if (!judgesToo && (!mayRepair || isHeldOut(number)))
      continue;
    FailureOr<Results> results =
        probe->run(samples[number], [&](size_t layer, const HostTensor &input) {
          if (mayRepair && !isHeldOut(number))
            tuners[layer].survey(input, number,
                                 1.0 / static_cast<double>(samples.size()),
                                 /*isEarly=*/2 * number < samples.size());
        });
    if (failed(results))
      return failure();
    if (!judgesToo)
      continue;
    for (const HostTensor &result : *results)
      resultBytes += result.getBytes().size();
    judges.push_back(samples[number]);
    expected.push_back(std::move(*results));
  }
  return success();
}

LogicalResult Repairer::study() {
  for (LayerTuner &tuner : tuners)
    if (failed(tuner.plan()))
      return failure();
  for (size_t number = 0; number < samples.size(); ++number) {
    double share =
        isHeldOut(number) ? 0 : 1.0 / static_cast<double>(samples.size());
    if (failed(probe->run(samples[number],
                          [&](size_t layer, const HostTensor &input) {
                            tuners[layer].study(input, number, share);
                          })))
      return failure();
  }
  return success();
}

LogicalResult Repairer::apply(func::FuncOp target, const Candidate &candidate) {
  // A skip connection reads a convolution's codes only while that does.
  SetVector<Operation *> abandoned;
  SmallVector<Layer, 0> layers = Layer::find(target);
  for (auto [layer, tuner, recipe] :
       llvm::zip_equal(layers, tuners, candidate.recipes)) {
    if (tuner.level >= Level::Wide || !recipe.scaling.isIdentity())
      abandoned.insert(layer.getInputMark());
    layer.apply(recipe);
  }
  for (Operation *mark : abandoned)
    mark->getResult(0).replaceUsesWithIf(
        mark->getOperand(0), [](OpOperand &use) { return !findReader(use); });

  auto module = target->getParentOfType<ModuleOp>();
  if (failed(foldMarks(module, policy)))
    return failure();
  if (candidate.hasTables)
    quantizeTables(module);
  return success();
}

LogicalResult Repairer::measure(Candidate &candidate) {
  TemporaryResources resources(function.getContext());
  FunctionCopy copy(function);
  auto pm = PassManager::on<ModuleOp>(function.getContext());
  pm.addPass(createToIntegerPass());
  // The model that is chosen will give its warnings itself.
  ScopedDiagnosticHandler quiet(
      function.getContext(), [](Diagnostic &diagnostic) {
        return success(diagnostic.getSeverity() != DiagnosticSeverity::Error);
      });
  if (failed(apply(copy.function, candidate)) || failed(pm.run(*copy.module)))
    return failure();
  std::unique_ptr<Runner> runner = Runner::create(copy.function);
  if (!runner)
    return failure();
  Comparison comparison;
  for (auto [sample, exact] : llvm::zip_equal(judges, expected)) {
    FailureOr<Results> actual = runner->run(sample);
    if (failed(actual))
      return failure();
    comparison.add(probe->getResults(), exact, *actual);
  }
  candidate.error = comparison.getRatio();
  return success();
}

LogicalResult Repairer::tryRepairs(Repairs repairs) {
  Candidate candidate{repairs, {}, policy.quantizesTables()};
  for (auto [index, tuner] : llvm::enumerate(tuners)) {
    bool isSame = !best.recipes.empty() &&
                  best.repairs.compensates == repairs.compensates &&
                  !tuner.wantsScaling();
    FailureOr<Recipe> recipe =
        isSame ? best.recipes[index] : tuner.write(repairs);
    if (failed(recipe))
      return failure();
    candidate.recipes.push_back(std::move(*recipe));
  }
  if (failed(measure(candidate)))
    return failure();
  if (best.error == 0 ||
      candidate.error * (repairs.scales ? kMinMeasuredGain : 1) < best.error)
    best = std::move(candidate);
  return success();
}

/// Takes the steps that remove the most error for their cost, until the
/// prediction meets the budget. `gains` turn a layer's noise into the model's.
FailureOr<bool> Repairer::promote(ArrayRef<double> gains, double budget) {
  auto predict = [&](size_t layer, Level level) {
    return gains[layer] * tuners[layer].predictNoise(level, best.repairs);
  };
  double total = 0;
  for (auto [layer, tuner] : llvm::enumerate(tuners))
    total += predict(layer, tuner.level);
  double excess = total * (1 - kPromotionMargin * budget / best.error);

  SetVector<size_t> changed;
  while (excess > 0) {
    std::optional<std::pair<size_t, Level>> step;
    double bestRate = 0;
    for (auto [layer, tuner] : llvm::enumerate(tuners)) {
      for (Level level : tuner.listPromotions()) {
        double saved = predict(layer, tuner.level) - predict(layer, level);
        double cost = tuner.predictCost(level) - tuner.predictCost(tuner.level);
        if (double rate = saved / (cost + 1); rate > bestRate) {
          bestRate = rate;
          step = {layer, level};
        }
      }
    }
    if (!step)
      break;
    auto [layer, level] = *step;
    excess -= predict(layer, tuners[layer].level) - predict(layer, level);
    tuners[layer].level = level;
    changed.insert(layer);
  }
  for (size_t layer : changed) {
    FailureOr<Recipe> recipe = tuners[layer].write(best.repairs);
    if (failed(recipe))
      return failure();
    best.recipes[layer] = std::move(*recipe);
  }
  return !changed.empty();
}

LogicalResult Repairer::meetBudget(double budget) {
  if (best.error <= budget || llvm::all_of(tuners, [](const LayerTuner &tuner) {
        return tuner.listPromotions().empty();
      }))
    return success();
  FailureOr<std::vector<LayerEffect>> effects =
      simulate(function, best.recipes, judges, /*inDetail=*/false);
  if (failed(effects))
    return failure();
  std::vector<double> gains;
  for (auto [tuner, effect] : llvm::zip_equal(tuners, *effects)) {
    double noise = tuner.predictNoise(tuner.level, best.repairs);
    gains.push_back(noise > 0 ? effect.output / noise : 0);
  }
  for (int round = 1; round <= kMaxPromotionRounds && best.error > budget;
       ++round) {
    // Where predictions have kept falling short, the last round takes all
    // steps.
    FailureOr<bool> changed =
        promote(gains, round < kMaxPromotionRounds ? budget : 0);
    if (failed(changed) || (*changed && failed(measure(best))))
      return failure();
  }
  return success();
}

FailureOr<double> Repairer::run(bool mayRepair, double budget) {
  for (const Layer &layer : Layer::find(function)) {
    FailureOr<LayerTuner> tuner = LayerTuner::create(layer, policy);
    if (failed(tuner))
      return failure();
    tuners.push_back(std::move(*tuner));
  }
  probe = Probe::create(function);
  if (!probe)
    return failure();
  FailureOr<std::vector<Sample>> kept = KeptSamples::read(
      function->getParentOfType<ModuleOp>(), probe->getInputs());
  if (failed(kept))
    return failure();
  samples = std::move(*kept);
  if (failed(survey(mayRepair)) || failed(tryRepairs({})))
    return failure();

  if (mayRepair && !tuners.empty()) {
    if (failed(study()) || failed(tryRepairs({.compensates = true})))
      return failure();
    if (llvm::any_of(tuners, std::mem_fn(&LayerTuner::wantsScaling)) &&
        failed(tryRepairs({.scales = true, .compensates = true})))
      return failure();
    if (failed(meetBudget(budget)))
      return failure();
  }
  if (mayRepair && best.error > budget && best.hasTables) {
    Candidate candidate = best;
    candidate.hasTables = false;
    if (failed(measure(candidate)))
      return failure();
    if (candidate.error < best.error)
      best = std::move(candidate);
  }
  if (failed(apply(function, best)))
    return failure();
  return best.error;
}

namespace {

struct RepairPass : quantopt::impl::RepairPassBase<RepairPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  /// A mistyped option is reported before any pass has run.
  LogicalResult initialize(MLIRContext *context) override {
    return diagnose(RangePolicy::parse(getRangeOptions(*this)).moveInto(policy),
                    context);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto samples =
        module->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr);
    // What has arrived quantized, and has nothing left to quantize, would only
    // be compared with itself.
    if (!samples || samples.empty() ||
        (containsOp<LayerOpInterface, DequantizeOp>(module) &&
         !containsOp<CalibrateOp>(module))) {
      if (failed(foldMarks(module, policy)))
        return signalPassFailure();
      if (policy.quantizesTables())
        quantizeTables(module);
      return;
    }
    FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
    if (failed(entry))
      return signalPassFailure();
    Repairer repairer(*entry, policy);
    FailureOr<double> error = repairer.run(repair, toErrorRatio(minSQNR));
    if (failed(error))
      return signalPassFailure();
    if (auto earlier =
            module->getAttrOfType<FloatAttr>(QuantOptDialect::kSQNRAttr))
      *error += toErrorRatio(earlier.getValueAsDouble());
    Builder builder(module);
    module->setAttr(QuantOptDialect::kNumSamplesAttr,
                    builder.getI64IntegerAttr(repairer.countSamples()));
    module->setAttr(QuantOptDialect::kSQNRAttr,
                    builder.getF64FloatAttr(toDecibels(*error)));
    module->setAttr(QuantOptDialect::kMinSQNRAttr,
                    builder.getF64FloatAttr(minSQNR));
  }

  template <typename Pass>
  friend FoldQParamsPassOptions quantopt::getRangeOptions(const Pass &);

  RangePolicy policy;
};

} // namespace
