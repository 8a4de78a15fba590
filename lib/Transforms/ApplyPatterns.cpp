//===- ApplyPatterns.cpp - The rewrite driver of every pass ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SIMPLIFYPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Both are far beyond what a model needs. They turn patterns that undo one
/// another into an error, where the driver would go on for ever.
static constexpr int64_t kMaxIterations = 64, kMaxRewritesPerOp = 1024;

/// Upstream works the size of a result out from the op's inputs, and so walks
/// back through the whole model for each `tensor.dim`. The destination has it
/// at hand.
static LogicalResult readSizeOfDestination(tensor::DimOp op,
                                           PatternRewriter &rewriter) {
  auto producer = op.getSource().getDefiningOp<linalg::LinalgOp>();
  if (!producer)
    return rewriter.notifyMatchFailure(op, "not the result of a structured op");
  Value init =
      producer
          .getDpsInitOperand(cast<OpResult>(op.getSource()).getResultNumber())
          ->get();
  rewriter.modifyOpInPlace(op, [&] { op.getSourceMutable().assign(init); });
  return success();
}

LogicalResult quantopt::checkImported(Operation *root) {
  auto hasEncoding = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.getEncoding();
  };
  WalkResult result = root->walk([&](Operation *op) -> WalkResult {
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (isa<quant::QuantizeCastOp>(op) ||
        (constant && isa<SparseElementsAttr>(constant.getValue())) ||
        (llvm::any_of(op->getResultTypes(), hasEncoding) && !isOpaque(op)))
      return emitError(op->getLoc(), "run --quantopt-import first");
    return success();
  });
  return failure(result.wasInterrupted());
}

LogicalResult quantopt::applyPatterns(Operation *op,
                                      ArrayRef<PopulateFn> sets) {
  // Upstream would fold a `qcast` and its `dcast` away, and lose the rounding.
  if (failed(checkImported(op)))
    return failure();
  int64_t numOps = 0;
  op->walk([&](Operation *) { ++numOps; });

  MLIRContext *context = op->getContext();
  RewritePatternSet patterns(context);
  for (PopulateFn populate : sets)
    populate(patterns);
  populateConstantLayoutPatterns(patterns);
  patterns.add(readSizeOfDestination, /*benefit=*/2);
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  tensor::populateFoldTensorEmptyPatterns(patterns);
  for (Dialect *dialect : context->getLoadedDialects())
    dialect->getCanonicalizationPatterns(patterns);
  for (RegisteredOperationName name : context->getRegisteredOperations())
    name.getCanonicalizationPatterns(patterns, context);
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal()
      .setMaxIterations(kMaxIterations)
      .setMaxNumRewrites(kMaxRewritesPerOp * numOps);
  if (failed(applyPatternsGreedily(op, std::move(patterns), config)))
    return emitError(op->getLoc(), "the rewrites did not converge, which is a "
                                   "fault in QuantOpt");
  return success();
}

void quantopt::mergeDuplicates(Operation *op) {
  IRRewriter rewriter(op->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
}

namespace {

struct SimplifyPass : quantopt::impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    if (failed(applyPatterns(getOperation(), {})))
      return signalPassFailure();
  }
};

} // namespace
