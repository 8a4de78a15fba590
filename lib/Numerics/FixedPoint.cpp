//===- FixedPoint.cpp - Multiplying without floats ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/FixedPoint.h"

#include <bit>
#include <cmath>

using namespace mlir::quantopt;

FixedPoint FixedPoint::get(double value) {
  int exponent = 0;
  int64_t fraction = std::llround(std::frexp(value, &exponent) * 0x1p31);
  if (fraction > INT32_MAX) {
    fraction /= 2;
    ++exponent;
  }
  if (exponent < -31)
    return {};
  if (exponent > 30)
    return {INT32_MAX, 30};
  return {static_cast<int32_t>(fraction), exponent};
}

FixedPoint FixedPoint::divideBy(int64_t count) const {
  int shift = std::min(63 - std::countl_zero<uint64_t>(count),
                       std::min(exponent, 1) + 31);
  return {static_cast<int32_t>((int64_t{fraction} << shift) / count),
          exponent - shift};
}

FixedPoint FixedPoint::getReciprocal(int64_t count) {
  int bits = 64 - std::countl_zero<uint64_t>(count - 1);
  return {static_cast<int32_t>((((int64_t{1} << 30) + 1) << bits) / count),
          1 - bits};
}

int64_t FixedPoint::multiply(int32_t value) const {
  int64_t shifted = std::clamp<int64_t>(int64_t{value} << std::max(exponent, 0),
                                        INT32_MIN, INT32_MAX);
  int64_t high = (shifted * fraction + (1 << 30)) >> 31;
  int shift = std::max(-exponent, 0);
  int64_t size = (std::abs(high) + (int64_t{1} << shift >> 1)) >> shift;
  return high < 0 ? -size : size;
}

int32_t FixedPoint::getWideFraction() const {
  return static_cast<int32_t>(
      std::min<int64_t>((int64_t{fraction} + (1 << 15)) >> 16, INT16_MAX));
}

int32_t FixedPoint::getWideShift() const { return std::max(15 - exponent, 1); }

int64_t FixedPoint::multiplyWide(int64_t value) const {
  value = std::clamp(value, -kMaxWide, kMaxWide);
  return (value * getWideFraction() + (int64_t{1} << (getWideShift() - 1))) >>
         getWideShift();
}

int32_t mlir::quantopt::getSoftmaxTerm(int32_t steps, double scale) {
  // Fractions have 31 bits. The argument has 26 after its point.
  auto toFraction = [](double real) {
    return static_cast<int32_t>(std::llround(real * 0x1p31));
  };
  auto times = [](int32_t lhs, int32_t rhs) {
    return static_cast<int32_t>(FixedPoint{lhs, 0}.multiply(rhs));
  };
  int64_t argument = FixedPoint::get(scale * 0x1p26).multiply(-steps);
  if (argument == 0)
    return INT32_MAX;
  // Below -15, a term adds nothing to the sum and has a share of 0.
  if (argument < -(int64_t{15} << 26))
    return 0;

  // The argument is `x - 1/8` less some quarters, with x within 1/8 of zero.
  constexpr int64_t kQuarter = 1 << 24;
  int64_t quarters = (-argument - 1) / kQuarter;
  auto x = static_cast<int32_t>(
      (argument + quarters * kQuarter + kQuarter / 2) * 32);
  // Taylor's series for exp(x) - 1, up to the fourth power.
  auto shiftDown = [](int32_t value, int bits) {
    return (value + (1 << (bits - 1))) >> bits;
  };
  int32_t square = times(x, x);
  int32_t higher = shiftDown(times(square, square), 2) + times(square, x);
  int32_t series =
      x + shiftDown(times(higher, toFraction(1.0 / 3)) + square, 1);
  int32_t term = toFraction(std::exp(-0.125));
  term += times(term, series);
  for (int bit = 0; quarters >> bit != 0; ++bit)
    if (quarters >> bit & 1)
      term = times(term, toFraction(std::exp(-std::ldexp(0.25, bit))));
  return term;
}
