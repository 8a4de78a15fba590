//===- Steps.h - Showing the long work inside a pass ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_STEPS_H
#define QUANTOPT_EXECUTION_STEPS_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

#include <list>

namespace mlir::quantopt {

/// Some passes compile and run copies of their module. While one of these
/// lives, that work counts as a dynamic pipeline of the pass, and so shows
/// under `--mlir-timing` and `--mlir-print-ir-after-all`.
class StepScope {
public:
  using RunPipelineFn =
      std::function<LogicalResult(OpPassManager &, Operation *)>;

  /// Takes the module of the pass, and its `Pass::runPipeline`.
  StepScope(ModuleOp module, RunPipelineFn runPipeline);
  StepScope(const StepScope &) = delete;
  StepScope &operator=(const StepScope &) = delete;
  ~StepScope();

  /// Runs the passes that `build` adds on `copy`, which is in no other module.
  /// Inside a pass, that one's manager decides whether each result is verified.
  static LogicalResult runPasses(ModuleOp copy,
                                 function_ref<void(OpPassManager &)> build,
                                 bool verifies = true);

  /// Runs `body` as a pass called `name`, under which its progress is reported.
  static LogicalResult runStep(MLIRContext *context, StringRef name,
                               function_ref<LogicalResult()> body);

private:
  /// The innermost scope on this thread, if it is for `context`.
  static StepScope *getCurrent(MLIRContext *context);

  ModuleOp module;
  RunPipelineFn runPipeline;
  StepScope *outer;
  /// Timers know a pass by its address, so none may be freed and used again.
  std::list<OpPassManager> pipelines;
};

/// Hears that `done` of the `total` parts of a step are done; the total may be
/// 0 if it is not known. It returns whether the work should go on.
using ProgressHandler =
    std::function<bool(StringRef step, size_t done, size_t total)>;

/// Sets the handler for this thread, and returns the one that it had.
ProgressHandler setProgressHandler(ProgressHandler handler);

/// Tells the handler, and returns its answer.
bool notifyProgress(size_t done, size_t total);
/// The same, but reports an error if the work should stop.
LogicalResult reportProgress(MLIRContext *context, size_t done = 0,
                             size_t total = 0);

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_STEPS_H
