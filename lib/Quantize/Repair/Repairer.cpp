//===- Repairer.cpp - The search for a function's plan --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Repairer.h"

#include "BitBudget.h"
#include "Plan/EmbeddingTables.h"
#include "Plan/Tensors.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Calibrator.h"
#include "QuantOpt/Support/Storage.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Scaling takes a little time when the model runs, so it has to gain.
static constexpr double kMinScalingGain = 1.03;
/// Up to this share of a model's time, attention is as good as free in float.
static constexpr double kMaxAttentionShare = 0.2;

// Studying the float model

LogicalResult Repairer::startStudy(Study::WildValues wild) {
  study.reset();
  verdicts.clear();
  study = Study::create(blocks, policy, options, std::move(wild));
  return success(study.has_value());
}

FailureOr<Planner::Job> Repairer::cutJob() {
  if (!study && failed(startStudy({})))
    return failure();
  return study->cutJob(blocks);
}

LogicalResult Repairer::addJobResult(StringRef result) {
  if (!study && failed(startStudy({})))
    return failure();
  return study->addJobResult(function.getContext(), result);
}

LogicalResult Repairer::finishStudy() {
  if (failed(study->finish(blocks)))
    return failure();
  best = {};
  best.hasTables = options.isForExport()
                       ? options.tables && !listStoredWeights(function).empty()
                       : policy.quantizesTables() && hasTables(function);
  for (const LayerTuner &tuner : study->tuners)
    best.levels.push_back(tuner.getFirstLevel());
  return success();
}

/// Replaces the histograms with those of the `tame` samples.
LogicalResult Repairer::recalibrate(const llvm::BitVector &tame) {
  auto module = function->getParentOfType<ModuleOp>();
  std::unique_ptr<Calibrator> calibrator =
      Calibrator::create(module, function.getName(), "host");
  if (!calibrator)
    return failure();
  for (unsigned number : tame.set_bits())
    if (failed(diagnose(calibrator->add(study->evidence.getSamples()[number]),
                        module.getContext())))
      return failure();
  Statistics statistics = calibrator->takeStatistics();
  for (CalibrateOp mark : getActivations(module))
    if (const Histogram &values = statistics.tensors[mark.getName().str()];
        values.getCount() > 0)
      mark.setHistogramAttr(HistogramAttr::get(module.getContext(), values));
  return success();
}

/// Tries ranges that leave out the samples with wild values. The wild samples
/// still judge, so if they are many, or matter, the wider ranges win.
LogicalResult Repairer::setWildValuesAside() {
  if (!study->findWildValues())
    return success();
  llvm::BitVector tame = study->evidence.findTame();
  if (!policy.hasAutomaticRanges() || tame.none())
    return runStudy({.exist = true});

  if (failed(measure(best, "ranges with the wild samples")))
    return failure();
  double errorWithAll = best.verdict.error;
  SmallVector<CalibrateOp> marks = getActivations(function->getParentOp());
  auto histograms =
      llvm::map_to_vector(marks, std::mem_fn(&CalibrateOp::getHistogramAttr));
  if (failed(recalibrate(tame)) ||
      failed(runStudy(
          {.exist = true, .setAside = llvm::BitVector(tame).flip()})) ||
      failed(measure(best, "ranges without the wild samples")))
    return failure();
  if (best.verdict.error < errorWithAll) {
    keep(best);
    return success();
  }
  for (auto [mark, histogram] : llvm::zip_equal(marks, histograms))
    mark.setHistogramAttr(histogram);
  return runStudy({.exist = true});
}

// The search

LogicalResult Repairer::chooseFormats() {
  BitBudget bits(function, study->tuners, options, policy);
  if (failed(bits.start(best.levels)))
    return failure();
  tableEncoding = bits.getTableEncoding();
  if (!options.repair) {
    bits.spend(/*effects=*/{});
    return success();
  }
  return bits.measureAndSpend(blocks, study->judge, study->products);
}

/// Whether the layers' noise models can be believed without a trial of the
/// whole model. They say little of fixed ranges, which may clip. A model of
/// several blocks is too slow to try the repairs one by one.
bool Repairer::trustsPredictions() const {
  const Evidence &evidence = study->evidence;
  return llvm::none_of(study->tuners,
                       std::mem_fn(&LayerTuner::needsHistograms)) &&
         (blocks.size() > 1 || (evidence.countHeldOut() > 0 &&
                                !evidence.areAlike() && !study->wild.exist));
}

