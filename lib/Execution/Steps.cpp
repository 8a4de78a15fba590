//===- Steps.cpp - Showing the long work inside a pass --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Steps.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::quantopt;

static thread_local StepScope *currentScope;
static thread_local StringRef currentStep = "Working";
static thread_local ProgressHandler currentHandler;

ProgressHandler quantopt::setProgressHandler(ProgressHandler handler) {
  return std::exchange(currentHandler, std::move(handler));
}

bool quantopt::notifyProgress(size_t done, size_t total) {
  return !currentHandler || currentHandler(currentStep, done, total);
}

LogicalResult quantopt::reportProgress(MLIRContext *context, size_t done,
                                       size_t total) {
  if (notifyProgress(done, total))
    return success();
  return emitError(UnknownLoc::get(context), "interrupted");
}

StepScope::StepScope(ModuleOp module, RunPipelineFn runPipeline)
    : module(module), runPipeline(std::move(runPipeline)),
      outer(std::exchange(currentScope, this)) {}

StepScope::~StepScope() { currentScope = outer; }

StepScope *StepScope::getCurrent(MLIRContext *context) {
  return currentScope && currentScope->module.getContext() == context
             ? currentScope
             : nullptr;
}

LogicalResult StepScope::runPasses(ModuleOp copy,
                                   function_ref<void(OpPassManager &)> build,
                                   bool verifies) {
  if (failed(reportProgress(copy.getContext())))
    return failure();
  StepScope *scope = getCurrent(copy.getContext());
  if (!scope) {
    auto pm = PassManager::on<ModuleOp>(copy.getContext());
    pm.enableVerifier(verifies);
    build(pm);
    return pm.run(copy);
  }
  OpPassManager &pm =
      scope->pipelines.emplace_back(ModuleOp::getOperationName());
  build(pm);
  // A pass may run a pipeline only on what is inside its own module.
  scope->module.push_back(copy);
  LogicalResult result = scope->runPipeline(pm, copy);
  copy->remove();
  return result;
}

namespace {

struct Step : PassWrapper<Step, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Step)

  Step(StringRef name, function_ref<LogicalResult()> body)
      : name(name), body(body) {}

  StringRef getName() const override { return name; }

  void runOnOperation() override {
    StepScope scope(getOperation(), [this](OpPassManager &pm, Operation *op) {
      return runPipeline(pm, op);
    });
    if (failed(body()))
      signalPassFailure();
  }

  StringRef name;
  function_ref<LogicalResult()> body;
};

} // namespace

LogicalResult StepScope::runStep(MLIRContext *context, StringRef name,
                                 function_ref<LogicalResult()> body) {
  llvm::SaveAndRestore restore(currentStep, name);
  if (failed(reportProgress(context)))
    return failure();
  StepScope *scope = getCurrent(context);
  if (!scope)
    return body();
  OpPassManager &pm =
      scope->pipelines.emplace_back(ModuleOp::getOperationName());
  pm.addPass(std::make_unique<Step>(name, body));
  return scope->runPipeline(pm, scope->module);
}
