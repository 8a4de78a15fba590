//===- Repairer.cpp - Searches for the best plan for a model --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Repairer.h"

#include "Effects.h"

#include "BitBudget.h"
#include "Plan/EmbeddingTables.h"
#include "Plan/Tensors.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Calibrator.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Support/Parallel.h"
#include "QuantOpt/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::quantopt;

/// These bound the time: the activations that one pass over the samples may
/// touch, and the multiply-adds of judging, beyond those that are held out.
static constexpr double kMaxActivations = 8e8;
static constexpr double kMaxJudgedProducts = 3e11;
/// Weights in groups gain the most from further samples.
static constexpr double kMaxActivationsForGroups = 1.5e9;
/// Errors that differ by less than this factor, half a decibel, are alike.
static constexpr double kTolerance = 1.12;
/// Scaling takes a little time when the model runs, so it has to gain.
static constexpr double kMinScalingGain = 1.03;
/// Up to this share of a model's time, attention is as good as free in float.
static constexpr double kMaxAttentionShare = 0.2;
/// Tables cost space and not time, so they go to float ahead of any layer, or
/// are stored beside equal weights, only where they make a good part of the
/// error.
static constexpr double kMinTableGain = 1.5;
/// The time of one core that finding the harmful layers may take.
static constexpr double kSecondsForEffects = 12;
static constexpr int kMaxPromotionRounds = 8;
/// A round of promotions aims this far below the budget, but leaves at least
/// this share of the error, as large errors do not add up as predicted.
static constexpr double kPromotionMargin = 0.9, kMinShareLeft = 0.1;
/// Errors are rare if the bulk of the rows has this many times less.
static constexpr double kRareFactor = 2;
/// An export may keep this many times its default budget's error, which is 5
/// dB, for the sake of speed.
static constexpr double kMaxLossForSpeed = 3.16;

//===----------------------------------------------------------------------===//
// Watching the float model
//===----------------------------------------------------------------------===//

LogicalResult Repairer::createTuners() {
  FailureOr<std::vector<LayerTuner>> created =
      quantopt::createTuners(function, policy, options);
  if (failed(created))
    return failure();
  tuners = std::move(*created);
  return success();
}

LogicalResult Repairer::start() {
  if (failed(createTuners()))
    return failure();
  probe = Probe::create(function, cache);
  if (!probe)
    return failure();
  FailureOr<Judge> created =
      Judge::create(function, probe->getResults(), options.outputs);
  FailureOr<std::vector<Sample>> kept = KeptSamples::read(
      function->getParentOfType<ModuleOp>(), probe->getInputs());
  if (failed(created) || failed(kept))
    return failure();
  judge = std::move(*created);

  std::vector<double> activations(tuners.size()), work(tuners.size());
  if (failed(probe->run(kept->front(), [&](size_t layer,
                                           const HostTensor &input) {
        activations[layer] = static_cast<double>(input.type.getNumElements());
        work[layer] = InputView(tuners[layer].layer, input).countProducts();
      })))
    return failure();
  products = llvm::sum_of(work);
  evidence.emplace(
      *kept, probe->getInputs(),
      std::llround((hasGroups() ? kMaxActivationsForGroups : kMaxActivations) /
                   llvm::sum_of(activations, 1.0)),
      tuners.size() + probe->getResults().size(),
      probe->getRunner().isStream());
  if (probe->getRunner().isStream())
    evidence->lengthen(getStreamLength(products + 1));
  trusted.resize(countSamples(), true);
  best.hasTables = options.isForExport()
                       ? options.tables && !listStoredWeights(function).empty()
                       : policy.quantizesTables() && hasTables(function);
  for (const LayerTuner &tuner : tuners)
    best.levels.push_back(tuner.getFirstLevel());
  return survey(/*isFirst=*/true);
}

