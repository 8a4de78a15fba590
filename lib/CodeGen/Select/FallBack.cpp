//===- FallBack.cpp - Layers that a target has no kernel for --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Conversion/Definitions.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FALLBACKFROMFP8PASS
#define GEN_PASS_DEF_FALLBACKTOLOOPSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

bool quantopt::hasBlockKernel(Operation *op, const Target &target) {
  auto cast = dyn_cast<BlockCastOpInterface>(op);
  if (target.isReference() || !cast)
    return isa<RotateOp>(op) && !target.isReference();
  EncodingAttr params = cast.getParams();
  return params.getBlockFormat().usesReciprocal() &&
         (params.isInteger() || params.getBits() == 8);
}

namespace {

struct FallBackFromFP8Pass
    : quantopt::impl::FallBackFromFP8PassBase<FallBackFromFP8Pass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](LayerOpInterface layer) {
      bool stays =
          layer.getPacked() ? hasKernel(layer, *resolved) : resolved->hasFP8();
      if (layer.isFP8() && !stays)
        decodeOperands(rewriter, cast<MatmulOp>(*layer));
    });
  }
};

struct FallBackToLoopsPass
    : quantopt::impl::FallBackToLoopsPassBase<FallBackToLoopsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](PackOp op) { expandPack(rewriter, op); });
    getOperation().walk([&](Operation *op) {
      if (!hasBlockKernel(op, *resolved))
        expandBlockOp(rewriter, op);
    });
    auto expand = [&](LayerOpInterface layer) -> WalkResult {
      return hasKernel(layer, *resolved) ? success()
                                         : expandLayer(rewriter, layer);
    };
    if (getOperation().walk(expand).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
