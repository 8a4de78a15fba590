//===- EmitPass.h - What the passes that emit code share ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_EMITPASS_H
#define QUANTOPT_LIB_CODEGEN_EMIT_EMITPASS_H

#include "QuantOpt/CodeGen/Passes.h"

namespace mlir::quantopt {

/// Checks that it is the turn of `pass`, and hands the turn to the pass that
/// follows. Returns the module's target.
FailureOr<Target> takeTurn(ModuleOp module, StringRef pass);

/// A pass of `--quantopt-emit-code`. Each relies on all the earlier ones, so
/// they run only in their order.
template <typename GeneratedBase>
struct EmitPass : GeneratedBase {
  using GeneratedBase::GeneratedBase;

  virtual LogicalResult run(ModuleOp module, const Target &target) = 0;

  void runOnOperation() final {
    ModuleOp module = this->getOperation();
    FailureOr<Target> target = takeTurn(module, this->getArgument());
    if (failed(target) || failed(run(module, *target)))
      this->signalPassFailure();
  }
};

/// The ops of one kind, for a loop that may erase or move them.
template <typename OpTy>
SmallVector<OpTy> collect(ModuleOp module) {
  SmallVector<OpTy> ops;
  module.walk([&](OpTy op) { ops.push_back(op); });
  return ops;
}

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_EMITPASS_H
