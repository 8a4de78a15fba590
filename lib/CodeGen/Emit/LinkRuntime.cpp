//===- LinkRuntime.cpp - Adding the runtime to a module -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "EmitPass.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_LINKRUNTIMEPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct LinkRuntimePass
    : EmitPass<quantopt::impl::LinkRuntimePassBase<LinkRuntimePass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &selected) override {
    FailureOr<Target> own = Target::get(target, &getContext());
    if (failed(own))
      return failure();
    if (own->name != selected.name)
      return emitError(
          module.getLoc(),
          "run --quantopt-select-kernels first, for the same target");
    // The option can also name a variant of the target's kernels.
    module->setAttr(QuantOptDialect::kTargetAttr,
                    TargetAttr::get(&getContext(), target));

    for (func::FuncOp function : getEntryPoints(module))
      (void)function.insertArgument(function.getNumArguments(),
                                    LLVM::LLVMPointerType::get(&getContext()),
                                    {}, function.getLoc());
    if (selected.isGPU()) {
      linkGPURuntime(module, getSymbolPrefix(name));
      return success();
    }
    linkCPURuntime(module, getSymbolPrefix(name));
    if (!batches ||
        llvm::none_of(module.getOps<ml_program::GlobalOp>(), isCache))
      module.lookupSymbol(kRunBatchSymbol)->erase();
    return success();
  }
};

} // namespace
