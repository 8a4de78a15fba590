//===- Repairer.h - Searches for the best plan for a model ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H

#include "Evidence.h"
#include "Judge.h"
#include "Promoter.h"

#include "QuantOpt/Quantize/Passes.h"

namespace mlir::quantopt {

/// Plans a function that has histograms and samples. Each idea for it is
/// compiled and run, and stays only if the results get closer to float's.
class Repairer {
public:
  /// Keeps references to the `policy` and the `options`.
  Repairer(func::FuncOp function, RangePolicy &policy,
           const QuantizeOptions &options)
      : function(function), policy(policy), options(options) {}

  /// Besides returning the plan, it may take wild values out of the histograms,
  /// and the mark off a cache that has to stay in f32.
  FailureOr<PlanAttr> run();

private:
  /// A quantized model, and what it was measured to do.
  struct Candidate {
    Repairs repairs = {};
    std::vector<Level> levels = {};
    bool hasTables = true;
    Verdict verdict = {};
  };

  LogicalResult createTuners();
  LogicalResult start();
  LogicalResult survey(bool isFirst);
  LogicalResult recalibrate();
  LogicalResult setWildValuesAside();
  LogicalResult study();

  FailureOr<PlanAttr> write(const Candidate &candidate,
                            MeasurementAttr error = {});
  MeasurementAttr describeError() const;
  FailureOr<Verdict> compileAndJudge(PlanAttr plan);
  /// `idea` says what is new about the candidate, for the log.
  LogicalResult measure(Candidate &candidate, StringRef idea);
  /// Makes `candidate` the best.
  void keep(Candidate candidate);
  /// These rank candidates, on the samples and on new data. Less is better.
  double getError(const Candidate &candidate) const;
  double getScore(const Candidate &candidate) const;
  /// Makes `candidate` the best, if it has `gain` times less error.
  LogicalResult consider(Candidate candidate, StringRef idea, double gain = 1);

  LogicalResult chooseFormats();
  LogicalResult tryRepairs();
  LogicalResult tryTiedTables();
  LogicalResult tryIntegerAttention(ArrayRef<Level> levels);
  LogicalResult tryRoomForTails(double plainError);
  LogicalResult tryFloatTables(double gain);
  LogicalResult tryFloatCaches();
  bool promote(const Promoter &promoter, double minInt8, bool isLast);
  /// The error that each layer alone causes in a candidate.
  FailureOr<SmallVector<double>> measureEffects(const Candidate &candidate);
  /// Raises layers until the budget is met. With a `minInt8` of 0, no layer is
  /// spared for the sake of speed.
  LogicalResult promoteHarmfulLayers(double minInt8);
  LogicalResult tryWideLastLayers();
  LogicalResult meetBudget();

  /// Runs `body` under a name that timers and progress bars show.
  LogicalResult step(StringRef name, function_ref<LogicalResult()> body);
  size_t countSamples() const { return evidence->getSamples().size(); }
  bool hasGroups() const {
    return llvm::any_of(tuners, std::mem_fn(&LayerTuner::wantsGroups));
  }
  double getBudget() const { return toErrorRatio(options.minSQNR); }
  bool isMet() const { return best.verdict.error <= getBudget(); }

  func::FuncOp function;
  RangePolicy &policy;
  const QuantizeOptions &options;
  /// Ahead of all that holds code which calls into it.
  KernelCache cache;
  std::vector<LayerTuner> tuners;
  std::unique_ptr<Probe> probe;
  std::optional<Evidence> evidence;
  /// The multiply-adds of one sample.
  double products = 0;
  /// The samples that may shape the repairs.
  llvm::BitVector trusted;
  bool hasWildValues = false;
  Judge judge;
  Candidate best;
  EncodingAttr tableEncoding;
  /// Several ideas can come to the same plan.
  DenseMap<Attribute, Verdict> verdicts;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_REPAIRER_H
