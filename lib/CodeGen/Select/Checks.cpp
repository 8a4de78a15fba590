//===- Checks.cpp - What the back end can take, first and last ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/CodeGen/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_CHECKLOWERABLEPASS
#define GEN_PASS_DEF_CHECKSELECTEDPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static WalkResult checkLowerable(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return emitError(op->getLoc(), "cannot lower the call to '")
           << call.getCallee()
           << "', which has not been inlined; it may be recursive, or have no "
              "body";

  if (isStateAccess(op) && !isa<func::FuncOp>(op->getParentOp()))
    return emitError(op->getLoc(), "cannot lower '")
           << op->getName()
           << "' inside a loop or a branch; carry the value through it";
  // These have no shape checks, so only the back end itself may form them.
  if (op->getNumSuccessors() == 0 &&
      !isa<AttentionOp, GuessScalesOp, RowsOp, ToStepsOp>(op) &&
      isLowerable(op))
    return WalkResult::advance();
  return emitError(op->getLoc(), "cannot lower '")
         << op->getName() << "' to native code";
}

static WalkResult checkIsKernel(Operation *op, const Target &target) {
  auto layer = dyn_cast<LayerOpInterface>(op);
  bool isKernel =
      layer ? hasKernel(layer, target) &&
                  (target.isGPU() || op->hasAttr(QuantOptDialect::kKernelAttr))
            : hasBlockKernel(op, target) ||
                  !isa_and_present<QuantOptDialect>(op->getDialect()) ||
                  isa<AppendOp, CalibrateOp, YieldOp>(op) ||
                  (isa<AttentionOp, RowsOp>(op) && !target.isReference()) ||
                  (isa<GuessScalesOp, ToStepsOp>(op) && target.vectorBits > 0);
  if (isKernel)
    return WalkResult::advance();
  return emitError(op->getLoc(), "no kernel has been selected for '")
         << op->getName() << "'; run --quantopt-select-kernels";
}

namespace {

struct CheckLowerablePass
    : quantopt::impl::CheckLowerablePassBase<CheckLowerablePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module->hasAttr(QuantOptDialect::kTargetAttr)) {
      emitError(module.getLoc(), "the kernels have been selected already");
      return signalPassFailure();
    }
    if (module.getBody()
            ->walk<WalkOrder::PreOrder>(checkLowerable)
            .wasInterrupted())
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

struct CheckSelectedPass
    : quantopt::impl::CheckSelectedPassBase<CheckSelectedPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    ModuleOp module = getOperation();
    auto check = [&](Operation *op) { return checkIsKernel(op, *resolved); };
    if (module.walk(check).wasInterrupted())
      return signalPassFailure();
    module->setAttr(QuantOptDialect::kTargetAttr,
                    TargetAttr::get(&getContext(), resolved->name));
  }
};

} // namespace
