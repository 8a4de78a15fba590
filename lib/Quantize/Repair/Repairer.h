//===- Repairer.h - Searches for the best plan for a model ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H

#include "Promoter.h"
#include "Study.h"

#include "QuantOpt/Numerics/Objective.h"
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

  /// These three implement the `Planner` methods of the same names.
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
    /// Whether the KV caches whose type is left open are in f16.
    bool narrowsCaches = true;
    /// `measure` fills in the last three.
    PlanAttr plan = {};
    Verdict verdict = {};
    Objective objective = {};
  };
  using Change = function_ref<void(Candidate &)>;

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
  FailureOr<Verdict> compileAndJudge(const Candidate &candidate);
  double predictError(const Candidate &candidate) const;
  double predictCost(const Candidate &candidate) const;
  /// `idea` says what is new about the candidate, for the log.
  LogicalResult measure(Candidate &candidate, StringRef idea);
  /// Replaces `best` if `candidate` beats it, and returns whether it did. The
  /// `price` on cost is for a model at its budget, and rises below that.
  bool keepIfBetter(Candidate candidate, double price = 1);
  /// Measures `best` with one `change`, and keeps the better of the two.
  LogicalResult consider(StringRef idea, Change change, double price = 1);

  LogicalResult search();
  LogicalResult chooseFormats();
  LogicalResult chooseRepairs();
  bool trustsPredictions() const;
  LogicalResult tryFloatTables(double price);
  LogicalResult tryFloatCaches();
  LogicalResult tryFloatFeedback();
  LogicalResult tryPairedProducts();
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
};

/// The KV caches of `module` whose type the planner chooses.
SmallVector<Operation *> findOpenCaches(Operation *module);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
