//===- EmitPass.cpp - What the passes that emit code share ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "EmitPass.h"
#include "Runtime.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kOrder[] = {
    "quantopt-link-runtime",   "quantopt-lower-state",
    "quantopt-place-results",  "quantopt-emit-kernels",
    "quantopt-bufferize",      "quantopt-apply-calling-convention",
    "quantopt-assign-scratch", "quantopt-emit-loops",
    "quantopt-merge-kernels",  "quantopt-finish-module"};

FailureOr<Target> quantopt::takeTurn(ModuleOp module, StringRef pass) {
  auto target = module->getAttrOfType<TargetAttr>(QuantOptDialect::kTargetAttr);
  if (!target)
    return emitError(module.getLoc(), "run --quantopt-select-kernels first");
  auto next = module->getAttrOfType<StringAttr>(QuantOptDialect::kNextPassAttr);
  StringRef expected = next && Runtime::isLinked(module) ? next.getValue()
                                                         : StringRef(kOrder[0]);
  if (pass != expected)
    return emitError(module.getLoc(), "expected --")
           << expected << " to run next, but got --" << pass;

  const StringLiteral *following = std::next(llvm::find(kOrder, pass));
  if (following == std::end(kOrder)) {
    module->removeAttr(QuantOptDialect::kNextPassAttr);
    module->removeAttr(QuantOptDialect::kTargetAttr);
  } else {
    module->setAttr(QuantOptDialect::kNextPassAttr,
                    StringAttr::get(module.getContext(), *following));
  }
  return Target::get(target.getName(), module.getContext());
}