LogicalResult Repairer::survey(bool isFirst) {
  double share = 1.0 / static_cast<double>(countSamples());
  probe->getRunner().restart();
  for (auto [number, sample] : llvm::enumerate(evidence->getSamples())) {
    if (isFirst && !judge.hasRoom())
      evidence->holdOutAtMost(number);
    bool isHeldOut = evidence->isHeldOut(number);
    bool judges = isFirst && judge.hasRoom() &&
                  (isHeldOut ||
                   static_cast<double>(number) * products < kMaxJudgedProducts);
    if (!judges && !options.repair)
      break;
    FailureOr<Results> results =
        probe->run(sample, [&](size_t layer, const HostTensor &input) {
          evidence->addPeak(layer, number, getFloats(input));
          if (options.repair && !isHeldOut && trusted[number])
            tuners[layer].survey(input, number, share,
                                 evidence->isEarly(number));
        });
    if (failed(results) || failed(reportProgress(function.getContext(),
                                                 number + 1, countSamples())))
      return failure();
    for (auto [index, result] : llvm::enumerate(*results))
      if (result.type.getElementType().isF32())
        evidence->addPeak(tuners.size() + index, number, getFloats(result));
    if (judges)
      judge.addSample(sample, *results, isHeldOut);
  }
  if (isFirst)
    judge.prepare(probe->getInputs());
  return success();
}

/// Replaces the histograms with those of the trusted samples.
LogicalResult Repairer::recalibrate() {
  auto module = function->getParentOfType<ModuleOp>();
  std::unique_ptr<Calibrator> calibrator =
      Calibrator::create(module, function.getName(), "host");
  if (!calibrator)
    return failure();
  for (unsigned number : trusted.set_bits())
    if (failed(diagnose(calibrator->add(evidence->getSamples()[number]),
                        module.getContext())))
      return failure();
  Statistics statistics = calibrator->takeStatistics();
  verdicts.clear();
  for (CalibrateOp mark : getActivations(module))
    if (const Histogram &values = statistics.tensors[mark.getName().str()];
        values.getCount() > 0)
      mark.setHistogramAttr(HistogramAttr::get(module.getContext(), values));
  return success();
}

/// Tries ranges that leave out the samples with wild values. Those still judge,
/// so if they are many, or matter, the wider ranges win.
LogicalResult Repairer::setWildValuesAside() {
  llvm::BitVector tame = evidence->findTame();
  hasWildValues = !tame.all();
  // The histograms also count the samples that were not kept.
  for (auto [index, tuner] : llvm::enumerate(tuners)) {
    if (HistogramAttr attr = tuner.layer.getInputMark().getHistogramAttr()) {
      Histogram values = attr.getValue();
      hasWildValues |= std::max(-values.getMin(), values.getMax()) >
                       evidence->getWildLimit(index);
    }
  }
  if (!hasWildValues || !policy.hasAutomaticRanges() || tame.none())
    return success();

  if (failed(measure(best, "ranges with the wild samples")))
    return failure();
  SmallVector<CalibrateOp> marks = getActivations(function->getParentOp());
  auto histograms =
      llvm::map_to_vector(marks, std::mem_fn(&CalibrateOp::getHistogramAttr));
  trusted = tame;
  Candidate candidate = best;
  if (failed(recalibrate()) ||
      failed(measure(candidate, "ranges without the wild samples")))
    return failure();
  if (candidate.verdict.error < best.verdict.error) {
    keep(std::move(candidate));
    return success(succeeded(createTuners()) &&
                   succeeded(survey(/*isFirst=*/false)));
  }
  trusted.set();
  verdicts.clear();
  for (auto [mark, histogram] : llvm::zip_equal(marks, histograms))
    mark.setHistogramAttr(histogram);
  return success();
}

