//===- MakeRunnable.cpp - Leaving out foreign ops -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/ForeignParts.h"
#include "QuantOpt/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_MAKERUNNABLEPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static WalkResult callReference(Operation *op) {
  FlatSymbolRefAttr name = getReference(op);
  if (!name)
    return WalkResult::advance();
  auto function =
      op->getParentOfType<ModuleOp>().lookupSymbol<func::FuncOp>(name);
  if (!function || function.isExternal() || function->isAncestor(op))
    return emitError(op->getLoc(), "expected the reference ")
           << name << " to be another function, with a body";
  SmallVector<Value> operands = getReferenceOperands(op);
  IRRewriter rewriter(op);
  FunctionType type = rewriter.getFunctionType(ValueRange(operands).getTypes(),
                                               op->getResultTypes());
  if (function.getFunctionType() != type)
    return emitError(op->getLoc(), "expected the reference ")
           << name << " to have type " << type << ", but got "
           << function.getFunctionType();
  rewriter.replaceOpWithNewOp<func::CallOp>(op, function, operands);
  return WalkResult::skip();
}

LogicalResult quantopt::callReferences(Operation *root) {
  return failure(
      root->walk<WalkOrder::PreOrder>(callReference).wasInterrupted());
}

void quantopt::keepOnly(ModuleOp module, ArrayRef<func::FuncOp> functions) {
  SetVector<Operation *> used =
      findUsedSymbols(module, llvm::to_vector_of<Operation *>(functions));
  for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
    if (used.contains(&op))
      continue;
    op.dropAllUses();
    op.erase();
  }
}

namespace {

struct MakeRunnablePass
    : quantopt::impl::MakeRunnablePassBase<MakeRunnablePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    keepOnly(module, getEntryPoints(module));
    if (failed(callReferences(module)))
      return signalPassFailure();
    keepOnly(module, getEntryPoints(module));
    for (auto function : module.getOps<func::FuncOp>()) {
      if (Operation *op = findOpaque(function)) {
        emitError(op->getLoc(), "cannot lower '")
            << getForeignName(op) << "' to native code; give it a '"
            << QuantOptDialect::kReferenceAttr << "' that computes the same";
        return signalPassFailure();
      }
    }
  }
};

} // namespace
