//===- IntegerBuilder.cpp - Scalar arithmetic in integers -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "IntegerBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// Three steps of Newton's method take an error of a tenth down to 2^-24.
static constexpr int kNewtonSteps = 3;

static int64_t toFixed(double real, int bits) {
  return std::llround(std::ldexp(real, bits));
}

/// Returns `max(limit - value, 0)`.
static Value getShortfall(IntegerBuilder &i, Value value, int64_t limit) {
  Value excess = i.apply<arith::SubIOp>(value, limit);
  return i.apply<arith::MulIOp>(excess, i.apply<arith::ShRSIOp>(excess, 31));
}

Value IntegerBuilder::atLeast(Value value, int64_t limit) {
  return apply<arith::AddIOp>(value, getShortfall(*this, value, limit));
}

Value IntegerBuilder::atMost(Value value, int64_t limit) {
  return apply<arith::SubIOp>(limit, getShortfall(*this, value, limit));
}

Value IntegerBuilder::countLeadingZeros(Value value) {
  return builder.createOrFold<math::CountLeadingZerosOp>(loc, value);
}

Value IntegerBuilder::center(Value code, bool isSigned, int64_t zeroPoint) {
  return apply<arith::SubIOp>(
      TensorBuilder(builder, loc).resize(code, type, isSigned), zeroPoint);
}

Value IntegerBuilder::center(Value code, EncodingAttr params) {
  return center(code, params.getIsSigned(), params.getGrid().zeroPoint);
}

Value IntegerBuilder::lookUp(Value table, Value position) {
  TensorBuilder b(builder, loc);
  Value index = b.create<arith::IndexCastOp>(builder.getIndexType(), position);
  return center(b.create<tensor::ExtractOp>(table, index));
}

Value IntegerBuilder::multiplyAndShift(Value lhs, Value rhs, int shift,
                                       Rounds rounds) {
  if (shift == 0)
    return apply<arith::MulIOp>(lhs, rhs);
  std::optional<int64_t> a = getConstantIntValue(lhs),
                         b = getConstantIntValue(rhs);
  if (a && b && rounds == Rounds::Once)
    return constant((*a * *b + (int64_t{1} << (shift - 1))) >> shift);
  Value amount = arith::ConstantIntOp::create(builder, loc, shift, 8);
  // The first of two roundings drops 31 bits.
  return tosa::ApplyScaleOp::create(builder, loc, type, lhs, rhs, amount,
                                    rounds == Rounds::Twice && shift > 31
                                        ? tosa::RoundingMode::DOUBLE_ROUND
                                        : tosa::RoundingMode::SINGLE_ROUND);
}

Value IntegerBuilder::multiply(Value value, FixedPoint factor, Rounds rounds) {
  if (factor == FixedPoint::get(1))
    return value;
  return multiplyAndShift(value, constant(factor.fraction), factor.getShift(),
                          rounds);
}

Value IntegerBuilder::encode(Value steps, const Grid &grid, Type storage) {
  Value code =
      clamp(apply<arith::AddIOp>(steps, grid.zeroPoint), grid.min, grid.max);
  return TensorBuilder(builder, loc).resize(code, storage);
}

Value IntegerBuilder::requantize(Value value, int64_t bound, FixedPoint factor,
                                 Rounds rounds, EncodingAttr to) {
  // A value past the limit saturates the code, and could overflow on the way.
  factor = factor.capForCodes();
  if (int64_t limit = int64_t{1} << (30 - factor.exponent); bound > limit)
    value = clamp(value, -limit, limit);
  return encode(multiply(value, factor, rounds), to.getGrid(),
                to.getStorageType());
}

/// The first guess and each rounding are those of TFLite's softmax.
Value IntegerBuilder::invert(Value x) {
  // `y` approaches 1 / x, and has 29 bits after the point.
  Value y = apply<arith::AddIOp>(
      multiplyAndShift(x, constant(toFixed(-32.0 / 17, 29)), 31),
      toFixed(48.0 / 17, 29));
  for (int step = 0; step < kNewtonSteps; ++step) {
    Value error = apply<arith::SubIOp>(1 << 29, multiplyAndShift(x, y, 31));
    y = apply<arith::AddIOp>(
        y, apply<arith::ShLIOp>(multiplyAndShift(y, error, 31), 2));
  }
  // Twice `y`, saturated to 2^31 - 1.
  Value half = atMost(y, 1 << 30);
  return apply<arith::AddIOp>(half, atMost(y, (1 << 30) - 1));
}

Value IntegerBuilder::invertRoot(Value x) {
  // This line is within 9% of the result.
  Value y = apply<arith::AddIOp>(
      multiplyAndShift(x, constant(toFixed(-1.215, 29)), 31),
      toFixed(2.13, 29));
  for (int step = 0; step < kNewtonSteps; ++step) {
    // y (3 - x y^2) / 2
    Value nearOne = multiplyAndShift(multiplyAndShift(x, y, 31), y, 29);
    y = multiplyAndShift(y, apply<arith::SubIOp>(3 << 29, nearOne), 30);
  }
  return y;
}
