//===- Repairer.h - Searches for the best plan for a model ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H

#include "Promoter.h"
#include "Study.h"

#include "QuantOpt/Quantize/Passes.h"

namespace mlir::quantopt {

/// Plans a function that has samples. It studies the float model block by
/// block, chooses formats and repairs, and then buys precision while the
/// measured error misses the budget.
class Repairer {
public:
  Repairer(func::FuncOp function, RangePolicy policy, QuantizeOptions options)
      : function(function), policy(std::move(policy)),
        options(std::move(options)), blocks(function, getBlockBytes()),
        aim(this->options.minSQNR) {}

  /// See `Planner` for these three.
  FailureOr<Planner::Job> cutJob();
  LogicalResult addJobResult(StringRef result);
  void aimAt(double sqnr);

  /// Besides returning the plan, it may take wild values out of the histograms,
  /// and the mark off a cache that has to stay in f32. A later call only
  /// promotes further layers.
  FailureOr<PlanAttr> run();

private:
  /// A quantized model, and what it was measured to do.
  struct Candidate {
    Repairs repairs = {};
    std::vector<Level> levels = {};
    bool hasTables = true;
    Verdict verdict = {};
  };

  /// Errors that differ by less than this factor, half a decibel, are alike.
  static constexpr double kTolerance = 1.12;
  /// A table or a cache gets more space, before any layer is promoted, only if
  /// the error then falls by this factor.
  static constexpr double kMinTableGain = 1.5;

  LogicalResult startStudy(Study::WildValues wild);
  /// Leaves a candidate that has no repairs.
  LogicalResult finishStudy();
  LogicalResult runStudy(Study::WildValues wild) {
    return success(succeeded(startStudy(std::move(wild))) &&
                   succeeded(finishStudy()));
  }
  LogicalResult recalibrate(const llvm::BitVector &tame);
  LogicalResult setWildValuesAside();

  FailureOr<PlanAttr> write(const Candidate &candidate,
                            MeasurementAttr error = {});
  MeasurementAttr describeError() const;
  FailureOr<Verdict> compileAndJudge(PlanAttr plan);
  /// `idea` says what is new about the candidate, for the log.
  LogicalResult measure(Candidate &candidate, StringRef idea);
  /// Makes `candidate` the best.
  void keep(Candidate candidate);
  /// A candidate's error on the samples, and its expected error on new data.
  double getError(const Candidate &candidate) const;
  double getScore(const Candidate &candidate) const;
  /// Makes `candidate` the best, if it has `gain` times less error.
  LogicalResult consider(Candidate candidate, StringRef idea, double gain = 1);

  LogicalResult search();
  LogicalResult chooseFormats();
  LogicalResult chooseRepairs();
  bool trustsPredictions() const;
  LogicalResult tryRepairs();
  LogicalResult tryIntegerAttention(ArrayRef<Level> levels);
  LogicalResult tryRoomForTails(double plainError);
  LogicalResult tryUntiedTables();
  LogicalResult tryFloatTables(double gain);
  LogicalResult tryFloatCaches();
  LogicalResult tryFloatFeedback();
  bool promote(double minInt8, bool sparesConvs, bool isLast);
  /// Measures the error that each layer alone causes in the best candidate.
  LogicalResult createPromoter();
  /// Raises layers until the budget is met. With a `minInt8` of 0, no layer is
  /// spared for the sake of speed.
  LogicalResult promoteHarmfulLayers(double minInt8);
  LogicalResult tryWideLastLayers();
  LogicalResult meetBudget();

  /// Runs `body` under a name that timers and progress bars show.
  LogicalResult step(StringRef name, function_ref<LogicalResult()> body);
  int64_t getBlockBytes() const {
    return std::llround(std::min(options.blockMB, 1e9) * (1 << 20));
  }
  double getBudget() const { return toErrorRatio(aim); }
  bool isMet() const { return best.verdict.error <= getBudget(); }

  func::FuncOp function;
  RangePolicy policy;
  QuantizeOptions options;
  LayerBlocks blocks;
  /// The SQNR to reach, which is `minSQNR` unless a metric asks for more.
  double aim;
  std::optional<Study> study;
  Candidate best;
  bool hasRepairs = false;
  /// Made when the budget is first missed.
  std::optional<Promoter> promoter;
  EncodingAttr tableEncoding;
  /// Several ideas can come to the same plan.
  DenseMap<Attribute, Verdict> verdicts;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
