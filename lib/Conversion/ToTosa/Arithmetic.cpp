//===- Arithmetic.cpp - The ops of arith and math -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arithmetic.h"

#include "Casts.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Chooses the TOSA op for a scalar op, from a list of pairs.
class OpTable {
public:
  OpTable(TosaBuilder &b, Operation *op, ValueRange operands)
      : b(b), op(op), operands(operands) {}

  template <typename From, typename To, typename... Attrs>
  OpTable &map(Attrs... attrs) {
    if (!isa<From>(op))
      return *this;
    if constexpr (From::template hasTrait<OpTrait::OneOperand>())
      result = b.unary<To>(operands[0], attrs...);
    else
      result = b.binary<To>(operands[0], operands[1], attrs...);
    return *this;
  }
  /// For an op that takes several of TOSA's.
  template <typename From>
  OpTable &expand(function_ref<Value()> build) {
    if (isa<From>(op))
      result = build();
    return *this;
  }
  Value get() const { return result; }

private:
  TosaBuilder &b;
  Operation *op;
  ValueRange operands;
  Value result;
};

} // namespace

/// `relation` is the end of a predicate's name, such as `le`.
static Value compare(TosaBuilder &b, StringRef relation, Value lhs, Value rhs) {
  if (relation == "lt" || relation == "le")
    std::swap(lhs, rhs);
  if (relation == "lt" || relation == "gt")
    return b.binary<tosa::GreaterOp>(lhs, rhs);
  if (relation == "le" || relation == "ge")
    return b.binary<tosa::GreaterEqualOp>(lhs, rhs);
  Value equal = b.binary<tosa::EqualOp>(lhs, rhs);
  return relation == "eq" ? equal : b.unary<tosa::LogicalNotOp>(equal);
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

/// Whether `op` reads its integers without a sign.
static bool isUnsigned(Operation *op) {
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return stringifyEnum(comparison.getPredicate()).starts_with("u");
  return isa<arith::ExtUIOp, arith::IndexCastUIOp, arith::UIToFPOp,
             arith::MaxUIOp, arith::MinUIOp, arith::ShRUIOp>(op);
}

/// TOSA computes with integers of 32 bits.
static Value widen(TosaBuilder &b, Value integers, bool isSigned) {
  if (getBits(integers) == 32)
    return integers;
  if (getBits(integers) > 1)
    return Codes::get(b, integers, isSigned, 0).center(b);
  Value ones = b.convert(integers, b.getInteger(32));
  return isSigned ? b.binary<tosa::SubOp>(b.integerLike(ones, 0), ones) : ones;
}

static Value lowerWideInteger(TosaBuilder &b, Operation *op, ValueRange x,
                              bool wasNarrow) {
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return isUnsigned(op) && !wasNarrow
               ? Value()
               : compare(b,
                         stringifyEnum(comparison.getPredicate()).take_back(2),
                         x[0], x[1]);
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::IndexCastOp,
          arith::IndexCastUIOp, arith::SIToFPOp>(op))
    return x[0];
  OpTable table(b, op, x);
  if (wasNarrow)
    table.map<arith::MaxUIOp, tosa::MaximumOp>()
        .map<arith::MinUIOp, tosa::MinimumOp>()
        .expand<arith::UIToFPOp>([&] { return x[0]; });
  else
    table.map<math::CountLeadingZerosOp, tosa::ClzOp>();
  return table.map<arith::AddIOp, tosa::AddOp>()
      .map<arith::SubIOp, tosa::SubOp>()
      .map<arith::DivSIOp, tosa::IntDivOp>()
      .map<arith::MaxSIOp, tosa::MaximumOp>()
      .map<arith::MinSIOp, tosa::MinimumOp>()
      .map<arith::AndIOp, tosa::BitwiseAndOp>()
      .map<arith::OrIOp, tosa::BitwiseOrOp>()
      .map<arith::XOrIOp, tosa::BitwiseXorOp>()
      .map<arith::ShLIOp, tosa::LogicalLeftShiftOp>()
      .map<arith::ShRUIOp, tosa::LogicalRightShiftOp>()
      .map<arith::ShRSIOp, tosa::ArithmeticRightShiftOp>(/*round=*/false)
      .map<math::AbsIOp, tosa::AbsOp>()
      .expand<arith::MulIOp>([&] { return b.multiply(x[0], x[1]); })
      .expand<arith::RemSIOp>([&] {
        Value quotient = b.binary<tosa::IntDivOp>(x[0], x[1]);
        return b.binary<tosa::SubOp>(x[0], b.multiply(quotient, x[1]));
      })
      .get();
}

