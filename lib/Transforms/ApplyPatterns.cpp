//===- ApplyPatterns.cpp - The rewrite driver of every pass ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::applyPatterns(Operation *op, ArrayRef<PopulateFn> sets) {
  MLIRContext *context = op->getContext();
  RewritePatternSet patterns(context);
  for (PopulateFn populate : sets)
    populate(patterns);
  populateConstantLayoutPatterns(patterns);
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  tensor::populateFoldTensorEmptyPatterns(patterns);
  for (Dialect *dialect : context->getLoadedDialects())
    dialect->getCanonicalizationPatterns(patterns);
  for (RegisteredOperationName name : context->getRegisteredOperations())
    name.getCanonicalizationPatterns(patterns, context);
  // The IR is valid wherever the driver stops.
  (void)applyPatternsGreedily(op, std::move(patterns),
                              GreedyRewriteConfig().setUseTopDownTraversal());
}

void quantopt::mergeDuplicates(Operation *op) {
  IRRewriter rewriter(op->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
}
