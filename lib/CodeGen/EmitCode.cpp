//===- EmitCode.cpp - From selected kernels to loops and calls ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime.h"
#include "Steps.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "mlir/Dialect/Func/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EMITCODEPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Plain loops serve `reference`, and whatever the vector loops decline.
static LogicalResult emitLoops(func::FuncOp function, const Target &target) {
  WalkResult result = function.walk([&](linalg::LinalgOp op) -> WalkResult {
    if (!target.isReference() && succeeded(emitVectorLoops(op, target)))
      return success();
    IRRewriter rewriter(op);
    if (failed(linalg::linalgOpToLoops(rewriter, op)))
      return emitError(op.getLoc(), "cannot lower '")
             << op->getName() << "' to loops";
    rewriter.eraseOp(op);
    return success();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult checkSelected(ModuleOp module, const Target &target) {
  WalkResult result = module.walk([&](LayerOpInterface layer) -> WalkResult {
    LayerGeometry geometry = layer.getGeometry();
    bool pads = llvm::any_of(
        llvm::concat<const int64_t>(geometry.padLow, geometry.padHigh),
        [](int64_t amount) { return amount > 0; });
    if (layer.getPacked() && !pads && !target.isReference())
      return success();
    return emitError(layer.getLoc(), "run --quantopt-select-kernels first");
  });
  return failure(result.wasInterrupted());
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
    Runtime::link(module, getSymbolPrefix(name));
    Runtime runtime(module);
    module.walk(
        [&](LayerOpInterface layer) { emitLayerKernel(layer, target); });
    if (failed(bufferize(module, runtime)))
      return failure();

    for (func::FuncOp function : entryPoints) {
      applyCallingConvention(function, target, runtime);
      assignScratch(function, runtime);
      if (failed(emitLoops(function, target)))
        return failure();
      function.walk([&](scf::ParallelOp op) {
        if (op->hasAttr(kTasksAttr))
          runtime.outline(op, target);
      });
    }

    OpPassManager cleanUp(ModuleOp::getOperationName());
    cleanUp.addPass(createCanonicalizerPass());
    cleanUp.addPass(createCSEPass());
    cleanUp.addPass(func::createDuplicateFunctionEliminationPass());
    return runPipeline(cleanUp, module);
  }
};

} // namespace
