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

// Studying the float model

LogicalResult Repairer::startStudy(Study::WildValues wild) {
  study.reset();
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

  study->wild.exist = true;
  if (failed(measure(best, "ranges with the wild samples")))
    return failure();
  Candidate withAll = best;
  SmallVector<CalibrateOp> marks = getActivations(function->getParentOp());
  auto histograms =
      llvm::map_to_vector(marks, std::mem_fn(&CalibrateOp::getHistogramAttr));
  if (failed(recalibrate(tame)) ||
      failed(runStudy(
          {.exist = true, .setAside = llvm::BitVector(tame).flip()})) ||
      failed(measure(best, "ranges without the wild samples")))
    return failure();
  if (keepIfBetter(std::exchange(best, withAll)))
    return success();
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

LogicalResult Repairer::step(StringRef name,
                             function_ref<LogicalResult()> body) {
  Storage::returnIdleMemory();
  return StepScope::runStep(function.getContext(), name, body);
}

/// Starts from all repairs. Where their gains are in doubt, it then tries each
/// alternative once.
LogicalResult Repairer::chooseRepairs() {
  if (!options.repair)
    return measure(best, "no repairs");
  const Evidence &evidence = study->evidence;
  best.repairs = {
      .scales = true,
      .compensates = true,
      .range = {.room = evidence.areAlike() ? evidence.getRoom() : 1,
                .extrapolates = true},
      .tiesTables = best.hasTables};
  // The error of attention in 8 bits can drown all else, so it comes last.
  std::vector<Level> firstLevels = best.levels;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, best.levels))
    if (!tuner.layer.hasConstantWeights() && !options.integerOnly &&
        tuner.needsHistograms() &&
        llvm::is_contained(tuner.listPromotions(level), Level::Float))
      level = Level::Float;
  if (failed(measure(best, "all repairs")))
    return failure();
  if (trustsPredictions())
    return success();

  std::pair<StringRef, std::function<void(Candidate &)>> alternatives[] = {
      {"ranges that clip nothing",
       [&](Candidate &next) {
         next.repairs.range.method = RangeMethod::MinMax;
         next.repairs.range.room = evidence.getRoom();
       }},
      {"no room for the tails",
       [&](Candidate &next) {
         next.repairs.range.extrapolates = evidence.areAlike();
       }},
      {"unscaled inputs", [](Candidate &next) { next.repairs.scales = false; }},
      {"weights rounded to the nearest code",
       [](Candidate &next) { next.repairs.compensates = false; }},
      {"attention in int8",
       [&](Candidate &next) { next.levels = firstLevels; }}};
  for (auto &[idea, change] : alternatives)
    if (failed(consider(idea, change)))
      return failure();
  return success();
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
  return step("TryRepairs", [&] {
    return success(succeeded(chooseRepairs()) &&
                   succeeded(tryPairedProducts()));
  });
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
  if (!best.narrowsCaches)
    for (Operation *cache : findOpenCaches(function->getParentOp()))
      cache->removeAttr(QuantOptDialect::kCacheTypeAttr);
  return write(best, describeError());
}
