//===- FixedPoint.h - Multiplying without floats --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_FIXEDPOINT_H
#define QUANTOPT_NUMERICS_FIXEDPOINT_H

#include <algorithm>
#include <cstdint>

namespace mlir::quantopt {

/// A positive number as TFLite's kernels hold it: `fraction * 2^(exponent -
/// 31)`.
struct FixedPoint {
  int32_t fraction = 0;
  int32_t exponent = 0;

  /// Numbers below 2^-32 become zero, and those from 2^30 on are capped.
  static FixedPoint get(double value);

  /// The number is `fraction / 2^shift`, with a shift from 1 to 62.
  int32_t getShift() const { return 31 - exponent; }
  /// Caps a factor that would saturate any code of up to 16 bits anyway.
  FixedPoint capForCodes() const { return {fraction, std::min(exponent, 18)}; }
  /// TFLite's factor for the mean of `count` values that this one would scale.
  FixedPoint divideBy(int64_t count) const;
  /// TOSA's `1 / count` for an average pool. It is slightly too large, so a
  /// tie in the product goes away from zero.
  static FixedPoint getReciprocal(int64_t count);

  /// For 32-bit sums. It rounds twice: ties go up, and then away from zero.
  /// Where TFLite's left shift would wrap, this saturates.
  int64_t multiply(int32_t value) const;
  /// For 64-bit sums, saturated to 48 bits. It keeps 15 bits of the fraction,
  /// and ties go up.
  int64_t multiplyWide(int64_t value) const;

  static constexpr int64_t kMaxWide = (int64_t{1} << 47) - 1;
  int32_t getWideFraction() const;
  /// At least 1.
  int32_t getWideShift() const;
  bool operator==(const FixedPoint &) const = default;
};

/// `exp(-steps * scale)` in units of 2^-31, with the very bits that TFLite's
/// softmax of bytes computes.
int32_t getSoftmaxTerm(int32_t steps, double scale);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_FIXEDPOINT_H
