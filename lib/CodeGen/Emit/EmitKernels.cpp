//===- EmitKernels.cpp - From selected ops to functions that threads run --===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "EmitPass.h"

#include "QuantOpt/Analysis/Model.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EMITKERNELSPASS
#define GEN_PASS_DEF_EMITLOOPSPASS
#define GEN_PASS_DEF_FINISHMODULEPASS
#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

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

namespace {

struct EmitKernelsPass
    : EmitPass<quantopt::impl::EmitKernelsPassBase<EmitKernelsPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &target) override {
    std::unique_ptr<BackEnd> backEnd = createBackEnd(module, target, profile);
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
    return success();
  }
};

struct EmitLoopsPass
    : EmitPass<quantopt::impl::EmitLoopsPassBase<EmitLoopsPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &target) override {
    std::unique_ptr<BackEnd> backEnd = createBackEnd(module, target, profile);
    for (func::FuncOp function : getEntryPoints(module)) {
      if (failed(emitLoops(function, *backEnd)))
        return failure();
      backEnd->outlineKernels(function);
    }
    return success();
  }
};

struct MergeKernelsPass
    : EmitPass<quantopt::impl::MergeKernelsPassBase<MergeKernelsPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &) override {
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
    }
    return success();
  }
};

struct FinishModulePass
    : EmitPass<quantopt::impl::FinishModulePassBase<FinishModulePass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &target) override {
    createBackEnd(module, target)->finish(module);
    return success();
  }
};

} // namespace