LogicalResult Repairer::study() {
  forEachInParallel(std::ssize(tuners), [&](int64_t layer) {
    tuners[layer].plan(
        {evidence->getRoom(), evidence->areAlike(), hasWildValues});
  });
  DenseMap<size_t, LayerTuner *> firstReaders;
  for (auto [layer, tuner] : llvm::enumerate(tuners))
    if (auto [first, isNew] =
            firstReaders.try_emplace(probe->getInputNumber(layer), &tuner);
        !isNew)
      tuner.shareCovariance(*first->second);
  Storage::returnIdleMemory();
  probe->getRunner().restart();
  for (unsigned number : trusted.set_bits()) {
    double share = evidence->isHeldOut(number)
                       ? 0
                       : 1.0 / static_cast<double>(countSamples());
    if (failed(probe->run(evidence->getSamples()[number],
                          [&](size_t layer, const HostTensor &input) {
                            tuners[layer].study(input, number, share);
                          })) ||
        failed(
            reportProgress(function.getContext(), number + 1, countSamples())))
      return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Judging a candidate
//===----------------------------------------------------------------------===//

FailureOr<PlanAttr> Repairer::write(const Candidate &candidate,
                                    MeasurementAttr error) {
  // Exported weights that give up their headroom become unsigned, which the
  // runtimes that want signed inputs do not take.
  std::vector<Level> levels = candidate.levels;
  for (auto [tuner, level] : llvm::zip_equal(tuners, levels))
    if (options.isForExport() && level == Level::FullRange &&
        tuner.getInputPrecision().range.type.isSigned)
      level = tuner.getFirstLevel();
  FailureOr<SmallVector<Attribute>> layers =
      writeLayerPlans(tuners, levels, candidate.repairs);
  if (failed(layers))
    return failure();
  FailureOr<DictionaryAttr> tensors =
      planTensors(function, *layers, policy, options, candidate.hasTables,
                  candidate.repairs.range);
  if (failed(tensors))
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
      std::min(judge.getSamples().size(), evidence->countDistinct()),
      options.outputs.empty()
          ? ArrayAttr()
          : builder.getStrArrayAttr(
                llvm::to_vector_of<StringRef>(options.outputs)),
      toAttr(best.verdict.changedChoices), toAttr(best.verdict.divergence),
      toSQNR(best.verdict.typicalError), toSQNR(best.verdict.worstError),
      toAttr(best.verdict.perplexity), toAttr(best.verdict.floatPerplexity));
}

FailureOr<Verdict> Repairer::compileAndJudge(PlanAttr plan) {
  TemporaryResources resources;
  FunctionCopy copy = copyFunction(function);
  copy.function->setAttr(QuantOptDialect::kPlanAttr, plan);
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
  std::unique_ptr<Runner> runner = Runner::create(copy.function, cache);
  if (!runner)
    return failure();
  return judge.judge(*runner);
}

LogicalResult Repairer::measure(Candidate &candidate, StringRef idea) {
  // The tuners keep the weights, so those are no temporary resources.
  FailureOr<PlanAttr> plan = write(candidate);
  if (failed(plan))
    return failure();
  if (!verdicts.contains(*plan)) {
    FailureOr<Verdict> verdict = compileAndJudge(*plan);
    if (failed(verdict))
      return failure();
    verdicts[*plan] = *verdict;
  }
  candidate.verdict = verdicts[*plan];
  if (options.verbose)
    llvm::errs() << llvm::formatv(
        "repair: {0}: {1:F2} dB, with {2} of {3} layers in bytes\n", idea,
        toDecibels(candidate.verdict.error),
        llvm::count_if(candidate.levels,
                       [](Level level) { return level < Level::Wide; }),
        tuners.size());
  return success();
}

void Repairer::keep(Candidate candidate) {
  if (options.verbose)
    llvm::errs() << "repair:   kept\n";
  best = std::move(candidate);
}

double Repairer::getError(const Candidate &candidate) const {
  // The measure tames rare large values, but clipping those may be what hurts.
  const Verdict &verdict = candidate.verdict;
  return hasWildValues ? verdict.error
                       : std::sqrt(verdict.error * verdict.energy);
}

double Repairer::getScore(const Candidate &candidate) const {
  double score = getError(candidate);
  // The samples that judge have also set the ranges, so they cannot show what
  // new data will lose to those. That is charged here.
  double risk = 0;
  for (auto [tuner, level] : llvm::zip_equal(tuners, candidate.levels))
    if (level != Level::Float && tuner.hasAutomaticRange(candidate.repairs))
      risk = std::max(risk, tuner.predictRisk(candidate.repairs));
  if (risk == 0)
    return score;
  double room = evidence->getRoom();
  return score * risk * room / candidate.repairs.range.room *
         (evidence->areAlike() ? room * room : 1);
}

LogicalResult Repairer::consider(Candidate candidate, StringRef idea,
                                 double gain) {
  if (failed(measure(candidate, idea)))
    return failure();
  if (getScore(candidate) * gain < getScore(best))
    keep(std::move(candidate));
  return success();
}

//===----------------------------------------------------------------------===//
// The search
//===----------------------------------------------------------------------===//

LogicalResult Repairer::chooseFormats() {
  BitBudget bits(function, tuners, options, policy);
  if (failed(bits.start(best.levels)))
    return failure();
  tableEncoding = bits.getTableEncoding();
  // The other layers would only blur the effects of those in groups.
  Candidate alone = best;
  llvm::fill(alone.levels, Level::Float);
  FailureOr<SmallVector<double>> effects = SmallVector<double>();
  if (options.bits > 0 && options.repair)
    effects = measureEffects(alone);
  if (failed(effects))
    return failure();
  bits.spend(*effects);
  return measure(best, "weights in groups");
}

/// That saves space, but the weights have been rounded for the layer alone.
LogicalResult Repairer::tryTiedTables() {
  Candidate candidate = best;
  candidate.repairs.tiesTables = true;
  return best.hasTables &&
                 llvm::any_of(tuners, std::mem_fn(&LayerTuner::tiedTable))
             ? consider(candidate, "tables that are read from the weights",
                        1 / kMinTableGain)
             : success();
}

LogicalResult Repairer::tryRepairs() {
  // The error of attention in 8 bits can drown all else, so it comes last.
  Candidate candidate = best;
  std::vector<Level> levels = best.levels;
  for (auto [tuner, level] : llvm::zip_equal(tuners, candidate.levels))
    if (!tuner.layer.hasConstantWeights() && !options.integerOnly &&
        !tuner.listPromotions(level).empty())
      level = Level::Float;

  candidate.repairs.compensates = true;
  if (evidence->areAlike())
    candidate.repairs.range.room = evidence->getRoom();
  if (failed(measure(candidate, "compensated rounding, and float attention")))
    return failure();
  if (getScore(candidate) < getScore(best))
    keep(candidate);

  // A poor range can hide all that compensation gains, so that is given up only
  // where it did harm.
  candidate.repairs.compensates =
      getScore(candidate) < kTolerance * getScore(best);
  candidate.repairs.scales = true;
  if ((llvm::any_of(tuners, std::mem_fn(&LayerTuner::wantsScaling)) &&
       failed(consider(candidate, "scaled inputs, or a range for each token",
                       kMinScalingGain))) ||
      failed(tryIntegerAttention(levels)))
    return failure();

  bool hasRanges = false;
  for (auto [tuner, level] : llvm::zip_equal(tuners, best.levels))
    hasRanges |= level != Level::Float && tuner.hasAutomaticRange(best.repairs);
  candidate = best;
  candidate.repairs.range.method = RangeMethod::MinMax;
  candidate.repairs.range.room = evidence->getRoom();
  return hasRanges ? consider(candidate, "ranges that clip nothing")
                   : success();
}

/// The samples can only show what room for the tails costs, and not what it
/// saves. So it is paid for out of what the repairs have gained over
/// `plainError`.
LogicalResult Repairer::tryRoomForTails(double plainError) {
  Candidate candidate = best;
  candidate.repairs.range.extrapolates = true;
  FailureOr<PlanAttr> before = write(best), after = write(candidate);
  if (failed(before) || failed(after))
    return failure();
  bool changesPlan = *before != *after;
  if (changesPlan && failed(measure(candidate, "room for the tails")))
    return failure();
  if (!evidence->areAlike() && !(getError(candidate) < kTolerance * plainError))
    return success();
  // The log must not call a step kept that it has not shown.
  if (changesPlan)
    keep(std::move(candidate));
  else
    best = std::move(candidate);
  return success();
}

/// Goes back to `levels` if that loses nothing, or saves time within the
/// budget.
LogicalResult Repairer::tryIntegerAttention(ArrayRef<Level> levels) {
  double total = 0, attention = 0;
  for (auto [tuner, from, to] : llvm::zip_equal(tuners, best.levels, levels)) {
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

LogicalResult Repairer::tryFloatTables(double gain) {
  Candidate candidate = best;
  candidate.hasTables = candidate.repairs.tiesTables = false;
  return best.hasTables ? consider(candidate, "tables in float", gain)
                        : success();
}

/// Keys that share a large offset lose to f16 what no layer can make up for.
LogicalResult Repairer::tryFloatCaches() {
  constexpr StringRef kMark = QuantOptDialect::kCacheTypeAttr;
  auto automatic = StringAttr::get(function.getContext(), "auto");
  auto caches = llvm::filter_to_vector(
      function->getParentOfType<ModuleOp>().getOps<ml_program::GlobalOp>(),
      [&](Operation *global) { return global->getAttr(kMark) == automatic; });
  if (caches.empty() || best.verdict.error <= getBudget())
    return success();
  for (Operation *global : caches)
    global->removeAttr(kMark);
  DenseMap<Attribute, Verdict> narrowVerdicts;
  narrowVerdicts.swap(verdicts);
  Candidate candidate = best;
  if (failed(measure(candidate, "caches in f32")))
    return failure();
  if (candidate.verdict.error * kMinTableGain < best.verdict.error) {
    keep(std::move(candidate));
    return success();
  }
  for (Operation *global : caches)
    global->setAttr(kMark, automatic);
  verdicts = std::move(narrowVerdicts);
  return success();
}

/// Raises some levels of the best candidate. Returns whether it could.
bool Repairer::promote(const Promoter &promoter, double minInt8, bool isLast) {
  // Where predictions have kept falling short, the last round takes all steps.
  auto getShare = [&](double error) {
    return isLast ? 0
                  : std::max(kPromotionMargin * getBudget() / error,
                             kMinShareLeft);
  };
  const Verdict &verdict = best.verdict;
  if (verdict.error < kRareFactor * verdict.bulkError)
    return promoter.promote(best.levels, getShare(verdict.error), 0);
  // A detector's spare queries jump from one object to another at the least
  // noise. Only float would stop that, and it is not worth the whole model.
  return promoter.promote(best.levels, getShare(verdict.error), minInt8) ||
         (verdict.bulkError > getBudget() &&
          promoter.promote(best.levels, getShare(verdict.bulkError), 0));
}

FailureOr<SmallVector<double>>
Repairer::measureEffects(const Candidate &candidate) {
  FailureOr<PlanAttr> plan = write(candidate);
  if (failed(plan))
    return failure();
  auto plans = llvm::to_vector(plan->getLayers().getAsRange<LayerPlanAttr>());
  // All layers in groups have much the same error of their own.
  auto getOwn = [&]() -> FailureOr<std::vector<OwnEffect>> {
    if (options.bits > 0)
      return std::vector<OwnEffect>();
    return measureOwnEffects(function, plans, judge.getSamples().take_front(2),
                             cache);
  };
  FailureOr<std::vector<OutputEffect>> effects = measureOutputEffects(
      function, plans, judge, options.bits > 0 ? Focus::Choices : Focus::Worst,
      countAffordableRuns(plans, products, kSecondsForEffects), cache, getOwn);
  if (failed(effects))
    return failure();
  return llvm::map_to_vector(*effects, std::mem_fn(&OutputEffect::error));
}

LogicalResult Repairer::promoteHarmfulLayers(double minInt8) {
  bool sparesConvs = minInt8 > 0 && !policy.getProfile().promotesConvs;
  bool canRise = false;
  for (auto [tuner, level] : llvm::zip_equal(tuners, best.levels))
    canRise |= !Promoter::listSteps(tuner, level, sparesConvs).empty();
  if (isMet() || !canRise)
    return success();
  FailureOr<SmallVector<double>> effects;
  if (failed(step("FindHarmfulLayers", [&] {
        return LogicalResult(effects = measureEffects(best));
      })))
    return failure();
  Candidate before = best;
  Promoter promoter(tuners, best.repairs, best.levels, *effects, sparesConvs);
  for (int round = 1; round <= kMaxPromotionRounds && !isMet() &&
                      promote(promoter, minInt8, round == kMaxPromotionRounds);
       ++round)
    if (failed(measure(best, "more precision for harmful layers")))
      return failure();
  // Where the convolutions make the error, the other layers have risen in vain.
  if (sparesConvs && !isMet() &&
      before.verdict.error < kTolerance * best.verdict.error)
    best = std::move(before);
  return success();
}

/// An exported layer may round its own result, which a layer's measured effect
/// leaves out. That matters most where no further layer follows.
LogicalResult Repairer::tryWideLastLayers() {
  DenseMap<Operation *, size_t> numbers;
  for (auto [number, tuner] : llvm::enumerate(tuners))
    numbers[tuner.layer.contraction.op] = number;
  Candidate candidate = best;
  // Each op comes with whether a mark lies between it and the results.
  SetVector<std::pair<Operation *, unsigned>> ops;
  ops.insert({function.front().getTerminator(), false});
  for (size_t next = 0; next < ops.size(); ++next) {
    auto [op, isRounded] = ops[next];
    if (auto layer = numbers.find(op); layer != numbers.end()) {
      Level &level = candidate.levels[layer->second];
      for (Level to : tuners[layer->second].listPromotions(level))
        if (isRounded && level < Level::Wide)
          level = to;
      continue;
    }
    for (Value operand :
         llvm::make_filter_range(op->getOperands(), isFloatTensor))
      if (Operation *producer = operand.getDefiningOp())
        ops.insert({producer, isRounded || isa<CalibrateOp>(op)});
  }
  return consider(candidate, "unrounded results", kMaxLossForSpeed);
}

LogicalResult Repairer::meetBudget() {
  if (!isMet() && failed(tryFloatTables(kMinTableGain)))
    return failure();
  if (options.minInt8 > 0 && failed(promoteHarmfulLayers(options.minInt8)))
    return failure();
  bool paysAnyPrice = options.minInt8 == 0 ||
                      (options.isForExport() && !options.hasOwnSQNR &&
                       best.verdict.error > kMaxLossForSpeed * getBudget());
  if (paysAnyPrice && !isMet() &&
      ((options.isForExport() && failed(tryWideLastLayers())) ||
       failed(promoteHarmfulLayers(/*minInt8=*/0))))
    return failure();
  if (failed(tryFloatCaches()))
    return failure();
  return isMet() ? success() : tryFloatTables(1);
}

LogicalResult Repairer::step(StringRef name,
                             function_ref<LogicalResult()> body) {
  Storage::returnIdleMemory();
  return StepScope::runStep(function.getContext(), name, body);
}

FailureOr<PlanAttr> Repairer::run() {
  FlagScores scores(function);
  if (failed(step("SurveyLayers", [&] { return start(); })))
    return failure();
  auto measurePlain = [&] {
    return step("MeasurePlain", [&] { return measure(best, "no repairs"); });
  };
  // Formats in groups and fitted ranges come from the study.
  bool needsStudy =
      hasGroups() || llvm::any_of(tuners, std::mem_fn(&LayerTuner::fitsRanges));
  if (!needsStudy && failed(measurePlain()))
    return failure();
  bool repairs = options.repair && !tuners.empty();
  Candidate plain = best;
  if (repairs && (failed(step("SetWildValuesAside",
                              [&] { return setWildValuesAside(); })) ||
                  failed(step("StudyLayers", [&] { return study(); }))))
    return failure();
  probe.reset();
  if (needsStudy) {
    if (failed(hasGroups()
                   ? step("ChooseFormats", [&] { return chooseFormats(); })
                   : measurePlain()))
      return failure();
    plain = best;
  }
  if (repairs &&
      (failed(step("TryRepairs", [&] { return tryRepairs(); })) ||
       failed(step("TryRoomForTails",
                   [&] { return tryRoomForTails(getError(plain)); })) ||
       failed(step("TryTiedTables", [&] { return tryTiedTables(); })) ||
       failed(step("TryFloatCaches", [&] { return tryFloatCaches(); }))))
    return failure();
  // More precision would take more bits.
  if (options.repair && options.bits == 0 &&
      failed(step("MeetBudget", [&] { return meetBudget(); })))
    return failure();
  return write(best, describeError());
}
