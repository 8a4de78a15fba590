//===- ExpandCasts.cpp - The casts as arith ops ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// The numbers that a cast needs. Each may differ from channel to channel.
enum Coefficient : uint8_t {
  SourceZeroPoint,
  /// The scale, or for `requantize` the multiplier.
  Factor,
  /// The range of target codes, relative to their zero point.
  Lowest,
  Highest,
  TargetZeroPoint,
  NumCoefficients
};

/// Builds the arithmetic of `Grid` for one cast.
class CastExpander {
public:
  CastExpander(OpBuilder &builder, QuantCastOpInterface op);

  /// Materializes the coefficients. Those that vary become constant tensors,
  /// which are indexed like a tensor of type `shaped`.
  SmallVector<MappedValue> buildCoefficients(ShapedType shaped);
  /// Converts one element. `varying` holds its elements of those tensors.
  Value convert(Value element, ValueRange varying);

private:
  Attribute getCoefficient(Coefficient which, int64_t channel);
  Value roundAndClamp(Value steps, Value lowest, Value highest);

  OpBuilder &builder;
  TensorBuilder b;
  QuantCastOpInterface op;
  ParamsAttr source, target;
  /// Holds a code less its zero point.
  Type differenceType;
  /// Null for the coefficients that vary.
  SmallVector<Value> uniform;
};

} // namespace

CastExpander::CastExpander(OpBuilder &builder, QuantCastOpInterface op)
    : builder(builder), b(builder, op.getLoc()), op(op),
      source(op.getSourceParams()), target(op.getTargetParams()) {
  bool fits32 = !source || source.getCodeType().max() <= INT32_MAX;
  differenceType = builder.getIntegerType(fits32 ? 32 : 64);
}

Attribute CastExpander::getCoefficient(Coefficient which, int64_t channel) {
  Grid from = source ? source.getGrid(channel) : Grid();
  Grid to = target ? target.getGrid(channel) : Grid();
  switch (which) {
  case SourceZeroPoint:
    return builder.getIntegerAttr(differenceType, from.zeroPoint);
  case Factor:
    if (source && target)
      return builder.getF32FloatAttr(to.getMultiplier(from));
    return builder.getF32FloatAttr(
        static_cast<float>(source ? from.scale : to.scale));
  case Lowest:
    return builder.getF32FloatAttr(static_cast<float>(to.min - to.zeroPoint));
  case Highest:
    return builder.getF32FloatAttr(static_cast<float>(to.max - to.zeroPoint));
  default:
    return builder.getIntegerAttr(builder.getI32Type(), to.zeroPoint);
  }
}

SmallVector<MappedValue> CastExpander::buildCoefficients(ShapedType shaped) {
  ParamsAttr finest = op.getFinestParams();
  SmallVector<MappedValue> varying;
  for (int which = 0; which < NumCoefficients; ++which) {
    auto values = llvm::map_to_vector(
        llvm::seq(finest.getNumChannels()), [&](int64_t channel) {
          return getCoefficient(static_cast<Coefficient>(which), channel);
        });
    auto first = cast<TypedAttr>(values.front());
    if (llvm::all_equal(values)) {
      uniform.push_back(b.constant(first));
      continue;
    }
    uniform.emplace_back();
    AffineMap map = AffineMap::getMultiDimMapWithTargets(
        shaped.getRank(), llvm::to_vector_of<unsigned>(finest.getAxes()),
        builder.getContext());
    auto type = RankedTensorType::get(
        applyPermutationMap(map, shaped.getShape()), first.getType());
    varying.push_back({b.constant(DenseElementsAttr::get(type, values)), map});
  }
  return varying;
}

Value CastExpander::roundAndClamp(Value steps, Value lowest, Value highest) {
  // Compare and select is one instruction on x86, where `maximumf` is several.
  auto replaceUnless = [&](arith::CmpFPredicate keep, Value bound,
                           Value other) {
    Value condition = b.create<arith::CmpFOp>(keep, steps, bound);
    steps = b.create<arith::SelectOp>(condition, steps, other);
  };
  // A NaN would become the lowest value, which may be zero anyway.
  if (!source && !matchPattern(lowest, m_AnyZeroFloat())) {
    Value zero = b.zero(steps.getType());
    replaceUnless(arith::CmpFPredicate::ORD, zero, zero);
  }
  replaceUnless(arith::CmpFPredicate::OGT, lowest, lowest);
  replaceUnless(arith::CmpFPredicate::OLT, highest, highest);
  if (op.getRounding() == Rounding::HalfEven)
    steps = b.create<math::RoundEvenOp>(steps);
  else
    steps = b.create<math::RoundOp>(steps);
  return b.create<arith::FPToSIOp>(builder.getI32Type(), steps);
}

Value CastExpander::convert(Value element, ValueRange varying) {
  SmallVector<Value> c = uniform;
  size_t next = 0;
  for (Value &coefficient : c)
    if (!coefficient)
      coefficient = varying[next++];

  Type f32 = builder.getF32Type();
  Type resultType = getElementTypeOrSelf(op->getResult(0));
  auto scaleUp = [&](Value difference) {
    return b.multiply(b.create<arith::SIToFPOp>(f32, difference), c[Factor]);
  };
  Value value;
  if (source)
    value = scaleUp(b.create<arith::SubIOp>(
        b.resize(element, differenceType, source.getIsSigned()),
        c[SourceZeroPoint]));
  else
    value = b.create<arith::DivFOp>(b.resize(element, f32), c[Factor]);
  if (target) {
    Value steps = roundAndClamp(value, c[Lowest], c[Highest]);
    value = isa<FloatType>(resultType) ? scaleUp(steps)
                                       : b.add(steps, c[TargetZeroPoint]);
  }
  Value result = b.resize(value, resultType);
  // Knowing that the codes fit lets x86 narrow them without masking.
  if (auto narrow = result.getDefiningOp<arith::TruncIOp>())
    narrow.setOverflowFlags(target.getIsSigned()
                                ? arith::IntegerOverflowFlags::nsw
                                : arith::IntegerOverflowFlags::nuw);
  return result;
}

namespace {

struct ExpandCast : OpInterfaceRewritePattern<QuantCastOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(QuantCastOpInterface op,
                                PatternRewriter &rewriter) const override {
    CastExpander expander(rewriter, op);
    Value input = op->getOperand(0);
    if (auto type = dyn_cast<ShapedType>(op->getResult(0).getType())) {
      TensorBuilder b(rewriter, op.getLoc());
      rewriter.replaceOp(op, b.map(input, expander.buildCoefficients(type),
                                   type.getElementType(), [&](ValueRange args) {
                                     return expander.convert(args.front(),
                                                             args.drop_front());
                                   }));
      return success();
    }

    // Only in an epilogue can the coefficients of a scalar cast vary.
    SmallVector<Value> varying;
    if (auto layer = dyn_cast<LayerOpInterface>(op->getParentOp())) {
      rewriter.setInsertionPoint(layer);
      rewriter.modifyOpInPlace(layer, [&] {
        for (MappedValue table :
             expander.buildCoefficients(layer.getOutput().getType()))
          varying.push_back(layer.addExtra(table.value, table.map));
      });
      rewriter.setInsertionPoint(op);
    } else {
      expander.buildCoefficients({});
    }
    rewriter.replaceOp(op, expander.convert(input, varying));
    return success();
  }
};

} // namespace

void quantopt::populateExpandCastPatterns(RewritePatternSet &patterns) {
  patterns.add<ExpandCast>(patterns.getContext());
}
