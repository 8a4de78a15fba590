//===- FixedPointFunctions.cpp - Exponentials, quotients and roots --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Reciprocals and roots shift their argument until it fills its word, take a
// few steps of Newton's method, and shift back. So they need no table.

#include "FixedPointFunctions.h"

#include "Interpolation.h"

using namespace mlir;
using namespace mlir::quantopt;

static int countLeadingZeros(int64_t value) {
  return llvm::countl_zero(static_cast<uint32_t>(value));
}

/// Looks up each of at most 256 values. Together with `buildShare`, this gives
/// the bits of TFLite's softmax, whose sum drops 12 bits of each term.
static Scaled tabulateExponential(OpBuilder &builder, Location loc,
                                  const Scaled &x) {
  IntegerBuilder i(builder, loc);
  SmallVector<int32_t> terms;
  for (int steps = UINT8_MAX; steps >= 0; --steps)
    terms.push_back(getSoftmaxTerm(steps, x.scale));
  Value table =
      arith::ConstantOp::create(builder, loc, builder.getI32TensorAttr(terms));
  return {.integers =
              i.lookUp(table, i.apply<arith::AddIOp>(x.integers, UINT8_MAX)),
          .scale = 0x1p-31,
          .high = INT32_MAX,
          .sumShift = 12};
}

/// `exp(x)` is `2^-(whole + fraction)`. A table has `2^-fraction`, and a shift
/// does the rest.
static Scaled interpolateExponential(OpBuilder &builder, Location loc,
                                     const Scaled &x) {
  // The knots go from 1 to 1/2, and use all their 16 bits for that.
  constexpr int kHalf = 2 * INT16_MAX, kOffset = 3 * INT16_MAX;
  Interpolation::Knots knots;
  for (int knot = 0; knot <= Interpolation::kNumSegments; ++knot)
    knots[knot] = static_cast<int16_t>(
        std::lround(kHalf * std::exp2(1 - knot / 512.0)) - kOffset);

  // The exponent has 16 bits after its point, and stops where the result is 0.
  IntegerBuilder i(builder, loc);
  constexpr int64_t kLargest = 31 << 16;
  double factor = std::min(x.scale * 0x1p16 / llvm::numbers::ln2, 0x1p21);
  Value steps = i.apply<arith::SubIOp>(0, x.integers);
  if (double limit = std::ceil(kLargest / factor);
      limit < static_cast<double>(-x.low))
    steps = i.atMost(steps, static_cast<int64_t>(limit));
  Value exponent = i.atMost(
      i.multiply(steps, FixedPoint::get(factor), Rounds::Once), kLargest);
  Value whole = i.apply<arith::ShRSIOp>(exponent, 16);
  Value fraction =
      i.apply<arith::SubIOp>(exponent, i.apply<arith::ShLIOp>(whole, 16));
  Value code =
      arith::TruncIOp::create(builder, loc, builder.getI16Type(),
                              i.apply<arith::AddIOp>(fraction, INT16_MIN));

  constexpr int kFine = Interpolation::kFractionBits, kSpare = 6;
  constexpr int64_t kOne = 2 * kHalf << (kFine + kSpare);
  Value power = i.apply<arith::AddIOp>(
      Interpolation::build(builder, loc, knots, code), kOffset << kFine);
  return {i.apply<arith::ShRSIOp>(i.apply<arith::ShLIOp>(power, kSpare), whole),
          1.0 / kOne, 0, kOne};
}

std::optional<Scaled>
quantopt::buildExponential(OpBuilder &builder, Location loc, const Scaled &x) {
  if (x.high > 0)
    return std::nullopt;
  return x.low >= -UINT8_MAX ? tabulateExponential(builder, loc, x)
                             : interpolateExponential(builder, loc, x);
}

/// Returns `2^(62 - zeros) / integer`, and `zeros`: the leading zeros of the
/// positive `integer`.
static std::pair<Value, Value> invert(IntegerBuilder &i, Value integer) {
  Value zeros = i.countLeadingZeros(integer);
  Value filled =
      i.apply<arith::ShLIOp>(integer, i.apply<arith::SubIOp>(zeros, 1));
  return {i.invert(filled), zeros};
}

Scaled quantopt::buildShare(IntegerBuilder &i, const Scaled &term,
                            const Scaled &sum) {
  auto [inverse, zeros] = invert(i, i.atLeast(sum.integers, 1));
  // The sum's scale is the term's, times a power of two.
  Value up =
      i.apply<arith::SubIOp>(zeros, std::ilogb(sum.scale / term.scale) + 1);
  Value left = i.atLeast(up, 0);
  Value right = i.apply<arith::SubIOp>(left, up);
  Value product = i.multiplyAndShift(
      i.apply<arith::ShLIOp>(term.integers, left), inverse, 31);
  // The sum's terms were rounded, so a share may be somewhat more than 1.
  return {i.apply<arith::ShRSIOp>(product, right), 0x1p-30, 0, INT32_MAX};
}

std::optional<Scaled> quantopt::buildReciprocal(IntegerBuilder &i,
                                                const Scaled &x) {
  if (x.low < 1 || x.high / x.low > 1 << 17)
    return std::nullopt;
  auto [inverse, zeros] = invert(i, x.integers);
  int most = countLeadingZeros(x.low);
  return Scaled{
      i.apply<arith::ShRSIOp>(inverse, i.apply<arith::SubIOp>(most, zeros)),
      std::ldexp(1 / x.scale, most - 62), 0, INT32_MAX};
}

std::optional<Scaled> quantopt::buildRoot(IntegerBuilder &i, const Scaled &x,
                                          bool inverts) {
  if (x.low < 0)
    return std::nullopt;
  int spare = countLeadingZeros(x.getBound()) - 2;
  Value integer = i.atLeast(i.apply<arith::ShLIOp>(x.integers, spare), 1);
  int64_t least = std::max<int64_t>(x.low << spare, 1);
  // x is `unit^2 * filled / 4^pairs`, with `filled` in [1/4, 1).
  double unit = std::sqrt(std::ldexp(x.scale, 31 - spare));
  Value pairs = i.apply<arith::ShRSIOp>(
      i.apply<arith::SubIOp>(i.countLeadingZeros(integer), 1), 1);
  Value filled =
      i.apply<arith::ShLIOp>(integer, i.apply<arith::ShLIOp>(pairs, 1));
  Value inverse = i.invertRoot(filled);

  // Newton's method approaches from below, but for its roundings.
  constexpr int64_t kLargest = (1 << 30) + 16;
  int mostPairs = (countLeadingZeros(least) - 1) / 2;
  if (inverts)
    return Scaled{i.apply<arith::ShRSIOp>(
                      inverse, i.apply<arith::SubIOp>(mostPairs, pairs)),
                  std::ldexp(1 / unit, mostPairs - 29), 0, kLargest};
  int64_t smallest = (1 << 29) >> mostPairs;
  Value root =
      i.apply<arith::ShRSIOp>(i.multiplyAndShift(filled, inverse, 30), pairs);
  return Scaled{i.atLeast(root, smallest), unit * 0x1p-30, smallest, kLargest};
}
