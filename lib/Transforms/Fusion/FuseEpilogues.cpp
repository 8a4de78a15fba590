//===- FuseEpilogues.cpp - Fusing a layer's neighbours into it ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FUSEEPILOGUESPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Builds the scalar form of a tensor cast.
static Value cloneAsScalar(OpBuilder &builder, Operation *cast, Value input) {
  Operation *scalar = builder.clone(*cast);
  scalar->setOperand(0, input);
  scalar->getResult(0).setType(getElementTypeOrSelf(cast->getResult(0)));
  return scalar->getResult(0);
}

/// Whether `op` needs no more of `tensor` than the element that it computes,
/// and could find its other inputs as extras.
static bool canJoinEpilogue(linalg::GenericOp op, Value tensor) {
  if (!isElementwise(op) || op.getOutputs()[0] == tensor ||
      op.getShape(op.getDpsInitOperand(0)) !=
          cast<ShapedType>(tensor.getType()).getShape())
    return false;
  // Kernels cannot address elements of odd widths.
  if (llvm::any_of(op->getOperandTypes(), [](Type type) {
        return getElementSize(getElementTypeOrSelf(type)) == 0;
      }))
    return false;
  return llvm::all_of(op.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = getMapFromResult(op, input);
    if (input->get() == tensor)
      return map.isIdentity();
    for (auto [expr, size] : llvm::zip(map.getResults(), op.getShape(input)))
      if (isa<AffineConstantExpr>(expr) && size != 1)
        return false;
    return map.isProjectedPermutation(/*allowZeroInResults=*/true);
  });
}

/// Appends the body of `op` to the epilogue, whose value so far is `element`.
static Value appendBody(OpBuilder &builder, LayerOpInterface layer,
                        linalg::GenericOp op, Value element) {
  SmallVector<Value> arguments;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value value = input->get();
    if (value == layer.getOutput())
      value = element;
    else if (isa<TensorType>(value.getType()))
      value = layer.addExtra(value, getMapFromResult(op, input));
    arguments.push_back(value);
  }
  return TensorBuilder(builder, op.getLoc())
      .inlineBody(*op.getBody(), arguments);
}

namespace {

struct FuseUser : OpInterfaceRewritePattern<LayerOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(LayerOpInterface layer,
                                PatternRewriter &rewriter) const override {
    if (layer->use_empty() || !llvm::all_equal(layer->getUsers()))
      return rewriter.notifyMatchFailure(layer, "needs exactly one user");
    Operation *user = *layer->user_begin();
    auto generic = dyn_cast<linalg::GenericOp>(user);
    if (user->getBlock() != layer->getBlock() ||
        !(generic ? canJoinEpilogue(generic, layer.getOutput())
                  : isa<QuantCastOpInterface>(user)))
      return rewriter.notifyMatchFailure(layer, "the user is not elementwise");
    if (containsOp<ToStepsOp>(layer) && containsOp<ToStepsOp>(user))
      return rewriter.notifyMatchFailure(layer, "settles other scales");

    // The user's other operands may be defined after the layer.
    rewriter.moveOpBefore(layer, user);
    rewriter.modifyOpInPlace(layer, [&] {
      Operation *yield = layer.getEpilogue().front().getTerminator();
      rewriter.setInsertionPoint(yield);
      Value element = yield->getOperand(0);
      yield->setOperand(0, generic
                               ? appendBody(rewriter, layer, generic, element)
                               : cloneAsScalar(rewriter, user, element));
      layer->getResult(0).setType(user->getResult(0).getType());
    });
    rewriter.replaceOp(user, layer);
    return success();
  }
};

/// Reads a skip connection as codes, and dequantizes it in the epilogue.
struct FuseDequantizedExtra : OpInterfaceRewritePattern<LayerOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(LayerOpInterface layer,
                                PatternRewriter &rewriter) const override {
    for (auto [index, extra] : llvm::enumerate(layer.getExtras())) {
      auto cast = extra.getDefiningOp<DequantizeOp>();
      if (!cast || !cast.getParams().isPerTensor())
        continue;
      rewriter.startOpModification(layer);
      layer.getExtrasMutable()[index].set(cast.getInput());
      BlockArgument code = layer.getEpilogue().getArgument(index + 1);
      code.setType(cast.getParams().getStorageType());
      rewriter.setInsertionPointToStart(code.getOwner());
      Value value = cloneAsScalar(rewriter, cast, code);
      rewriter.replaceAllUsesExcept(code, value, value.getDefiningOp());
      rewriter.finalizeOpModification(layer);
      return success();
    }
    return rewriter.notifyMatchFailure(layer, "no extra is dequantized");
  }
};

} // namespace

static bool padsWithZeroPoint(tensor::PadOp pad, EncodingAttr params) {
  Value fill = pad.getConstantPaddingValue();
  if (!fill || !params)
    return fill && isUniformlyZero(fill);
  return getUniform(fill) ==
         IntegerAttr::get(params.getStorageType(), params.getGrid().zeroPoint);
}

static LogicalResult fusePadding(ConvOp op, PatternRewriter &rewriter) {
  // A model's input is padded in its own layout, ahead of the transpose.
  Value input = op.getInput();
  auto order = llvm::to_vector(llvm::seq(op.getInput().getType().getRank()));
  if (auto transpose = input.getDefiningOp<linalg::TransposeOp>()) {
    input = transpose.getInput();
    order.assign(transpose.getPermutation());
  }
  auto pad = input.getDefiningOp<tensor::PadOp>();
  if (!pad || !pad.getLow().empty() || !pad.getHigh().empty() ||
      !padsWithZeroPoint(pad, op.getInputParamsAttr()) ||
      pad.getType() != tensor::PadOp::inferResultType(pad.getSourceType(),
                                                      pad.getStaticLow(),
                                                      pad.getStaticHigh()))
    return rewriter.notifyMatchFailure(op, "no static pad with the zero point");

  SmallVector<int64_t> low = applyPermutation(pad.getStaticLow(), order);
  SmallVector<int64_t> high = applyPermutation(pad.getStaticHigh(), order);
  for (ArrayRef<int64_t> side : {ArrayRef(low), ArrayRef(high)})
    if (side.front() != 0 || side.back() != 0 || *llvm::min_element(side) < 0)
      return rewriter.notifyMatchFailure(op, "pads more than the image");
  auto accumulate = [](ArrayRef<int64_t> spatial, ArrayRef<int64_t> all) {
    SmallVector<int64_t> sum(spatial);
    for (size_t dim = 0; dim < sum.size(); ++dim)
      sum[dim] += all[dim + 1];
    return sum;
  };
  input =
      TensorBuilder(rewriter, op.getLoc()).transpose(pad.getSource(), order);
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputMutable().set(input);
    op.setPadLow(accumulate(op.getPadLow(), low));
    op.setPadHigh(accumulate(op.getPadHigh(), high));
  });
  return success();
}

static void populateEpilogueFusionPatterns(RewritePatternSet &patterns) {
  patterns.add<FuseUser, FuseDequantizedExtra>(patterns.getContext());
}

static void populatePaddingFusionPatterns(RewritePatternSet &patterns) {
  patterns.add(fusePadding);
}

namespace {

struct FuseEpiloguesPass
    : quantopt::impl::FuseEpiloguesPassBase<FuseEpiloguesPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<PopulateFn> sets = {populateEpilogueFusionPatterns};
    if (padding)
      sets.push_back(populatePaddingFusionPatterns);
    if (failed(applyPatterns(getOperation(), sets)))
      return signalPassFailure();
  }
};

} // namespace