LogicalResult Repairer::tryRepairs() {
  // The error of attention in 8 bits can drown all else, so it comes last.
  Candidate candidate = best;
  std::vector<Level> levels = best.levels;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, candidate.levels))
    if (!tuner.layer.hasConstantWeights() && !options.integerOnly &&
        llvm::is_contained(tuner.listPromotions(level), Level::Float))
      level = Level::Float;

  candidate.repairs.compensates = true;
  if (study->evidence.areAlike())
    candidate.repairs.range.room = study->evidence.getRoom();
  if (failed(measure(candidate, "compensated rounding, and float attention")))
    return failure();
  if (getScore(candidate) < getScore(best))
    keep(candidate);

  // A poor range can hide the gain of GPTQ, so GPTQ is given up only if it did
  // harm.
  candidate.repairs.compensates =
      getScore(candidate) < kTolerance * getScore(best);
  candidate.repairs.scales = true;
  if ((llvm::any_of(study->tuners, std::mem_fn(&LayerTuner::wantsScaling)) &&
       failed(consider(candidate, "scaled inputs, or a range for each token",
                       kMinScalingGain))) ||
      failed(tryIntegerAttention(levels)))
    return failure();

  bool hasRanges = false;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, best.levels))
    hasRanges |= level != Level::Float && tuner.hasAutomaticRange(best.repairs);
  candidate = best;
  candidate.repairs.range.method = RangeMethod::MinMax;
  candidate.repairs.range.room = study->evidence.getRoom();
  return hasRanges ? consider(candidate, "ranges that clip nothing")
                   : success();
}

/// Widens fixed ranges for values that the samples have not shown. The samples
/// show only what this costs, so it may cost what the other repairs have gained
/// over `plainError`.
LogicalResult Repairer::tryRoomForTails(double plainError) {
  Candidate candidate = best;
  candidate.repairs.range.extrapolates = true;
  FailureOr<PlanAttr> before = write(best), after = write(candidate);
  if (failed(before) || failed(after))
    return failure();
  bool changesPlan = *before != *after;
  if (changesPlan && failed(measure(candidate, "room for the tails")))
    return failure();
  if (!study->evidence.areAlike() &&
      !(getError(candidate) < kTolerance * plainError))
    return success();
  // The log must not call a step kept that it has not shown.
  if (changesPlan)
    keep(std::move(candidate));
  else
    best = std::move(candidate);
  return success();
}

/// Takes attention back from float to its `levels`, if the error hardly grows,
/// or if time is saved within the budget.
LogicalResult Repairer::tryIntegerAttention(ArrayRef<Level> levels) {
  double total = 0, attention = 0;
  for (auto [tuner, from, to] :
       llvm::zip_equal(study->tuners, best.levels, levels)) {
    total += tuner.predictCost(to);
    attention += from != to ? tuner.predictCost(to) : 0;
  }
  if (llvm::equal(levels, best.levels))
    return success();
  Candidate candidate = best;
  candidate.levels = levels;
  if (failed(measure(candidate, "attention in int8")))
    return failure();
  if (getScore(candidate) < kTolerance * getScore(best) ||
      (attention > kMaxAttentionShare * total && options.bits == 0 &&
       candidate.verdict.error <= getBudget()))
    keep(std::move(candidate));
  return success();
}

LogicalResult Repairer::step(StringRef name,
                             function_ref<LogicalResult()> body) {
  Storage::returnIdleMemory();
  return StepScope::runStep(function.getContext(), name, body);
}

LogicalResult Repairer::chooseRepairs() {
  best.repairs.tiesTables = options.repair && best.hasTables;
  if (options.repair && trustsPredictions()) {
    best.repairs.scales = best.repairs.compensates = true;
    best.repairs.range.extrapolates = true;
    return measure(best, "all repairs");
  }
  if (failed(measure(best, "no repairs")))
    return failure();
  double plainError = getError(best);
  return success(
      !options.repair || study->tuners.empty() ||
      (succeeded(tryRepairs()) && succeeded(tryRoomForTails(plainError))));
}

LogicalResult Repairer::search() {
  if ((!study && failed(startStudy({}))) ||
      failed(step("StudyLayers", [&] { return finishStudy(); })))
    return failure();
  if (options.repair && !study->tuners.empty() &&
      failed(step("SetWildValuesAside", [&] { return setWildValuesAside(); })))
    return failure();
  if (llvm::any_of(study->tuners, std::mem_fn(&LayerTuner::wantsGroups)) &&
      failed(step("ChooseFormats", [&] { return chooseFormats(); })))
    return failure();
  return step("TryRepairs", [&] { return chooseRepairs(); });
}

void Repairer::aimAt(double sqnr) {
  aim = std::max(aim, sqnr);
  options.hasOwnSQNR = true;
  options.minInt8 = options.hasOwnMinInt8 ? options.minInt8 : 0;
}

FailureOr<PlanAttr> Repairer::run() {
  if (!hasRepairs && failed(search()))
    return failure();
  hasRepairs = true;
  if (options.repair &&
      failed(step("MeetBudget", [&] { return meetBudget(); })))
    return failure();
  return write(best, describeError());
}
