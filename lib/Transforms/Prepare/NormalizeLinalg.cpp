//===- NormalizeLinalg.cpp - The forms that passes match ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_NORMALIZELINALGPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool isBroadcastResult(Value value) {
  auto producer = value.getDefiningOp<linalg::GenericOp>();
  return producer && isBroadcast(producer);
}

void quantopt::copyDialectAttrs(Operation *from, Operation *to) {
  for (NamedAttribute attr : from->getDiscardableAttrs())
    if (StringRef name = attr.getName();
        name.contains('.') && !name.starts_with("linalg."))
      to->setAttr(attr.getName(), attr.getValue());
}

namespace {

struct Generalize : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    if (isa<linalg::GenericOp, linalg::FillOp, linalg::TransposeOp>(op) ||
        (matchContraction(op) &&
         llvm::none_of(op.getDpsInputs(), isBroadcastResult)))
      return rewriter.notifyMatchFailure(op, "keeps its name");
    // Upstream's `generalizeNamedOp` declines `linalg.map`.
    auto generic = linalg::GenericOp::create(
        rewriter, op.getLoc(), op->getResultTypes(), op.getDpsInputs(),
        op.getDpsInits(), op.getIndexingMapsArray(),
        op.getIteratorTypesArray());
    rewriter.inlineRegionBefore(op->getRegion(0), generic.getRegion(),
                                generic.getRegion().end());
    copyDialectAttrs(op, generic);
    rewriter.replaceOp(op, generic);
    return success();
  }
};

/// `contraction(init)` becomes `contraction(0) + init`, so that a bias has one
/// form.
struct SplitInit : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    std::optional<Contraction> contraction = matchContraction(op);
    if (!contraction || isUniformlyZero(contraction->init.get()))
      return rewriter.notifyMatchFailure(op, "nothing to split");
    TensorBuilder b(rewriter, op.getLoc());
    Value init = contraction->init.get();
    Value zeros = b.fill(b.getSizes(init), b.zero(getElementTypeOrSelf(init)));
    auto sum = cast<linalg::LinalgOp>(rewriter.clone(*op));
    sum.setDpsInitOperand(0, zeros);
    Value result = sum->getResult(0);
    if (!init.getDefiningOp<tensor::EmptyOp>())
      result = b.addTo(result, {init, b.getIdentity(init)});
    rewriter.replaceOp(op, result);
    return success();
  }
};

} // namespace

static LogicalResult absorbBroadcast(linalg::GenericOp op,
                                     PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    if (!isBroadcastResult(input->get()) ||
        !linalg::areElementwiseOpsFusable(input))
      continue;
    FailureOr<linalg::ElementwiseOpFusionResult> fusion =
        linalg::fuseElementwiseOps(rewriter, input);
    if (failed(fusion))
      continue;
    copyDialectAttrs(op, fusion->fusedOp);
    rewriter.replaceOp(
        op, fusion->fusedOp->getResults().take_back(op.getNumResults()));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no input is a broadcast");
}

/// Reads an input whose elements are all equal as a scalar. One that is
/// broadcast along some loops only stays, since it may be a bias.
static LogicalResult inlineUniformInput(linalg::GenericOp op,
                                        PatternRewriter &rewriter) {
  if (!op.isAllParallelLoops())
    return rewriter.notifyMatchFailure(op, "might be a contraction");
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    BlockArgument element = op.getMatchingBlockArgument(input);
    TypedAttr value = getUniform(input->get());
    if (!value || element.use_empty() || value.getType() != element.getType() ||
        !(map.isPermutation() || map.isConstant()))
      continue;
    rewriter.replaceAllUsesWith(
        element, arith::ConstantOp::create(rewriter, op.getLoc(), value));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no input is uniform");
}

