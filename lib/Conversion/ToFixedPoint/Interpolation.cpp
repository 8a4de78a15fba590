//===- Interpolation.cpp - Tables of 16-bit functions ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Interpolation.h"

#include "IntegerBuilder.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr int kFractionMask = (1 << Interpolation::kFractionBits) - 1;
/// The segment that starts at the code 0.
static constexpr int kMiddle = Interpolation::kNumSegments / 2;

Value Interpolation::build(OpBuilder &builder, Location loc, const Knots &knots,
                           Value code) {
  IntegerBuilder i(builder, loc);
  auto type = RankedTensorType::get(std::ssize(knots), builder.getI16Type());
  Value table = arith::ConstantOp::create(
      builder, loc, DenseElementsAttr::get(type, ArrayRef(knots)));
  Value wide = i.center(code);
  Value segment = i.apply<arith::ShRSIOp>(wide, kFractionBits);
  Value left = i.lookUp(table, i.apply<arith::AddIOp>(segment, kMiddle));
  Value right = i.lookUp(table, i.apply<arith::AddIOp>(segment, kMiddle + 1));
  Value slope = i.apply<arith::SubIOp>(right, left);
  Value rise = i.apply<arith::MulIOp>(
      slope, i.apply<arith::AndIOp>(wide, kFractionMask));
  return i.apply<arith::AddIOp>(i.apply<arith::ShLIOp>(left, kFractionBits),
                                rise);
}

namespace {

struct IsInteger {
  bool match(Value value) const {
    return getConstantIntValue(value) == expected;
  }
  int64_t expected;
};

} // namespace

std::optional<Interpolation> Interpolation::match(Value value) {
  using matchers::m_Any, matchers::m_Val;
  Value left, right, table, code, wide;
  auto slope = m_Op<arith::SubIOp>(m_Any(&right), m_Any(&left));
  auto fraction = m_Op<arith::AndIOp>(m_Any(&wide), IsInteger{kFractionMask});
  if (!matchPattern(value, m_Op<arith::AddIOp>(
                               m_Any(), m_Op<arith::MulIOp>(slope, fraction))))
    return std::nullopt;
  auto knot = [&](auto vector, int offset) {
    auto segment = m_Op<arith::ShRSIOp>(m_Val(wide), IsInteger{kFractionBits});
    return m_Op<arith::ExtSIOp>(m_Op<tensor::ExtractOp>(
        vector, m_Op<arith::IndexCastOp>(
                    m_Op<arith::AddIOp>(segment, IsInteger{offset}))));
  };
  Builder builder(value.getContext());
  if (!matchPattern(
          value.getDefiningOp()->getOperand(0),
          m_Op<arith::ShLIOp>(m_Val(left), IsInteger{kFractionBits})) ||
      !matchPattern(wide, m_Op<arith::ExtSIOp>(m_Any(&code))) ||
      !matchPattern(left, knot(m_Any(&table), kMiddle)) ||
      !matchPattern(right, knot(m_Val(table), kMiddle + 1)) ||
      !code.getType().isInteger(16) || !ConstantData::isReadable(table) ||
      table.getType() !=
          RankedTensorType::get(kNumSegments + 1, builder.getI16Type()))
    return std::nullopt;
  return Interpolation{table, code};
}
