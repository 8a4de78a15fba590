//===- ByteFormat.cpp - One-byte formats for scaled blocks ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/ByteFormat.h"

#include <algorithm>
#include <cmath>

using namespace mlir::quantopt;

uint8_t ByteFormat::encode(float value) const {
  if (std::isnan(value))
    return isInteger() ? 0 : kNaN;
  value = std::clamp(value, -max, max);
  if (isInteger())
    return static_cast<uint8_t>(std::lrint(value));

  // Codes count steps, whose size doubles with each exponent. So a mantissa
  // that rounds up carries into the exponent by itself.
  int exponent = std::max(std::ilogb(value), minExponent);
  long steps = std::lrint(std::ldexp(std::abs(value), mantissaBits - exponent));
  return (std::signbit(value) ? kSignBit : 0) + steps +
         ((exponent - minExponent) << mantissaBits);
}

float ByteFormat::decode(uint8_t code) const {
  if (isInteger())
    return static_cast<int8_t>(code);
  int magnitude = code & ~kSignBit;
  if (magnitude >= firstNaN)
    return NAN;
  int doublings = std::max((magnitude >> mantissaBits) - 1, 0);
  auto steps = static_cast<float>(magnitude - (doublings << mantissaBits));
  float value = magnitude >= firstNonFinite
                    ? INFINITY
                    : std::ldexp(steps, minExponent + doublings - mantissaBits);
  return code & kSignBit ? -value : value;
}
