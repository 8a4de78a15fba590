//===- RaiseContraction.cpp - From linalg contractions to layer ops -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/RaiseContraction.h"
#include "QuantOpt/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_RAISECONTRACTIONSPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// The way from an operand to the layer's view of it: transpose, merge axes,
/// and add dimensions of size 1.
struct LayoutChange {
  explicit LayoutChange(const Contraction::Operand &operand);

  SmallVector<int64_t> permutation;
  SmallVector<ReassociationIndices> merges, units;
  SmallVector<int64_t> transposedShape, layerShape;
};

} // namespace

LayoutChange::LayoutChange(const Contraction::Operand &operand)
    : layerShape(operand.getLayerShape()) {
  ReassociationIndices pending;
  for (int64_t dim = 0; dim < std::ssize(operand.dims); ++dim) {
    pending.push_back(dim);
    if (operand.dims[dim].empty())
      continue;
    units.push_back(std::exchange(pending, {}));
    merges.emplace_back();
    for (int64_t axis : operand.dims[dim]) {
      merges.back().push_back(std::ssize(permutation));
      permutation.push_back(axis);
    }
  }
  llvm::append_range(units.back(), pending);
  transposedShape = applyPermutation(operand.getType().getShape(), permutation);
}

static Value collapse(TensorBuilder &b, Value value,
                      ArrayRef<ReassociationIndices> groups) {
  if (std::ssize(groups) == cast<ShapedType>(value.getType()).getRank())
    return value;
  return b.create<tensor::CollapseShapeOp>(value, groups);
}

static Value expand(TensorBuilder &b, Value value, ArrayRef<int64_t> shape,
                    ArrayRef<ReassociationIndices> groups) {
  if (groups.size() == shape.size())
    return value;
  return b.create<tensor::ExpandShapeOp>(
      cast<ShapedType>(value.getType()).clone(shape), value, groups);
}

Value quantopt::toLayerLayout(OpBuilder &builder, Value value,
                              const Contraction::Operand &operand) {
  TensorBuilder b(builder, value.getLoc());
  LayoutChange change(operand);
  value = collapse(b, b.transpose(value, change.permutation), change.merges);
  if (!operand.getChannelAxes().empty())
    change.layerShape.back() =
        cast<ShapedType>(value.getType()).getShape().back();
  return expand(b, value, change.layerShape, change.units);
}

Value quantopt::fromLayerLayout(OpBuilder &builder, Value value,
                                const Contraction::Operand &operand) {
  TensorBuilder b(builder, value.getLoc());
  LayoutChange change(operand);
  value = expand(b, collapse(b, value, change.units), change.transposedShape,
                 change.merges);
  return b.transpose(value, invertPermutationVector(change.permutation));
}

Value quantopt::flattenBias(OpBuilder &builder, Value bias) {
  TensorBuilder b(builder, bias.getLoc());
  int64_t rank = cast<ShapedType>(bias.getType()).getRank();
  if (rank == 0)
    return expand(b, bias, {1}, {});
  return collapse(b, bias,
                  ReassociationIndices(llvm::to_vector(llvm::seq(rank))));
}

/// Linalg takes the number of windows from the result, and a layer from its
/// input.
static void checkWindowCounts(OpBuilder &builder,
                              const Contraction &contraction,
                              LayerOpInterface layer) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(layer);
  TensorBuilder b(builder, layer.getLoc());
  for (size_t dim = 1; dim <= contraction.strides.size(); ++dim) {
    if (!layer.getOutput().getType().isDynamicDim(dim))
      continue;
    Value windows = cast<Value>(layer.buildOutputSizes(builder)[dim]);
    Value wanted = b.create<tensor::DimOp>(contraction.init.get(),
                                           contraction.init.dims[dim].front());
    b.create<cf::AssertOp>(
        b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, windows, wanted),
        "the dynamic size of a convolution's result is not its number of "
        "windows");
  }
}

Value quantopt::buildLayer(OpBuilder &builder, const Contraction &contraction,
                           const LayerOperands &operands) {
  Location loc = contraction.op->getLoc();
  TensorBuilder b(builder, loc);
  Value input = toLayerLayout(builder, operands.input, contraction.input);
  Value weights =
      operands.scales.size() > 1
          ? operands.weights
          : toLayerLayout(builder, operands.weights, contraction.weights);
  auto type = RankedTensorType::get(contraction.init.getLayerShape(),
                                    operands.accumulatorType);
  StringRef name = getLayerName(contraction.op);

  Operation *layer = nullptr;
  if (contraction.isConv()) {
    SmallVector<int64_t> noPadding(contraction.strides.size());
    layer = b.create<ConvOp>(
        type, input, weights, operands.bias, ValueRange(), name,
        operands.inputParams, operands.weightParams, ArrayAttr(),
        /*packed=*/false, contraction.strides, contraction.dilations, noPadding,
        noPadding, contraction.groups);
  } else {
    layer = b.create<MatmulOp>(type, input, weights, operands.bias,
                               ValueRange(), name, operands.inputParams,
                               operands.weightParams, ArrayAttr(),
                               /*packed=*/false, operands.scales);
  }
  copyDialectAttrs(contraction.op, layer);
  layer->removeAttr(QuantOptDialect::kNameAttr);
  b.addEmptyEpilogue(cast<LayerOpInterface>(layer), operands.accumulatorType);
  checkWindowCounts(builder, contraction, cast<LayerOpInterface>(layer));
  return layer->getResult(0);
}