static Value lowerInteger(TosaBuilder &b, Operation *op, ValueRange operands) {
  if (getBits(operands[0]) == 1)
    if (Value result = OpTable(b, op, operands)
                           .map<arith::AndIOp, tosa::LogicalAndOp>()
                           .map<arith::OrIOp, tosa::LogicalOrOp>()
                           .map<arith::XOrIOp, tosa::LogicalXorOp>()
                           .get())
      return result;
  auto wide = llvm::map_to_vector(operands, [&](Value operand) {
    return widen(b, operand, !isUnsigned(op));
  });
  Value result = lowerWideInteger(b, op, wide, getBits(operands[0]) < 32);
  Type type = op->getResult(0).getType();
  if (!result || type.isIndex() || type.isInteger(64))
    return result;
  // A cast to a boolean tests all bits, where `arith` keeps the lowest.
  if (type.isInteger(1) && getBits(result) > 1)
    result = b.binary<tosa::BitwiseAndOp>(result, b.integerLike(result, 1));
  return b.convert(result, type);
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

static Value compareFloats(TosaBuilder &b, arith::CmpFPredicate predicate,
                           Value lhs, Value rhs) {
  using enum arith::CmpFPredicate;
  // Each of these is true for a NaN, unlike its opposite.
  static constexpr std::pair<arith::CmpFPredicate, arith::CmpFPredicate>
      kOpposites[] = {
          {UEQ, ONE}, {UNE, OEQ}, {UGT, OLE}, {UGE, OLT},
          {ULT, OGE}, {ULE, OGT}, {UNO, ORD}, {AlwaysTrue, AlwaysFalse}};
  for (auto [unordered, opposite] : kOpposites)
    if (predicate == unordered)
      return b.unary<tosa::LogicalNotOp>(compareFloats(b, opposite, lhs, rhs));
  if (predicate == AlwaysFalse)
    return b.constant(Shape(getRank(lhs), 1), b.getInteger(1), 0);
  if (predicate != ONE && predicate != ORD)
    return compare(b, stringifyEnum(predicate).drop_front(), lhs, rhs);
  Value above = compare(b, "gt", lhs, rhs);
  return b.binary<tosa::LogicalOrOp>(
      above, compare(b, predicate == ONE ? "lt" : "le", lhs, rhs));
}

/// Rounds magnitudes down, after adding `nudge` to them.
static Value truncate(TosaBuilder &b, Value x, double nudge) {
  Value up = b.binary<tosa::AddOp>(x, b.floatLike(x, nudge));
  Value down = b.binary<tosa::SubOp>(x, b.floatLike(x, nudge));
  Value isPositive = compare(b, "ge", x, b.floatLike(x, 0));
  Value floor = b.unary<tosa::FloorOp>(up);
  return b.select(isPositive, floor, b.unary<tosa::CeilOp>(down));
}

static Value lowerFloat(TosaBuilder &b, Operation *op, ValueRange x) {
  Type type = op->getResult(0).getType();
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return compareFloats(b, comparison.getPredicate(), x[0], x[1]);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return b.convert(x[0], type);
  auto add = [&](Value value, double addend) {
    return b.binary<tosa::AddOp>(value, b.floatLike(value, addend));
  };
  constexpr auto kIgnoreNaN = tosa::NanPropagationMode::IGNORE;
  return OpTable(b, op, x)
      .map<arith::AddFOp, tosa::AddOp>()
      .map<arith::SubFOp, tosa::SubOp>()
      .map<arith::MaximumFOp, tosa::MaximumOp>()
      .map<arith::MinimumFOp, tosa::MinimumOp>()
      .map<arith::MaxNumFOp, tosa::MaximumOp>(kIgnoreNaN)
      .map<arith::MinNumFOp, tosa::MinimumOp>(kIgnoreNaN)
      .map<math::AbsFOp, tosa::AbsOp>()
      .map<math::CeilOp, tosa::CeilOp>()
      .map<math::FloorOp, tosa::FloorOp>()
      .map<math::ExpOp, tosa::ExpOp>()
      .map<math::LogOp, tosa::LogOp>()
      .map<math::PowFOp, tosa::PowOp>()
      .map<math::RsqrtOp, tosa::RsqrtOp>()
      .map<math::TanhOp, tosa::TanhOp>()
      .map<math::ErfOp, tosa::ErfOp>()
      .map<math::SinOp, tosa::SinOp>()
      .map<math::CosOp, tosa::CosOp>()
      .expand<arith::MulFOp>([&] { return b.multiply(x[0], x[1]); })
      .expand<arith::NegFOp>(
          [&] { return b.multiply(x[0], b.floatLike(x[0], -1)); })
      .expand<arith::DivFOp>(
          [&] { return b.multiply(x[0], b.unary<tosa::ReciprocalOp>(x[1])); })
      .expand<math::SqrtOp>([&] {
        return b.unary<tosa::ReciprocalOp>(b.unary<tosa::RsqrtOp>(x[0]));
      })
      .expand<math::Log1pOp>([&] { return b.unary<tosa::LogOp>(add(x[0], 1)); })
      .expand<math::ExpM1Op>(
          [&] { return add(b.unary<tosa::ExpOp>(x[0]), -1); })
      .expand<math::ErfcOp>([&] {
        Value one = b.floatLike(x[0], 1);
        return b.binary<tosa::SubOp>(one, b.unary<tosa::ErfOp>(x[0]));
      })
      .expand<math::RoundOp>(
          [&] { return truncate(b, x[0], std::nextafter(0.5F, 0.0F)); })
      .expand<math::RoundEvenOp>([&] {
        // A float of 2^23 or more is whole, and may be too large for the cast.
        Value isWhole = compare(b, "ge", b.unary<tosa::AbsOp>(x[0]),
                                b.floatLike(x[0], 0x1p23));
        return b.select(isWhole, x[0],
                        b.convert(b.convert(x[0], b.getInteger(32)), type));
      })
      .expand<arith::FPToSIOp>([&] {
        return b.convert(truncate(b, x[0], 0),
                         type.isInteger(64) ? b.getInteger(32) : type);
      })
      .get();
}

Value quantopt::lowerArithmetic(TosaBuilder &b, Operation *op,
                                ValueRange operands) {
  if (operands.empty() || op->getNumResults() != 1)
    return {};
  if (isa<arith::SelectOp>(op))
    return b.select(operands[0], operands[1], operands[2]);
  return isa<FloatType>(getElementTypeOrSelf(operands[0]))
             ? lowerFloat(b, op, operands)
             : lowerInteger(b, op, operands);
}
