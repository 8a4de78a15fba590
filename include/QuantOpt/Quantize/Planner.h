//===- Planner.h - Planning by measuring ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_PLANNER_H
#define QUANTOPT_QUANTIZE_PLANNER_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Quantize/Options.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

class Repairer;

/// Plans a module that has samples. It works on a copy, and keeps all that it
/// has found out, so it can go on to a higher budget. It can also hand out the
/// study of its blocks as jobs.
class Planner {
public:
  /// Whether `module` has samples, and something to measure on them.
  static bool canMeasure(ModuleOp module);
  static std::unique_ptr<Planner> create(ModuleOp module,
                                         const QuantizeOptions &options);
  ~Planner();

  /// One block of the model, and the samples as they reach that block.
  struct Job {
    OwningOpRef<ModuleOp> block;
    std::string state;
  };
  /// The job has no block if none is left. Each job's result has to be added
  /// before `plan`, in any order.
  FailureOr<Job> cutJob();
  /// Can run in any process, with the options of the planner.
  static FailureOr<std::string> runJob(ModuleOp block, StringRef state,
                                       const QuantizeOptions &options);
  LogicalResult addJobResult(StringRef result);

  /// Has the next `plan` pay any price to reach `sqnr`, beyond its budget.
  void aimAt(double sqnr);
  /// `module` is the planner's, or a clone of it. It gets the histograms and
  /// the types of caches that the plan was measured with.
  FailureOr<PlanAttr> plan(ModuleOp module);

private:
  Planner() = default;

  OwningOpRef<ModuleOp> copy;
  func::FuncOp function;
  std::unique_ptr<Repairer> repairer;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_PLANNER_H
