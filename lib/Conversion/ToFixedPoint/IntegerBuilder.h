//===- IntegerBuilder.h - Scalar arithmetic in integers -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTEGERBUILDER_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTEGERBUILDER_H

#include "QuantOpt/Numerics/FixedPoint.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {

inline bool holdsFloats(Type type) {
  return isa<FloatType>(getElementTypeOrSelf(type));
}

/// How a product with a `FixedPoint` is rounded: to the nearest integer with
/// ties going up, or in the two steps of `FixedPoint::multiply`.
enum class Rounds : bool { Once, Twice };

/// Builds scalar integer arithmetic, in which constants fold.
///
/// In 32 bits, each step is one operator of TOSA's integer profile. A product
/// that needs 64 bits is a `tosa.apply_scale`, which the back end expands and
/// `--quantopt-convert-to-tosa` keeps. So both compute the same bits.
class IntegerBuilder {
public:
  IntegerBuilder(OpBuilder &builder, Location loc, unsigned bits = 32)
      : builder(builder), loc(loc), type(builder.getIntegerType(bits)) {}

  Value constant(int64_t value) {
    return arith::ConstantIntOp::create(builder, loc, type, value);
  }
  template <typename OpTy>
  Value apply(Value lhs, Value rhs) {
    return builder.createOrFold<OpTy>(loc, lhs, rhs);
  }
  template <typename OpTy>
  Value apply(Value lhs, int64_t rhs) {
    return apply<OpTy>(lhs, constant(rhs));
  }
  template <typename OpTy>
  Value apply(int64_t lhs, Value rhs) {
    return apply<OpTy>(constant(lhs), rhs);
  }
  Value clamp(Value value, int64_t low, int64_t high) {
    return apply<arith::MinSIOp>(apply<arith::MaxSIOp>(value, low), high);
  }
  /// The difference of `value` and `limit` has to fit in 32 bits. Ethos-U55 has
  /// no maximum or minimum of that width, so these go by the difference's sign.
  Value atLeast(Value value, int64_t limit);
  Value atMost(Value value, int64_t limit);
  Value countLeadingZeros(Value value);

  /// Widens a code, and subtracts its zero point.
  Value center(Value code, bool isSigned = true, int64_t zeroPoint = 0);
  Value center(Value code, EncodingAttr params);
  /// Reads an element of a vector, and widens it.
  Value lookUp(Value table, Value position);

  /// `lhs * rhs / 2^shift`, which has to fit in 32 bits.
  Value multiplyAndShift(Value lhs, Value rhs, int shift,
                         Rounds rounds = Rounds::Once);
  Value multiply(Value value, FixedPoint factor, Rounds rounds);
  /// Adds the grid's zero point to `steps`, clamps, and narrows to `storage`.
  Value encode(Value steps, const Grid &grid, Type storage);
  /// Encodes `value * factor`. The magnitude of `value` is at most `bound`.
  Value requantize(Value value, int64_t bound, FixedPoint factor, Rounds rounds,
                   EncodingAttr to);

  /// `1 / (2 x)` for an x in [1/2, 1). Both have 31 bits after the point.
  Value invert(Value x);
  /// `1 / sqrt(x)` with 29 bits after the point, for an x in [1/4, 1) with 31.
  Value invertRoot(Value x);

private:
  OpBuilder &builder;
  Location loc;
  IntegerType type;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_INTEGERBUILDER_H
