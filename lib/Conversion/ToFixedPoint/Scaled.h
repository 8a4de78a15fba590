//===- Scaled.h - Floats that are held as integers ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_SCALED_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_SCALED_H

#include "mlir/IR/Value.h"

#include <cmath>

namespace mlir::quantopt {

/// A float scalar or tensor, held as `(integers - zeroPoint) * scale`.
struct Scaled {
  Value integers;
  double scale = 1;
  /// Bounds on the integers less the zero point.
  int64_t low = 0, high = 0;
  int64_t zeroPoint = 0;
  bool isSigned = true;
  /// The integers of the tensor that this was read from, or that it is the
  /// maximum or the sum of. That is what keeps a softmax within bounds.
  Value source = {}, maximumOf = {}, sumOf = {};
  /// For such a maximum or sum, the source's axis for each of its own that is
  /// not of size 1.
  SmallVector<unsigned, 4> keptAxes = {};
  /// A sum of such values drops at least this many of their bits.
  int sumShift = 0;

  /// Operands are shrunk to this size, so that the sum of two fits in 32 bits.
  static constexpr int64_t kLimit = (1 << 30) - 1;
  /// A constant this large stands for infinity.
  static constexpr double kHuge = 1e30;

  void forgetReduction() { maximumOf = sumOf = {}; }

  int64_t getBound() const { return std::max({-low, high, int64_t{1}}); }
  double getRealBound() const {
    return static_cast<double>(getBound()) * scale;
  }
  /// The integer, without the zero point, that is nearest to `real`.
  int64_t encode(double real) const {
    constexpr auto kBound = static_cast<double>(kLimit);
    return std::llround(std::clamp(real / scale, -kBound, kBound));
  }
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_SCALED_H
