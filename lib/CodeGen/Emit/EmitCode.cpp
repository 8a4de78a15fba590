//===- EmitCode.cpp - From selected kernels to loops and calls ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "Steps.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EMITCODEPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

template <typename OpTy>
static SmallVector<OpTy> collect(ModuleOp module) {
  SmallVector<OpTy> ops;
  module.walk([&](OpTy op) { ops.push_back(op); });
  return ops;
}

static LogicalResult emitLoops(func::FuncOp function, BackEnd &backEnd) {
  WalkResult result = function.walk([&](linalg::LinalgOp op) -> WalkResult {
    if (succeeded(backEnd.emitLoops(op)))
      return success();
    return emitError(op.getLoc(), "cannot lower '")
           << op->getName() << "' to loops";
  });
  return failure(result.wasInterrupted());
}

/// Repeated blocks check the same sizes, and each check would be a branch.
static void eraseRepeatedAssertions(func::FuncOp function) {
  DenseSet<Value> asserted;
  for (auto op : llvm::make_early_inc_range(function.getOps<cf::AssertOp>()))
    if (!asserted.insert(op.getArg()).second)
      op.erase();
}

static LogicalResult checkSelected(ModuleOp module, const Target &target) {
  if (module->removeAttr(QuantOptDialect::kTargetAttr) ==
      TargetAttr::get(module.getContext(), target.name))
    return success();
  return emitError(module.getLoc(),
                   "run --quantopt-select-kernels first, for the same target");
}

namespace {

struct EmitCodePass : quantopt::impl::EmitCodePassBase<EmitCodePass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved) || failed(checkSelected(getOperation(), *resolved)) ||
        failed(emitCode(getOperation(), *resolved)))
      signalPassFailure();
  }

  LogicalResult emitCode(ModuleOp module, const Target &target) {
    SmallVector<func::FuncOp> entryPoints = getEntryPoints(module);
    std::string prefix = getSymbolPrefix(name);
    bool hasCaches =
        llvm::any_of(module.getOps<ml_program::GlobalOp>(), isCache);
    std::unique_ptr<BackEnd> backEnd =
        target.isGPU() ? createGPUBackEnd(module, target, prefix)
                       : createCPUBackEnd(module, target, prefix, profile,
                                          batches && hasCaches);
    for (func::FuncOp function : entryPoints)
      (void)function.insertArgument(function.getNumArguments(),
                                    LLVM::LLVMPointerType::get(&getContext()),
                                    {}, function.getLoc());
    if (failed(lowerState(module, backEnd->runtime)))
      return failure();
    for (auto op : collect<GuessScalesOp>(module))
      backEnd->emitGuess(op);
    // These come first, as they hold casts and rotations.
    for (auto op : collect<RowsOp>(module))
      backEnd->emitRows(op);
    for (auto op : collect<BlockCastOpInterface>(module))
      backEnd->emitBlockCast(op);
    SmallVector<LayerOpInterface> layers = collect<LayerOpInterface>(module);
    backEnd->prepareLayers(layers);
    for (LayerOpInterface layer : layers)
      backEnd->emitLayer(layer);
    for (auto op : collect<AttentionOp>(module))
      backEnd->emitAttention(op);
    for (auto op : collect<RotateOp>(module))
      backEnd->emitRotation(op);
    backEnd->finishTensorOps();
    if (failed(bufferize(module, backEnd->runtime)))
      return failure();

    for (func::FuncOp function : entryPoints) {
      applyCallingConvention(function, *backEnd);
      assignScratch(function, backEnd->runtime);
      if (failed(emitLoops(function, *backEnd)))
        return failure();
      backEnd->outlineKernels(function);
    }

    // Entry points must all stay, even if they do the same.
    for (func::FuncOp function : getEntryPoints(module))
      function->setAttr(QuantOptDialect::kNameAttr, function.getSymNameAttr());
    OpPassManager cleanUp(ModuleOp::getOperationName());
    cleanUp.addPass(createCanonicalizerPass());
    cleanUp.addPass(createCSEPass());
    cleanUp.addPass(func::createDuplicateFunctionEliminationPass());
    if (failed(runPipeline(cleanUp, module)))
      return failure();
    for (func::FuncOp function : getEntryPoints(module)) {
      function->removeAttr(QuantOptDialect::kNameAttr);
      eraseRepeatedAssertions(function);
      backEnd->finishEntryPoint(function);
    }
    backEnd->finish(module);
    return success();
  }
};

} // namespace
