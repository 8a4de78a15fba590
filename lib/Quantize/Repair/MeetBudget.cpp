//===- MeetBudget.cpp - Giving up speed for less error --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Repairer.h"

#include "Effects.h"
#include "Plan/Tensors.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Layers on a state's cycle should leave this many times less error than the
/// budget, which is 10 dB.
static constexpr double kFeedbackMargin = 10;
/// Paired products typically multiply the error by this.
static constexpr double kPairedError = 2;
static constexpr int kMaxPromotionRounds = 8;
/// A round of promotions aims this far below the budget, but leaves at least
/// this share of the error, as large errors do not add up as predicted.
static constexpr double kPromotionMargin = 0.9, kMinShareLeft = 0.1;
/// Errors are rare if the bulk of the rows has this many times less.
static constexpr double kRareFactor = 2;
/// An export may keep this many times its default budget's error, which is 5
/// dB, for the sake of speed.
static constexpr double kMaxLossForSpeed = 3.16;

LogicalResult Repairer::tryFloatTables(double price) {
  auto widen = [](Candidate &next) {
    next.hasTables = next.repairs.tiesTables = false;
  };
  return isMet() || !best.hasTables ? success()
                                    : consider("tables in float", widen, price);
}

/// Keys that share a large offset lose too much in f16.
LogicalResult Repairer::tryFloatCaches() {
  if (isMet() || findOpenCaches(function->getParentOp()).empty())
    return success();
  return consider("caches in f32",
                  [](Candidate &next) { next.narrowsCaches = false; });
}

/// Raises some levels of the best candidate. Returns whether it could.
bool Repairer::promote(double minInt8, bool sparesConvs, bool isLast) {
  // Where predictions have kept falling short, the last round takes all steps.
  auto getShare = [&](double error) {
    return isLast ? 0
                  : std::max(kPromotionMargin * getBudget() / error,
                             kMinShareLeft);
  };
  const Verdict &verdict = best.verdict;
  if (verdict.error < kRareFactor * verdict.bulkError)
    return promoter->promote(best.levels, getShare(verdict.error), 0,
                             sparesConvs);
  // A detector's spare queries jump from one object to another at the least
  // noise. Only a float model would stop the jumps, so rare errors leave
  // `minInt8` of the work in int8.
  return promoter->promote(best.levels, getShare(verdict.error), minInt8,
                           sparesConvs) ||
         (verdict.bulkError > getBudget() &&
          promoter->promote(best.levels, getShare(verdict.bulkError), 0,
                            sparesConvs));
}

LogicalResult Repairer::createPromoter() {
  auto plans =
      llvm::to_vector(best.plan.getLayers().getAsRange<LayerPlanAttr>());
  FailureOr<std::vector<OutputEffect>> effects = measureOutputEffects(
      blocks, study->judge, plans, study->products, kSecondsForEffects, [&] {
        return measureOwnEffects(blocks, plans,
                                 study->judge.getSamples().take_front(2));
      });
  if (failed(effects))
    return failure();
  promoter.emplace(
      study->tuners, best.repairs, best.levels,
      llvm::map_to_vector(*effects, std::mem_fn(&OutputEffect::error)));
  return success();
}

LogicalResult Repairer::promoteHarmfulLayers(double minInt8) {
  bool sparesConvs =
      minInt8 > 0 && policy.getProfile().has(Features::slow_wide_convs);
  bool canRise = false;
  for (auto [tuner, level] : llvm::zip_equal(study->tuners, best.levels))
    canRise |= !Promoter::listSteps(tuner, level, sparesConvs).empty();
  if (isMet() || !canRise)
    return success();
  if (!promoter &&
      failed(step("FindHarmfulLayers", [&] { return createPromoter(); })))
    return failure();
  Candidate before = best;
  for (int round = 1;
       round <= kMaxPromotionRounds && !isMet() &&
       promote(minInt8, sparesConvs, round == kMaxPromotionRounds);
       ++round)
    if (failed(measure(best, "more precision for harmful layers")))
      return failure();
  // Where the convolutions make the error, the other layers have risen in vain.
  if (sparesConvs && !isMet())
    keepIfBetter(std::exchange(best, before));
  return success();
}

