//===- TiledForms.cpp - Ops that tiling has left --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/Patterns.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::quantopt;

static LogicalResult lowerPack(linalg::PackOp op, PatternRewriter &rewriter) {
  return linalg::lowerPack(rewriter, op);
}

static LogicalResult lowerUnPack(linalg::UnPackOp op,
                                 PatternRewriter &rewriter) {
  return linalg::lowerUnPack(rewriter, op);
}

static LogicalResult lowerAllocTensor(bufferization::AllocTensorOp op,
                                      PatternRewriter &rewriter) {
  if (op.getCopy())
    rewriter.replaceOp(op, op.getCopy());
  else
    rewriter.replaceOpWithNewOp<tensor::EmptyOp>(op, op.getType(),
                                                 op.getDynamicSizes());
  return success();
}

/// Upstream's `forallToForLoop` takes only loops over buffers.
static LogicalResult lowerForall(scf::ForallOp op, PatternRewriter &rewriter) {
  auto buildBody = [&](OpBuilder &builder, Location, ValueRange indices,
                       ValueRange carried) {
    IRMapping values;
    values.map(op.getInductionVars(), indices);
    values.map(op.getRegionOutArgs(), carried);
    for (Operation &step : op.getBody()->without_terminator())
      builder.clone(step, values);
    for (Operation &step : op.getTerminator().getYieldingOps()) {
      OperationState state(step.getLoc(),
                           tensor::InsertSliceOp::getOperationName());
      for (Value operand : step.getOperands())
        state.addOperands(values.lookupOrDefault(operand));
      Value destination = cast<tensor::ParallelInsertSliceOp>(step).getDest();
      state.addTypes(destination.getType());
      state.addAttributes(step.getAttrDictionary().getValue());
      values.map(destination, builder.create(state)->getResult(0));
    }
    return llvm::map_to_vector(op.getRegionOutArgs(), [&](Value output) {
      return values.lookup(output);
    });
  };
  SmallVector<Value> lower = op.getLowerBound(rewriter),
                     upper = op.getUpperBound(rewriter),
                     steps = op.getStep(rewriter);
  rewriter.replaceOp(op, scf::buildLoopNest(rewriter, op.getLoc(), lower, upper,
                                            steps, op.getOutputs(), buildBody)
                             .results);
  return success();
}

void quantopt::populateTiledFormPatterns(RewritePatternSet &patterns) {
  patterns.add(::lowerPack);
  patterns.add(::lowerUnPack);
  patterns.add(lowerAllocTensor);
  patterns.add(lowerForall);
}
