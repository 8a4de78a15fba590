//===- FixBatch.cpp - Gives a dynamic batch a size ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "ToInteger/Ports.h"
#include "mlir/IR/Verifier.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FIXBATCHPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Carries static sizes through QuantOpt's ops. Upstream's canonicalizations do
/// that for the others.
struct RefineShapes
    : OpInterfaceRewritePattern<ReifyRankedShapedTypeOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(ReifyRankedShapedTypeOpInterface op,
                                PatternRewriter &rewriter) const override {
    auto isStatic = [](Value operand) {
      auto refined = operand.getDefiningOp<tensor::CastOp>();
      auto type = dyn_cast<ShapedType>(
          (refined ? refined.getSource() : operand).getType());
      return !type || type.hasStaticShape();
    };
    auto isDynamic = [](Type type) {
      return isa<ShapedType>(type) && !cast<ShapedType>(type).hasStaticShape();
    };
    if (!isa<QuantOptDialect>(op->getDialect()) ||
        !(tensor::hasFoldableTensorCastOperand(op) ||
          llvm::any_of(op->getResultTypes(), isDynamic)) ||
        !llvm::all_of(op->getOperands(), isStatic))
      return rewriter.notifyMatchFailure(op, "no size has become static");
    auto clone = cast<ReifyRankedShapedTypeOpInterface>(rewriter.clone(*op));
    (void)tensor::foldTensorCast(clone);
    ReifiedRankedShapedTypeDims shapes;
    (void)clone.reifyResultShapes(rewriter, shapes);
    for (auto [result, sizes] : llvm::zip(clone->getResults(), shapes)) {
      (void)foldDynamicIndexList(sizes);
      result.setType(cast<ShapedType>(result.getType())
                         .clone(decomposeMixedValues(sizes).first));
    }
    TensorBuilder(rewriter, op.getLoc())
        .replace(rewriter, op, clone->getResults());
    return success();
  }
};

} // namespace

static void updateType(func::FuncOp function, TypeRange results) {
  function.setType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(), results));
}

static LogicalResult fixArguments(func::FuncOp function, int64_t size) {
  OpBuilder builder(function.getBody());
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type || type.hasStaticShape())
      continue;
    if (ShapedType::isDynamicShape(type.getShape().drop_front()))
      return emitError(function.getLoc(), "expected only the first size of '")
             << getArgumentName(function, argument.getArgNumber())
             << "' to be dynamic, but got " << type
             << "; import the model with static sizes";
    SmallVector<int64_t> shape(type.getShape());
    shape[0] = size;
    argument.setType(type.clone(shape));
    auto loose =
        tensor::CastOp::create(builder, function.getLoc(), type, argument);
    argument.replaceAllUsesExcept(loose, loose);
  }
  updateType(function, function.getResultTypes());
  return success();
}

/// A body may have a static size where its argument had a dynamic one.
static LogicalResult checkBatchFits(ModuleOp module, int64_t size) {
  Location loc = module.getLoc();
  std::string mismatch;
  {
    ScopedDiagnosticHandler keep(module.getContext(), [&](Diagnostic &each) {
      loc = each.getLocation();
      mismatch = each.str();
    });
    if (succeeded(verify(module)))
      return success();
  }
  return emitError(loc, "a batch of ") << size << " does not fit: " << mismatch;
}

static LogicalResult fixBatch(ModuleOp module, int64_t size) {
  if (size < 1)
    return emitError(module.getLoc(), "expected a positive batch, but got ")
           << size;
  SmallVector<func::FuncOp> functions = getSimpleEntryPoints(module);
  for (func::FuncOp function : functions)
    if (failed(fixArguments(function, size)))
      return failure();
  auto populate = [](RewritePatternSet &patterns) {
    patterns.add<RefineShapes>(patterns.getContext());
  };
  if (failed(applyPatterns(module, {populate})))
    return failure();
  for (func::FuncOp function : functions) {
    Operation *terminator = function.front().getTerminator();
    (void)tensor::foldTensorCast(terminator);
    updateType(function, terminator->getOperandTypes());
  }
  if (failed(applyPatterns(module, {})))
    return failure();
  return checkBatchFits(module, size);
}

namespace {

struct FixBatchPass : quantopt::impl::FixBatchPassBase<FixBatchPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(fixBatch(getOperation(), size)))
      signalPassFailure();
  }
};

} // namespace
