//===- MarkCaches.cpp - The type that caches get once quantized -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_MARKCACHESPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct MarkCachesPass : quantopt::impl::MarkCachesPassBase<MarkCachesPass> {
  using Base::Base;

  /// The attribute's verifier rejects a type that is unknown.
  void runOnOperation() override {
    for (auto global : getOperation().getOps<ml_program::GlobalOp>())
      if (isCache(global))
        global->setAttr(QuantOptDialect::kCacheTypeAttr,
                        StringAttr::get(&getContext(), type));
  }
};

} // namespace
