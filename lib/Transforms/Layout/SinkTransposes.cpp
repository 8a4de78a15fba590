//===- SinkTransposes.cpp - Keeping tensors channels-last -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each pattern turns `op(transpose(x))` into `transpose(op(x))`.

#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static linalg::TransposeOp getTranspose(Value value) {
  auto transpose = value.getDefiningOp<linalg::TransposeOp>();
  // Otherwise the op also refines a dynamic size.
  if (transpose && applyPermutation(transpose.getInput().getType().getShape(),
                                    transpose.getPermutation()) ==
                       transpose.getInit().getType().getShape())
    return transpose;
  return {};
}

/// Reorders per-axis `values` from the result of `transpose` to its input.
template <typename Range>
static auto toSourceOrder(linalg::TransposeOp transpose, const Range &values) {
  return applyPermutation(llvm::to_vector(values),
                          invertPermutationVector(transpose.getPermutation()));
}

static void replaceWithTranspose(PatternRewriter &rewriter, Operation *op,
                                 Value source, ArrayRef<int64_t> permutation) {
  TensorBuilder b(rewriter, op->getLoc());
  rewriter.replaceOp(op, b.castTo(b.transpose(source, permutation),
                                  op->getResult(0).getType()));
}

/// For casts and `calibrate`.
template <typename OpTy>
static LogicalResult sinkThroughUnary(OpTy op, PatternRewriter &rewriter) {
  linalg::TransposeOp transpose = getTranspose(op.getInput());
  if (!transpose)
    return rewriter.notifyMatchFailure(op, "the input is no transpose");
  if (auto mark = dyn_cast<CalibrateOp>(*op); mark && mark.getChannelAxes())
    return rewriter.notifyMatchFailure(op, "weights keep their axes");
  ArrayRef<int64_t> permutation = transpose.getPermutation();
  Operation *clone = rewriter.clone(*op);
  clone->setOperand(0, transpose.getInput());
  clone->getResult(0).setType(
      transpose.getInput().getType().clone(getElementTypeOrSelf(op.getType())));
  for (NamedAttribute attr : op->getAttrs()) {
    auto params = dyn_cast<EncodingAttr>(attr.getValue());
    if (!params)
      continue;
    auto axes = llvm::map_to_vector(
        params.getAxes(), [&](int64_t axis) { return permutation[axis]; });
    clone->setAttr(attr.getName(), params.withAxes(axes));
  }
  replaceWithTranspose(rewriter, op, clone->getResult(0), permutation);
  return success();
}

static LogicalResult sinkThroughFit(FitOp op, PatternRewriter &rewriter) {
  linalg::TransposeOp transpose = getTranspose(op.getFloats());
  if (!transpose)
    return rewriter.notifyMatchFailure(op, "the input is no transpose");
  ArrayRef<int64_t> permutation = transpose.getPermutation();
  auto axes = llvm::map_to_vector(
      op.getAxes(), [&](int64_t axis) { return permutation[axis]; });
  TensorBuilder b(rewriter, op.getLoc());
  auto moved = b.create<FitOp>(transpose.getInput(), op.getParams(), axes,
                               op.getLeastFillAttr());
  b.replace(rewriter, op,
            {b.transpose(moved.getCodes(), permutation), moved.getScales()});
  return success();
}

static LogicalResult sinkThroughPad(tensor::PadOp op,
                                    PatternRewriter &rewriter) {
  linalg::TransposeOp transpose = getTranspose(op.getSource());
  Value fill = op.getConstantPaddingValue();
  if (!transpose || !fill || fill.getParentRegion() == &op.getRegion())
    return rewriter.notifyMatchFailure(op, "not a constant pad of a transpose");
  Value padded = tensor::PadOp::create(
      rewriter, op.getLoc(), Type(), transpose.getInput(),
      toSourceOrder(transpose, op.getMixedLowPad()),
      toSourceOrder(transpose, op.getMixedHighPad()), fill);
  replaceWithTranspose(rewriter, op, padded, transpose.getPermutation());
  return success();
}

static LogicalResult sinkThroughConcat(tensor::ConcatOp op,
                                       PatternRewriter &rewriter) {
  linalg::TransposeOp first = getTranspose(op.getInputs().front());
  SmallVector<Value> sources;
  for (Value input : op.getInputs()) {
    linalg::TransposeOp transpose = getTranspose(input);
    if (!transpose || transpose.getPermutation() != first.getPermutation())
      return rewriter.notifyMatchFailure(op, "the layouts differ");
    sources.push_back(transpose.getInput());
  }
  Value joined = tensor::ConcatOp::create(
      rewriter, op.getLoc(), first.getPermutation()[op.getDim()], sources);
  replaceWithTranspose(rewriter, op, joined, first.getPermutation());
  return success();
}

