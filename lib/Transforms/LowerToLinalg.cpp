//===- LowerToLinalg.cpp - Leaves only upstream dialects ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Transforms.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_LOWERTOLINALGPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::lowerAllToLinalg(ModuleOp module) {
  IRRewriter rewriter(module);
  module.walk([&](MatmulOp layer) {
    if (!layer.getScales().empty())
      dequantizeOperands(rewriter, layer);
  });
  applyPatterns(module, populateExpandCastPatterns);
  module.walk([&](PackOp op) { lowerToLinalg(rewriter, op); });
  module.walk([&](LayerOpInterface op) { lowerToLinalg(rewriter, op); });
  module.walk([&](QuantizeBlocksOp op) { lowerToLinalg(rewriter, op); });
  module.walk([&](DequantizeBlocksOp op) { lowerToLinalg(rewriter, op); });
}

/// A tool without the dialect could not parse its attributes. Those on ports
/// that are plain data stay, as they say what the integers mean.
static void dropAttributes(ModuleOp module) {
  module.walk([](Operation *op) {
    for (NamedAttribute attr : llvm::to_vector(op->getDiscardableAttrs()))
      if (isa_and_present<QuantOptDialect>(attr.getNameDialect()))
        op->removeAttr(attr.getName());
  });
  auto name =
      StringAttr::get(module.getContext(), QuantOptDialect::kParamsAttr);
  module.walk([&](FunctionOpInterface function) {
    for (unsigned index : llvm::seq(function.getNumArguments()))
      function.removeArgAttr(index, name);
    for (unsigned index : llvm::seq(function.getNumResults()))
      function.removeResultAttr(index, name);
  });
}

namespace {

struct LowerToLinalgPass
    : quantopt::impl::LowerToLinalgPassBase<LowerToLinalgPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(importModule(module)))
      return signalPassFailure();
    eraseMarks(module);
    lowerAllToLinalg(module);
    applyPatterns(module, {});
    dropAttributes(module);
  }
};

} // namespace
