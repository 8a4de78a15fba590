//===- Repairer.h - Searches for the best recipes for a model -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_REPAIR_REPAIRER_H
#define QUANTOPT_LIB_REPAIR_REPAIRER_H

#include "Evidence.h"
#include "Judge.h"
#include "Promoter.h"

#include "QuantOpt/Repair/Passes.h"

namespace mlir::quantopt {

/// Quantizes a function that has histograms and samples. Each idea for it is
/// compiled and run, and stays only if the results get closer to float's.
class Repairer {
public:
  /// Keeps references to the `policy` and the `options`.
  Repairer(func::FuncOp function, RangePolicy &policy,
           const RepairPassOptions &options)
      : function(function), policy(policy), options(options) {}

  /// Quantizes the function's module.
  FailureOr<Verdict> run();

  size_t countSamples() const { return evidence->getSamples().size(); }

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

  FailureOr<std::vector<Recipe>> write(const Candidate &candidate);
  LogicalResult apply(func::FuncOp target, Candidate &candidate,
                      ArrayRef<Recipe> recipes);
  LogicalResult measure(Candidate &candidate);
  /// These rank candidates, on the samples and on new data. Less is better.
  double getError(const Candidate &candidate) const;
  double getScore(const Candidate &candidate) const;
  /// Makes `candidate` the best, if it has `gain` times less error.
  LogicalResult consider(Candidate candidate, double gain = 1);

  LogicalResult tryRepairs();
  LogicalResult tryIntegerAttention(ArrayRef<Level> levels);
  LogicalResult tryRoomForTails(double plainError);
  LogicalResult tryFloatTables(double gain);
  bool promote(const Promoter &promoter, bool isLast);
  LogicalResult meetBudget();
  double getBudget() const { return toErrorRatio(options.minSQNR); }

  func::FuncOp function;
  RangePolicy &policy;
  const RepairPassOptions &options;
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
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_REPAIR_REPAIRER_H
