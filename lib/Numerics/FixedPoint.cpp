//===- FixedPoint.cpp - Multiplying without floats ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/FixedPoint.h"

#include <algorithm>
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