/// Promotes the last layers whose results an exported file would round. A
/// layer's measured effect leaves that rounding out.
LogicalResult Repairer::tryWideLastLayers() {
  DenseMap<Operation *, size_t> numbers;
  for (auto [number, tuner] : llvm::enumerate(study->tuners))
    numbers[tuner.layer.contraction.op] = number;
  std::vector<Level> levels = best.levels;
  // Each op comes with whether a mark lies between it and the results.
  SetVector<std::pair<Operation *, unsigned>> ops;
  ops.insert({function.front().getTerminator(), false});
  for (size_t next = 0; next < ops.size(); ++next) {
    auto [op, isRounded] = ops[next];
    if (auto layer = numbers.find(op); layer != numbers.end()) {
      Level &level = levels[layer->second];
      for (Level to : study->tuners[layer->second].listPromotions(level))
        if (isRounded && level < Level::Wide)
          level = to;
      continue;
    }
    for (Value operand :
         llvm::make_filter_range(op->getOperands(), isFloatTensor))
      if (Operation *producer = operand.getDefiningOp())
        ops.insert({producer, isRounded || isa<CalibrateOp>(op)});
  }
  return consider("unrounded results",
                  [&](Candidate &next) { next.levels = levels; });
}

/// The ops that lie between a load of some state and its next store.
static DenseSet<Operation *> findFeedback(func::FuncOp function) {
  DenseSet<Operation *> feedback;
  for (auto store : function.getOps<ml_program::GlobalStoreOp>()) {
    SetVector<Operation *> before, after;
    BackwardSliceOptions throughRegions;
    throughRegions.omitUsesFromAbove = false;
    throughRegions.omitBlockArguments = true;
    (void)getBackwardSlice(store, &before, throughRegions);
    for (auto load : function.getOps<ml_program::GlobalLoadOp>())
      if (load.getGlobal() == store.getGlobal())
        getForwardSlice(load.getResult(), &after);
    feedback.insert_range(llvm::set_intersection(before, after));
  }
  return feedback;
}

/// An error that feeds on itself grows with the stream, and with the constant
/// part of the state, which a quieter input does not shrink. The samples cannot
/// bound either, so a margin to the budget has to.
LogicalResult Repairer::tryFloatFeedback() {
  DenseSet<Operation *> feedback = findFeedback(function);
  if (feedback.empty() || best.verdict.error * kFeedbackMargin <= getBudget())
    return success();
  auto widen = [&](Candidate &next) {
    for (auto [tuner, level] : llvm::zip_equal(study->tuners, next.levels))
      if (feedback.contains(tuner.layer.contraction.op) &&
          llvm::is_contained(tuner.listPromotions(level), Level::Float))
        level = Level::Float;
  };
  return consider("feedback in float", widen, /*price=*/1 / kFeedbackMargin);
}

/// Spends accuracy that the budget does not need, as held-out samples show. A
/// model with state mostly runs a row at a time, and would gain nothing.
LogicalResult Repairer::tryPairedProducts() {
  if (!options.repair || study->evidence.countHeldOut() == 0 ||
      study->evidence.areAlike() ||
      containsOp<ml_program::GlobalStoreOp>(function))
    return success();
  auto lower = [&](Candidate &next) {
    for (auto [tuner, level] : llvm::zip_equal(study->tuners, next.levels))
      if (level == tuner.getFirstLevel())
        level = tuner.getLowestLevel();
  };
  Candidate guess = best;
  lower(guess);
  Objective expected{best.objective.error * kPairedError, predictCost(guess)};
  double price = getBudget() / (best.verdict.error * kPairedError);
  if (!expected.beats(best.objective, price))
    return success();
  return consider("paired products", lower);
}

LogicalResult Repairer::meetBudget() {
  if (failed(tryFloatCaches()))
    return failure();
  // More precision would take more bits.
  if (options.bits > 0)
    return success();
  double firstError = best.verdict.error;
  // Weights that serve as a table have been rounded to suit their layer alone.
  auto untie = [](Candidate &next) { next.repairs.tiesTables = false; };
  if ((!isMet() && failed(consider("tables of their own", untie))) ||
      failed(tryFloatFeedback()) || failed(tryFloatTables(/*price=*/1)))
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
  // The layers' error may have hidden that of the caches.
  if (best.verdict.error < firstError && failed(tryFloatCaches()))
    return failure();
  return tryFloatTables(/*price=*/0);
}
