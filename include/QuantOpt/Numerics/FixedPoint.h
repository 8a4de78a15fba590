//===- FixedPoint.h - Multiplying without floats --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_FIXEDPOINT_H
#define QUANTOPT_NUMERICS_FIXEDPOINT_H

#include <cstdint>

namespace mlir::quantopt {

/// A positive number as TFLite's kernels hold it: `fraction * 2^(exponent -
/// 31)`.
struct FixedPoint {
  int32_t fraction = 0;
  int32_t exponent = 0;

  /// Numbers below 2^-32 become zero, and those from 2^30 on are capped.
  static FixedPoint get(double value);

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
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_FIXEDPOINT_H
