//===- FoldChannelAffine.cpp - Folding batch norm and its kin -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// If f(x) = slope * x + f(0) for each output channel, then
//
//   f(contract(x, w) + bias) = contract(x, slope * w) + f(bias).
//
// Batch norm is the usual f, but any body that is affine will do.

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/RaiseContraction.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDCHANNELAFFINEPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// A contraction with constant weights, and its constant bias if it has one.
struct LinearLayer {
  Contraction contraction;
  Value bias;
};

} // namespace

/// Matches the layer that produces `value` for one user.
/// Weights that are an embedding table too must stay equal to the table, to be
/// stored once.
static bool isLookedUp(Value weights) {
  while (movesData(weights.getDefiningOp()))
    weights = weights.getDefiningOp()->getOperand(0);
  return llvm::any_of(weights.getUsers(), llvm::IsaPred<tensor::ExtractOp>);
}

static std::optional<LinearLayer> matchLinearLayer(Value value) {
  Operation *producer = value.getDefiningOp();
  if (!producer || !value.hasOneUse() ||
      !isa<FloatType>(getElementTypeOrSelf(value)))
    return std::nullopt;
  auto canRescale = [&](const std::optional<Contraction> &contraction) {
    return contraction && isUniformlyZero(contraction->init.get()) &&
           contraction->weights.getType().hasStaticShape() &&
           contraction->weights.getType().getElementType() ==
               getElementTypeOrSelf(value) &&
           isPlainConstant(contraction->weights.get()) &&
           !isLookedUp(contraction->weights.get());
  };
  if (auto contraction = matchContraction(producer); canRescale(contraction))
    return LinearLayer{*contraction, {}};
  for (Value operand : producer->getOperands()) {
    std::optional<Contraction> contraction =
        matchContraction(operand.getDefiningOp());
    if (!canRescale(contraction))
      continue;
    std::optional<BiasAdd> add = matchBiasAdd(*contraction);
    if (add && isPlainConstant(add->bias))
      return LinearLayer{*contraction, add->bias};
  }
  return std::nullopt;
}

/// Whether `op` is affine in `input`, with coefficients that are constants.
static bool isAffineIn(linalg::GenericOp op, OpOperand *input) {
  if (!isElementwise(op) || !op.isDpsInput(input) ||
      !getMapFromResult(op, input).isIdentity() ||
      op.getResult(0).getType() != input->get().getType())
    return false;
  for (Value value : getDependencies(op))
    if (value != input->get() && value != op.getOutputs()[0] &&
        !isPlainConstant(value))
      return false;

  DenseSet<Value> varying = {op.getMatchingBlockArgument(input)};
  auto varies = [&](Value value) { return varying.contains(value); };
  for (Operation &nested : op.getBody()->without_terminator()) {
    int64_t numVarying = llvm::count_if(nested.getOperands(), varies);
    if (numVarying == 0)
      continue;
    if (!isa<arith::AddFOp, arith::SubFOp, arith::NegFOp>(nested) &&
        !(isa<arith::MulFOp>(nested) && numVarying == 1) &&
        !(isa<arith::DivFOp>(nested) && !varies(nested.getOperand(1))))
      return false;
    varying.insert(nested.getResult(0));
  }
  return varies(op.getBody()->getTerminator()->getOperand(0));
}

/// Copies the body of `op`, and returns what it yields together with the slope
/// of that in the argument `x`.
static std::pair<Value, Value> cloneWithSlope(OpBuilder &builder,
                                              linalg::GenericOp op, Value x,
                                              IRMapping &values) {
  TensorBuilder b(builder, op.getLoc());
  IRMapping slopes;
  slopes.map(x, b.constant(x.getType(), 1));
  for (Operation &nested : op.getBody()->without_terminator()) {
    builder.clone(nested, values);
    if (llvm::none_of(nested.getOperands(),
                      [&](Value value) { return slopes.contains(value); }))
      continue;
    // The same op applies to slopes: constant terms vanish, and constant
    // factors stay.
    IRMapping operands;
    for (Value operand : nested.getOperands()) {
      if (slopes.contains(operand))
        operands.map(operand, slopes.lookup(operand));
      else if (isa<arith::MulFOp, arith::DivFOp>(nested))
        operands.map(operand, values.lookupOrDefault(operand));
      else
        operands.map(operand, b.zero(x.getType()));
    }
    slopes.map(nested.getResult(0),
               builder.clone(nested, operands)->getResult(0));
  }
  Value yielded = op.getBody()->getTerminator()->getOperand(0);
  return {values.lookup(yielded), slopes.lookup(yielded)};
}