/// Front ends index a dimension of size 1 with 0, which hides that an input
/// lines up with the result.
static LogicalResult indexUnitDims(linalg::GenericOp op,
                                   PatternRewriter &rewriter) {
  if (!isElementwise(op))
    return rewriter.notifyMatchFailure(op, "not elementwise");
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  ArrayRef<int64_t> shape = op.getShape(op.getDpsInitOperand(0));
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap &map = maps[input->getOperandNumber()];
    auto matchesResult = [&](size_t dim) {
      return map.getResult(dim) == maps.back().getResult(dim) ||
             shape[dim] == 1;
    };
    if (op.getShape(input) == shape &&
        llvm::all_of(llvm::seq(shape.size()), matchesResult))
      map = maps.back();
  }
  if (maps == op.getIndexingMapsArray())
    return rewriter.notifyMatchFailure(op, "already normal");
  rewriter.modifyOpInPlace(op, [&] {
    op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  });
  return success();
}

/// An init that is never read would count as a use of its tensor.
static LogicalResult detachInit(linalg::GenericOp op,
                                PatternRewriter &rewriter) {
  if (!isElementwise(op))
    return rewriter.notifyMatchFailure(op, "not elementwise");
  Value init = op.getOutputs()[0];
  // An empty tensor whose dynamic size folds becomes a cast of a static one.
  auto cast = init.getDefiningOp<tensor::CastOp>();
  if ((cast ? cast.getSource() : init).getDefiningOp<tensor::EmptyOp>())
    return rewriter.notifyMatchFailure(op, "nothing to detach");
  TensorBuilder b(rewriter, op.getLoc());
  Value empty = b.empty(b.getSizes(init), getElementTypeOrSelf(init));
  rewriter.modifyOpInPlace(op, [&] { op.setDpsInitOperand(0, empty); });
  return success();
}

static LogicalResult recogniseTranspose(linalg::GenericOp op,
                                        PatternRewriter &rewriter) {
  if (!isBroadcast(op) || !op.getIndexingMapsArray()[0].isPermutation() ||
      op.getNumLoops() < 2)
    return rewriter.notifyMatchFailure(op, "not a transpose");
  AffineMap toResult =
      inversePermutation(getMapFromResult(op, op.getDpsInputOperand(0)));
  auto permutation = llvm::map_to_vector(
      llvm::seq(op.getNumLoops()),
      [&](unsigned dim) -> int64_t { return toResult.getDimPosition(dim); });
  rewriter.replaceOpWithNewOp<linalg::TransposeOp>(
      op, op.getInputs()[0], op.getOutputs()[0], permutation);
  return success();
}

namespace {

/// This serves `linalg.softmax`, and lets an op of any other dialect be
/// quantized.
struct Decompose : OpInterfaceRewritePattern<linalg::AggregatedOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::AggregatedOpInterface op,
                                PatternRewriter &rewriter) const override {
    if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
      return rewriter.notifyMatchFailure(op, "works on buffers");
    FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
    if (succeeded(results))
      rewriter.replaceOp(op, *results);
    return results;
  }
};

} // namespace

static void populateNormalizePatterns(RewritePatternSet &patterns) {
  patterns.add<Decompose, Generalize, SplitInit>(patterns.getContext());
  for (auto *pattern : {absorbBroadcast, inlineUniformInput, indexUnitDims,
                        detachInit, recogniseTranspose})
    patterns.add(pattern);

  populateRecogniseCastPatterns(patterns);
  populateTiledFormPatterns(patterns);
  linalg::populateElementwiseToLinalgConversionPatterns(patterns);
  // A grouped convolution's bias is broadcast, and then split into groups.
  linalg::populateFoldReshapeOpsByExpansionPatterns(
      patterns, [](OpOperand *operand) {
        return isa<tensor::ExpandShapeOp>(operand->getOwner()) &&
               isBroadcastResult(operand->get());
      });
}

namespace {

struct NormalizeLinalgPass
    : quantopt::impl::NormalizeLinalgPassBase<NormalizeLinalgPass> {
  void runOnOperation() override {
    if (failed(applyPatterns(getOperation(), populateNormalizePatterns)))
      return signalPassFailure();
  }
};

} // namespace