/// The parameters of a raw integer operand; null if no code type fits it.
static EncodingAttr getRawParams(const Contraction::Operand &operand) {
  Type type = operand.getType().getElementType();
  if (!type.isSignlessInteger(8) && !type.isSignlessInteger(16))
    return {};
  CodeType codes{type.getIntOrFloatBitWidth(), operand.isSigned};
  if (operand.zeroPoint < codes.min() || operand.zeroPoint > codes.max())
    return {};
  return EncodingAttr::getRaw(type.getContext(), codes, operand.zeroPoint);
}

LogicalResult quantopt::raiseContraction(RewriterBase &rewriter,
                                         const Contraction &contraction) {
  Operation *op = contraction.op;
  if (!isUniformlyZero(contraction.init.get()))
    return rewriter.notifyMatchFailure(op, "not normalized");
  Type sum = contraction.init.getType().getElementType();
  LayerOperands operands{contraction.input.get(),
                         contraction.weights.get(),
                         /*bias=*/{},
                         getRawParams(contraction.input),
                         getRawParams(contraction.weights),
                         sum};
  bool isFloat = sum.isF32() && getElementTypeOrSelf(operands.input) == sum &&
                 getElementTypeOrSelf(operands.weights) == sum;
  bool isInteger = operands.inputParams && operands.weightParams &&
                   (sum.isSignlessInteger(32) || sum.isSignlessInteger(64));
  if (!isFloat && !isInteger)
    return rewriter.notifyMatchFailure(op, "no layer has these types");

  std::optional<BiasAdd> add = matchBiasAdd(contraction);
  Operation *last = add ? add->op : op;
  rewriter.setInsertionPoint(last);
  if (add)
    operands.bias = flattenBias(rewriter, add->bias);
  Value result = buildLayer(rewriter, contraction, operands);
  rewriter.replaceOp(last, fromLayerLayout(rewriter, result, contraction.init));
  if (add)
    rewriter.eraseOp(op);
  return success();
}

namespace {

template <typename SumType>
struct RaiseContraction : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    std::optional<Contraction> contraction = matchContraction(op);
    if (!contraction ||
        !isa<SumType>(contraction->init.getType().getElementType()))
      return rewriter.notifyMatchFailure(op, "no contraction of this type");
    // Packing would take longer than the products of a vector.
    if (std::is_same_v<SumType, FloatType> &&
        contraction->input.dims.size() == 1 &&
        !isKnownAtCompileTime(contraction->weights.get()))
      return rewriter.notifyMatchFailure(op, "uses each weight once");
    return raiseContraction(rewriter, *contraction);
  }
};

/// Lets the float weights of a fake-quantized layer be packed ahead of time.
struct EvaluateCast : OpInterfaceRewritePattern<QuantCastOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(QuantCastOpInterface op,
                                PatternRewriter &rewriter) const override {
    Attribute input;
    matchPattern(op->getOperand(0), m_Constant(&input));
    ElementsAttr result = op.evaluate(input);
    if (!result)
      return rewriter.notifyMatchFailure(op, "the input is no constant");
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, result);
    return success();
  }
};

} // namespace

void quantopt::populateRaiseIntegerPatterns(RewritePatternSet &patterns) {
  patterns.add<RaiseContraction<IntegerType>>(patterns.getContext());
}

static LogicalResult evaluateDecode(DecodeOp op, PatternRewriter &rewriter) {
  ElementsAttr result = op.evaluate();
  if (!result)
    return rewriter.notifyMatchFailure(op, "the operands are no constants");
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, result);
  return success();
}

static void populateRaiseFloatPatterns(RewritePatternSet &patterns) {
  patterns.add<RaiseContraction<FloatType>, EvaluateCast>(
      patterns.getContext());
  patterns.add(evaluateDecode);
}

namespace {

struct RaiseContractionsPass
    : quantopt::impl::RaiseContractionsPassBase<RaiseContractionsPass> {
  void runOnOperation() override {
    if (failed(applyPatterns(getOperation(), {populateRaiseIntegerPatterns,
                                              populateRaiseFloatPatterns})))
      return signalPassFailure();
  }
};

} // namespace
