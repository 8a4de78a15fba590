//===- ExpandCasts.cpp - The casts as arith ops ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "ToFixedPoint/IntegerBuilder.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPANDCASTSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// The numbers that a cast needs. Each may differ from channel to channel.
enum Coefficient : uint8_t {
  SourceZeroPoint,
  /// The scale, or for `requantize` the multiplier.
  Factor,
  /// In fixed point, the factor is a fraction, and this goes with it.
  Exponent,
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
  Attribute getFixedPointCoefficient(Coefficient which, const Grid &from,
                                     const Grid &to);
  Value roundAndClamp(Value steps, Value lowest, Value highest);
  Value convertInFixedPoint(Value element, ArrayRef<Value> narrow);

  OpBuilder &builder;
  TensorBuilder b;
  QuantCastOpInterface op;
  EncodingAttr source, target;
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

Attribute CastExpander::getFixedPointCoefficient(Coefficient which,
                                                 const Grid &from,
                                                 const Grid &to) {
  FixedPoint factor = FixedPoint::get(from.scale / to.scale);
  bool isWide = source.getBits() > 32;
  int64_t values[NumCoefficients] = {
      from.zeroPoint,
      isWide ? factor.getWideFraction() : factor.fraction,
      isWide ? factor.getWideShift() : factor.exponent,
      to.min - to.zeroPoint,
      to.max - to.zeroPoint,
      to.zeroPoint};
  return builder.getI32IntegerAttr(static_cast<int32_t>(values[which]));
}

Attribute CastExpander::getCoefficient(Coefficient which, int64_t channel) {
  Grid from = source ? source.getGrid(channel) : Grid();
  Grid to = target ? target.getGrid(channel) : Grid();
  if (op.getRounding() == Rounding::FixedPoint)
    return getFixedPointCoefficient(which, from, to);
  switch (which) {
  case Exponent:
    return builder.getI32IntegerAttr(0);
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
  EncodingAttr finest = op.getFinestParams();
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

/// Divides by `2^shift`, with ties going up.
static Value roundShift(IntegerBuilder &i, Value value, Value shift) {
  Value half = i.apply<arith::ShRUIOp>(i.apply<arith::ShLIOp>(1, shift), 1);
  return i.apply<arith::ShRSIOp>(i.apply<arith::AddIOp>(value, half), shift);
}

/// `FixedPoint::multiply`.
static Value multiply(IntegerBuilder &i, Value value, Value fraction,
                      Value exponent) {
  Value left = i.apply<arith::MaxSIOp>(exponent, 0);
  Value right = i.apply<arith::SubIOp>(left, exponent);
  value = i.clamp(i.apply<arith::ShLIOp>(value, left), INT32_MIN, INT32_MAX);
  value = i.apply<arith::MulIOp>(value, fraction);
  value = roundShift(i, value, i.constant(31));
  // A negative value takes one off the half, unless there is no half.
  Value nudge =
      i.apply<arith::MinSIOp>(i.apply<arith::ShRUIOp>(value, 63), right);
  return roundShift(i, i.apply<arith::SubIOp>(value, nudge), right);
}

/// `FixedPoint::multiplyWide`.
static Value multiplyWide(IntegerBuilder &i, Value value, Value fraction,
                          Value shift) {
  value = i.clamp(value, -FixedPoint::kMaxWide, FixedPoint::kMaxWide);
  return roundShift(i, i.apply<arith::MulIOp>(value, fraction), shift);
}

Value CastExpander::convertInFixedPoint(Value element, ArrayRef<Value> narrow) {
  IntegerBuilder i(builder, op.getLoc(), /*bits=*/64);
  auto c =
      llvm::map_to_vector(narrow, [&](Value value) { return i.center(value); });
  Value value = i.apply<arith::SubIOp>(i.center(element, source.getIsSigned()),
                                       c[SourceZeroPoint]);
  value = (source.getBits() > 32 ? multiplyWide : multiply)(i, value, c[Factor],
                                                            c[Exponent]);
  value = i.apply<arith::MinSIOp>(i.apply<arith::MaxSIOp>(value, c[Lowest]),
                                  c[Highest]);
  return b.resize(i.apply<arith::AddIOp>(value, c[TargetZeroPoint]),
                  target.getStorageType());
}

Value CastExpander::convert(Value element, ValueRange varying) {
  SmallVector<Value> c = uniform;
  size_t next = 0;
  for (Value &coefficient : c)
    if (!coefficient)
      coefficient = varying[next++];

  if (op.getRounding() == Rounding::FixedPoint)
    return convertInFixedPoint(element, c);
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

Value quantopt::expandCast(OpBuilder &builder, QuantCastOpInterface op,
                           Value input) {
  CastExpander expander(builder, op);
  return TensorBuilder(builder, op.getLoc())
      .map(input, expander.buildCoefficients(cast<ShapedType>(input.getType())),
           getElementTypeOrSelf(op->getResult(0)), [&](ValueRange args) {
             return expander.convert(args.front(), args.drop_front());
           });
}

namespace {

struct ExpandTensorCast : OpInterfaceRewritePattern<QuantCastOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(QuantCastOpInterface op,
                                PatternRewriter &rewriter) const override {
    Value input = op->getOperand(0);
    if (!isa<ShapedType>(input.getType()))
      return rewriter.notifyMatchFailure(op, "casts a scalar");
    rewriter.replaceOp(op, expandCast(rewriter, op, input));
    return success();
  }
};

struct ExpandScalarCast : OpInterfaceRewritePattern<QuantCastOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(QuantCastOpInterface op,
                                PatternRewriter &rewriter) const override {
    Value input = op->getOperand(0);
    if (isa<ShapedType>(input.getType()))
      return rewriter.notifyMatchFailure(op, "casts a tensor");
    CastExpander expander(rewriter, op);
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

static void populateScalarPatterns(RewritePatternSet &patterns) {
  patterns.add<ExpandScalarCast>(patterns.getContext());
  tosa::populateTosaRescaleToArithConversionPatterns(&patterns);
}

static void populateTensorPatterns(RewritePatternSet &patterns) {
  patterns.add<ExpandTensorCast>(patterns.getContext());
}

namespace {

struct ExpandCastsPass : quantopt::impl::ExpandCastsPassBase<ExpandCastsPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<PopulateFn> sets = {populateScalarPatterns};
    if (tensors)
      sets.push_back(populateTensorPatterns);
    if (failed(applyPatterns(getOperation(), sets)))
      return signalPassFailure();
  }
};

} // namespace