static LogicalResult sinkThroughExpand(tensor::ExpandShapeOp op,
                                       PatternRewriter &rewriter) {
  linalg::TransposeOp transpose = getTranspose(op.getSrc());
  if (!transpose)
    return rewriter.notifyMatchFailure(op, "the input is no transpose");
  // The axes of the result, in the order in which the source holds them.
  SmallVector<int64_t> order;
  SmallVector<ReassociationIndices> groups =
      toSourceOrder(transpose, op.getReassociationIndices());
  for (ReassociationIndices &group : groups) {
    for (int64_t &axis : group) {
      order.push_back(axis);
      axis = std::ssize(order) - 1;
    }
  }
  Value expanded = tensor::ExpandShapeOp::create(
      rewriter, op.getLoc(),
      op.getType().clone(applyPermutation(op.getType().getShape(), order)),
      transpose.getInput(), groups,
      applyPermutation(op.getMixedOutputShape(), order));
  replaceWithTranspose(rewriter, op, expanded, invertPermutationVector(order));
  return success();
}

static LogicalResult sinkThroughCollapse(tensor::CollapseShapeOp op,
                                         PatternRewriter &rewriter) {
  linalg::TransposeOp transpose = getTranspose(op.getSrc());
  if (!transpose)
    return rewriter.notifyMatchFailure(op, "the input is no transpose");
  SmallVector<ReassociationIndices> groups = op.getReassociationIndices();
  for (ReassociationIndices &group : groups) {
    for (int64_t &axis : group)
      axis = transpose.getPermutation()[axis];
    if (!llvm::equal(
            group, llvm::seq<int64_t>(group[0], group[0] + std::ssize(group))))
      return rewriter.notifyMatchFailure(op, "the transpose splits a group");
  }
  auto order = llvm::to_vector(llvm::seq(std::ssize(groups)));
  llvm::sort(order,
             [&](int64_t a, int64_t b) { return groups[a] < groups[b]; });
  Value collapsed = tensor::CollapseShapeOp::create(
      rewriter, op.getLoc(), transpose.getInput(),
      applyPermutation(groups, order));
  replaceWithTranspose(rewriter, op, collapsed, invertPermutationVector(order));
  return success();
}

/// The axes of `result`, in the order in which `input` varies with them; empty
/// if the input does not vary with them all.
static SmallVector<int64_t> getAxisOrder(AffineMap result, AffineMap input) {
  SetVector<int64_t> order;
  for (AffineExpr expr : input.getResults())
    for (unsigned axis : llvm::seq(result.getNumResults()))
      if (expr.isFunctionOfDim(result.getDimPosition(axis)))
        order.insert(axis);
  if (order.size() != result.getNumResults())
    return {};
  return llvm::to_vector(order);
}

/// A generic reads through a transpose by way of its indexing map. If all its
/// full-size inputs are read that way, its result takes on their layout.
static LogicalResult sinkThroughGeneric(linalg::GenericOp op,
                                        PatternRewriter &rewriter) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  SmallVector<Value> inputs = op.getInputs();
  if (llvm::none_of(inputs, getTranspose))
    return rewriter.notifyMatchFailure(op, "no input is a transpose");

  bool reorders =
      op.getNumResults() == 1 && maps.back().isProjectedPermutation();
  SmallVector<int64_t> order;
  for (auto [input, map] : llvm::zip_first(inputs, maps)) {
    linalg::TransposeOp transpose = getTranspose(input);
    if (transpose) {
      input = transpose.getInput();
      map = AffineMap::get(map.getNumDims(), 0,
                           toSourceOrder(transpose, map.getResults()),
                           op.getContext());
    }
    SmallVector<int64_t> inputOrder;
    if (reorders)
      inputOrder = getAxisOrder(maps.back(), map);
    reorders &= transpose || inputOrder.empty() || !llvm::is_sorted(inputOrder);
    if (order.empty())
      order = inputOrder;
  }

  auto clone = cast<linalg::GenericOp>(rewriter.clone(*op));
  clone.getInputsMutable().assign(inputs);
  if (reorders && !order.empty()) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPoint(clone);
    Value init = TensorBuilder(rewriter, op.getLoc())
                     .transpose(op.getOutputs()[0], order);
    clone.setDpsInitOperand(0, init);
    clone.getResult(0).setType(init.getType());
    maps.back() = maps.back().getSubMap(llvm::to_vector_of<unsigned>(order));
  }
  clone.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  if (reorders && !order.empty())
    replaceWithTranspose(rewriter, op, clone.getResult(0),
                         invertPermutationVector(order));
  else
    rewriter.replaceOp(op, clone);
  return success();
}

void quantopt::populateSinkTransposePatterns(RewritePatternSet &patterns) {
  patterns.add(sinkThroughUnary<CalibrateOp>)
      .add(sinkThroughUnary<DequantizeOp>)
      .add(sinkThroughUnary<FakeQuantOp>)
      .add(sinkThroughUnary<QuantizeOp>)
      .add(sinkThroughUnary<RequantizeOp>)
      .add(sinkThroughFit)
      .add(sinkThroughPad)
      .add(sinkThroughConcat)
      .add(sinkThroughExpand)
      .add(sinkThroughCollapse)
      .add(sinkThroughGeneric);
}

namespace {

struct SinkTransposesPass
    : quantopt::impl::SinkTransposesPassBase<SinkTransposesPass> {
  void runOnOperation() override {
    if (failed(applyPatterns(getOperation(), populateSinkTransposePatterns)))
      return signalPassFailure();
  }
};

} // namespace
