//===- FuseElementwise.cpp - Fusing generics with one another -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Otherwise a fused producer would be recomputed, or would have to gather its
/// inputs lane by lane.
static bool readsOnceInOrder(linalg::GenericOp op, OpOperand *use) {
  if (!op.getMatchingIndexingMap(use).isPermutation())
    return false;
  if (!isElementwise(op) || op.getNumLoops() == 0)
    return true;
  unsigned last = op.getNumLoops() - 1;
  return getMapFromResult(op, use).getDimPosition(last) == last;
}

/// A kernel with a `to_steps` may run twice. It can neither add to its result,
/// nor settle the scales of a second one.
static bool canRunAgain(linalg::GenericOp op) {
  return isElementwise(op) && !containsOp<ToStepsOp>(op);
}

static void populateElementwiseFusionPatterns(RewritePatternSet &patterns) {
  // The cast of an empty destination has to fold first. Otherwise fusion makes
  // a new dynamic destination, which canonicalizes to such a cast again.
  patterns.getContext()
      ->getLoadedDialect<tensor::TensorDialect>()
      ->getCanonicalizationPatterns(patterns);
  linalg::populateElementwiseOpsFusionPatterns(patterns, [](OpOperand *use) {
    auto producer = use->get().getDefiningOp<linalg::GenericOp>();
    auto consumer = cast<linalg::GenericOp>(use->getOwner());
    return producer && isMemoryEffectFree(producer) &&
           (!containsOp<ToStepsOp>(producer) || canRunAgain(consumer)) &&
           (isBroadcast(producer) ||
            (producer->hasOneUse() && readsOnceInOrder(consumer, use)));
  });
}

/// Takes a reshape from between an elementwise op and the layer or elementwise
/// op that it could fuse with.
static void populateReshapeFusionPatterns(RewritePatternSet &patterns) {
  linalg::populateFoldReshapeOpsByCollapsingPatterns(
      patterns, [](OpOperand *use) {
        auto isElementwiseOp = [](Operation *op) {
          auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
          return generic && isElementwise(generic) &&
                 !generic.hasIndexSemantics();
        };
        Operation *producer = use->get().getDefiningOp();
        if (!producer->hasOneUse())
          return false;
        if (auto expand = dyn_cast<tensor::ExpandShapeOp>(producer)) {
          Operation *source = expand.getSrc().getDefiningOp();
          return isElementwiseOp(use->getOwner()) &&
                 isa_and_present<LayerOpInterface>(source) &&
                 source->hasOneUse();
        }
        Operation *collapse = use->getOwner();
        return isElementwiseOp(producer) && collapse->hasOneUse() &&
               isElementwiseOp(*collapse->user_begin());
      });
}

namespace {

struct FuseElementwisePass
    : quantopt::impl::FuseElementwisePassBase<FuseElementwisePass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<PopulateFn> sets = {populateElementwiseFusionPatterns};
    if (reshapes)
      sets.push_back(populateReshapeFusionPatterns);
    if (failed(applyPatterns(getOperation(), sets)))
      return signalPassFailure();
  }
};

} // namespace