/// Indexes the other inputs of `op` by output channel. Fails if one varies
/// along any other axis.
static FailureOr<SmallVector<MappedValue>>
getCoefficients(linalg::GenericOp op, OpOperand *input,
                const Contraction &contraction) {
  ArrayRef<int64_t> shape = contraction.init.getType().getShape();
  AffineMap channels = contraction.getChannelMap();
  SmallVector<MappedValue> coefficients;
  for (OpOperand *other : op.getDpsInputOperands()) {
    if (other == input)
      continue;
    AffineMap map = getMapFromResult(op, other);
    for (unsigned dim : llvm::seq(map.getNumDims()))
      if (map.isFunctionOfDim(dim) && !channels.isFunctionOfDim(dim) &&
          shape[dim] != 1)
        return failure();
    coefficients.push_back(
        {other->get(),
         map.compose(inverseAndBroadcastProjectedPermutation(channels))});
  }
  return coefficients;
}

static void foldInto(const LinearLayer &layer, linalg::GenericOp op,
                     OpOperand *input, SmallVector<MappedValue> coefficients,
                     PatternRewriter &rewriter) {
  const Contraction &contraction = layer.contraction;
  TensorBuilder b(rewriter, op.getLoc());
  Value weights = contraction.weights.get();
  Type type = getElementTypeOrSelf(weights);
  AffineMap weightChannels = AffineMap::getMultiDimMapWithTargets(
      contraction.weights.getType().getRank(),
      llvm::to_vector_of<unsigned>(contraction.weights.getChannelAxes()),
      op.getContext());
  SmallVector<OpFoldResult> sizes =
      applyPermutationMap<OpFoldResult>(weightChannels, b.getSizes(weights));
  Value bias = layer.bias ? layer.bias : b.fill(sizes, b.zero(type));

  auto evaluateAtBias = [&](bool wantsSlope) {
    return b.map(bias, coefficients, type, [&](ValueRange args) {
      Value x = op.getMatchingBlockArgument(input);
      IRMapping values;
      size_t next = 1;
      for (Value arg : op.getRegionInputArgs())
        values.map(arg, args[arg == x ? 0 : next++]);
      auto [value, slope] = cloneWithSlope(rewriter, op, x, values);
      return wantsSlope ? slope : value;
    });
  };
  Value slopes = evaluateAtBias(/*wantsSlope=*/true);
  Value newBias = evaluateAtBias(/*wantsSlope=*/false);
  Value newWeights =
      b.map(weights, {{slopes, weightChannels}}, type,
            [&](ValueRange args) { return b.multiply(args[0], args[1]); });

  Operation *sum = rewriter.clone(*contraction.op);
  sum->setOperand(contraction.weights.use->getOperandNumber(), newWeights);
  rewriter.replaceOp(
      op, b.addTo(sum->getResult(0), {newBias, contraction.getChannelMap()}));
}

static LogicalResult foldAffineUser(linalg::GenericOp op,
                                    PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    std::optional<LinearLayer> layer = matchLinearLayer(input->get());
    if (!layer || !isAffineIn(op, input) ||
        (!layer->bias && matchBiasAdd(layer->contraction)))
      continue;
    FailureOr<SmallVector<MappedValue>> coefficients =
        getCoefficients(op, input, layer->contraction);
    if (failed(coefficients))
      continue;
    foldInto(*layer, op, input, *coefficients, rewriter);
    return success();
  }
  return rewriter.notifyMatchFailure(op, "not affine in a layer's channels");
}

/// A grouped convolution merges its groups before the batch norm.
static bool followsMergedGroups(OpOperand *operand) {
  auto merge = operand->get().getDefiningOp<tensor::CollapseShapeOp>();
  auto user = dyn_cast<linalg::GenericOp>(operand->getOwner());
  return merge && user && merge->hasOneUse() &&
         matchLinearLayer(merge.getSrc()) && isAffineIn(user, operand);
}

/// Upstream cannot move the merge past an op that indexes a coefficient with 0.
static LogicalResult flattenCoefficient(linalg::GenericOp op,
                                        PatternRewriter &rewriter) {
  if (llvm::none_of(op.getDpsInputOperands(), followsMergedGroups))
    return rewriter.notifyMatchFailure(op, "follows no grouped convolution");
  for (OpOperand *input : op.getDpsInputOperands()) {
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    AffineMap flat = map.dropZeroResults();
    if (flat == map || flat.getNumResults() != 1 ||
        llvm::count(op.getShape(input), 1) + 1 < map.getNumResults())
      continue;
    Value vector = flattenBias(rewriter, input->get());
    map = flat;
    rewriter.modifyOpInPlace(op, [&] {
      input->set(vector);
      op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
    });
    return success();
  }
  return rewriter.notifyMatchFailure(op, "all coefficients are flat");
}

static void populateFoldChannelAffinePatterns(RewritePatternSet &patterns) {
  patterns.add(foldAffineUser);
  patterns.add(flattenCoefficient);
  linalg::populateFoldReshapeOpsByExpansionPatterns(patterns,
                                                    followsMergedGroups);
}

namespace {

struct FoldChannelAffinePass
    : quantopt::impl::FoldChannelAffinePassBase<FoldChannelAffinePass> {
  void runOnOperation() override {
    if (failed(
            applyPatterns(getOperation(), populateFoldChannelAffinePatterns)))
      return signalPassFailure();
  }
};

} // namespace
