//===- Interpolation.h - Tables of 16-bit functions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTERPOLATION_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTERPOLATION_H

#include "mlir/IR/Builders.h"

#include <array>

namespace mlir::quantopt {

/// A function of a signed 16-bit code, as TOSA's 16-bit `table` has it: linear
/// between 513 knots that are 128 codes apart.
struct Interpolation {
  /// The result has this many more bits than a knot.
  static constexpr int kFractionBits = 7;
  static constexpr int kNumSegments = 1 << (16 - kFractionBits);
  using Knots = std::array<int16_t, kNumSegments + 1>;

  /// Builds the `i32` value of the function at `code`, an `i16`.
  static Value build(OpBuilder &builder, Location loc, const Knots &knots,
                     Value code);
  /// Recognises a `value` that `build` has returned.
  static std::optional<Interpolation> match(Value value);

  /// The constant tensor of knots, and the scalar that it is read at.
  Value table, code;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTERPOLATION_H
