//===- ByteCodec.cpp - The arithmetic of scaled blocks, as IR -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/ByteCodec.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

// The fields of an f32.
static constexpr int kMantissaBits = 23;
static constexpr int kExponentBias = 127;
static constexpr int32_t kExponentMask = 0x7F800000;

Type ByteCodec::withElement(Value shape, Type elementType) {
  auto vector = dyn_cast<VectorType>(shape.getType());
  return vector ? vector.clone(elementType) : elementType;
}

Value ByteCodec::floatsLike(Value shape, float value) {
  return createScalarOrSplatConstant(
      builder, loc, withElement(shape, builder.getF32Type()), APFloat(value));
}

Value ByteCodec::wordsLike(Value shape, int32_t value) {
  return createScalarOrSplatConstant(
      builder, loc, withElement(shape, builder.getI32Type()), value);
}

Value ByteCodec::toBits(Value floats) {
  return create<arith::BitcastOp>(withElement(floats, builder.getI32Type()),
                                  floats);
}

Value ByteCodec::fromBits(Value words) {
  return create<arith::BitcastOp>(withElement(words, builder.getF32Type()),
                                  words);
}

Value ByteCodec::convert(Value floats, Type elementType) {
  Type from = getElementTypeOrSelf(floats);
  Type type = withElement(floats, elementType);
  if (from == elementType)
    return floats;
  if (from.getIntOrFloatBitWidth() < elementType.getIntOrFloatBitWidth())
    return create<arith::ExtFOp>(type, floats);
  return create<arith::TruncFOp>(type, floats);
}

Value ByteCodec::getFloor() {
  return createScalarOrSplatConstant(builder, loc, builder.getF32Type(),
                                     APFloat(ByteFormat::kMinMagnitude));
}

Value ByteCodec::getMagnitude(Value values) {
  return format.isInteger() ? create<math::AbsFOp>(values)
                            : getFiniteMagnitude(values);
}

Value ByteCodec::getFiniteMagnitude(Value values) {
  Value size = create<math::AbsFOp>(values);
  Value isFinite = create<arith::CmpFOp>(CmpFPredicate::OLT, size,
                                         floatsLike(size, INFINITY));
  return create<arith::SelectOp>(isFinite, size, floatsLike(size, 0));
}

// Magnitudes order as their bits do, and that maximum is one instruction.
Value ByteCodec::merge(Value lhs, Value rhs) {
  lhs = toBits(lhs);
  return fromBits(create<arith::MaxSIOp>(lhs, toBits(rhs)));
}

Value ByteCodec::reduce(Value magnitudes) {
  if (!isa<VectorType>(magnitudes.getType()))
    return magnitudes;
  return fromBits(create<vector::ReductionOp>(vector::CombiningKind::MAXSI,
                                              toBits(magnitudes)));
}

Value ByteCodec::getScale(Value largest) {
  Value scale = create<arith::DivFOp>(largest, floatsLike(largest, format.max));
  if (!format.isInteger())
    return scale;
  Value isFinite = create<arith::CmpFOp>(CmpFPredicate::OLT, largest,
                                         floatsLike(largest, INFINITY));
  return create<arith::SelectOp>(isFinite, scale, floatsLike(scale, NAN));
}

Value ByteCodec::getFactor(Value largest) {
  return create<arith::DivFOp>(floatsLike(largest, format.max), largest);
}

Value ByteCodec::encodeInteger(Value values) {
  auto replaceUnless = [&](CmpFPredicate keep, float bound) {
    Value other = floatsLike(values, bound);
    values = create<arith::SelectOp>(create<arith::CmpFOp>(keep, values, other),
                                     values, other);
  };
  replaceUnless(CmpFPredicate::ORD, 0);
  replaceUnless(CmpFPredicate::OGT, -format.max);
  replaceUnless(CmpFPredicate::OLT, format.max);
  // The sum has no fraction, and its low bits are the rounded value.
  return toBits(create<arith::AddFOp>(values, floatsLike(values, 0x1.8p23f)));
}

Value ByteCodec::encodeInTable(Value values) {
  Value isNaN = create<arith::CmpFOp>(CmpFPredicate::UNO, values, values);
  values = create<arith::SelectOp>(isNaN, floatsLike(values, 0), values);
  Value code = wordsLike(values, 0);
  for (auto [low, high] : llvm::zip(format.table, format.table.drop_front())) {
    Value isAbove = create<arith::CmpFOp>(
        CmpFPredicate::OGT, values,
        floatsLike(values, static_cast<float>(low + high) / 2));
    code = create<arith::AddIOp>(
        code, create<arith::ExtUIOp>(code.getType(), isAbove));
  }
  return code;
}

Value ByteCodec::lookUp(Value indices, ArrayRef<int8_t> table) {
  auto constant = [&](int64_t value) {
    return createScalarOrSplatConstant(builder, loc, indices.getType(), value);
  };
  if (table.size() == 1)
    return constant(table[0]);
  int64_t half = std::ssize(table) / 2;
  Value low = lookUp(indices, table.take_front(half));
  Value high = lookUp(indices, table.drop_front(half));
  Value bit = create<arith::AndIOp>(indices, constant(half));
  return create<arith::SelectOp>(
      create<arith::CmpIOp>(CmpIPredicate::eq, bit, constant(0)), low, high);
}

Value ByteCodec::encode(Value values) {
  Type codeType = withElement(values, builder.getI8Type());
  if (format.isInteger())
    return create<arith::TruncIOp>(codeType, encodeInteger(values));
  if (!format.table.empty())
    return create<arith::TruncIOp>(codeType, encodeInTable(values));

  auto word = [&](int32_t value) { return wordsLike(values, value); };
  int dropped = kMantissaBits - format.mantissaBits;
  Value bits = toBits(values);
  Value size = create<arith::AndIOp>(bits, word(INT32_MAX));
  size =
      create<arith::MinSIOp>(size, word(llvm::bit_cast<int32_t>(format.max)));
  Value smallestNormal =
      word((kExponentBias + format.minExponent) << kMantissaBits);
  Value octave = create<arith::MaxSIOp>(
      create<arith::AndIOp>(size, word(kExponentMask)), smallestNormal);

  // The last bit of `rounder` is one step of the format in this octave. Adding
  // it rounds, and leaves the number of steps in the low bits.
  Value rounder = create<arith::AddIOp>(octave, word(dropped << kMantissaBits));
  size = fromBits(size);
  Value steps = create<arith::SubIOp>(
      toBits(create<arith::AddFOp>(size, fromBits(rounder))), rounder);
  Value below = create<arith::SubIOp>(octave, smallestNormal);
  below = create<arith::ShRUIOp>(below, word(dropped));
  Value sign = create<arith::ShRUIOp>(
      bits, word(llvm::countl_zero<uint32_t>(format.signBit)));
  sign = create<arith::AndIOp>(sign, word(format.signBit));
  Value code = create<arith::OrIOp>(create<arith::AddIOp>(below, steps), sign);
  Value isNaN = create<arith::CmpFOp>(CmpFPredicate::UNO, values, values);
  return create<arith::TruncIOp>(
      codeType, create<arith::SelectOp>(
                    isNaN, word(format.hasNaN() ? ByteFormat::kNaN : 0), code));
}

Value ByteCodec::decode(Value codes) {
  Type floatType = withElement(codes, builder.getF32Type());
  Value words =
      create<arith::ExtSIOp>(withElement(codes, builder.getI32Type()), codes);
  if (format.isInteger())
    return create<arith::SIToFPOp>(floatType, words);
  if (!format.table.empty())
    return create<arith::SIToFPOp>(floatType, lookUp(words, format.table));

  auto word = [&](int32_t value) { return wordsLike(codes, value); };
  Value size = create<arith::AndIOp>(words, word(format.signBit - 1));
  Value value = create<arith::SIToFPOp>(floatType, size);
  value = create<arith::MulFOp>(value, floatsLike(codes, format.decode(1)));
  auto replaceFrom = [&](int first, Value other) {
    value = create<arith::SelectOp>(
        create<arith::CmpIOp>(CmpIPredicate::sge, size, word(first)), other,
        value);
  };
  Value normal =
      create<arith::ShLIOp>(size, word(kMantissaBits - format.mantissaBits));
  normal = create<arith::AddIOp>(
      normal, word((kExponentBias + format.minExponent - 1) << kMantissaBits));
  replaceFrom(1 << format.mantissaBits, fromBits(normal));
  if (format.firstNonFinite < format.firstNaN)
    replaceFrom(format.firstNonFinite, floatsLike(codes, INFINITY));
  if (format.hasNaN())
    replaceFrom(format.firstNaN, floatsLike(codes, NAN));
  Value sign = create<arith::ShLIOp>(
      words, word(llvm::countl_zero<uint32_t>(format.signBit)));
  sign = create<arith::AndIOp>(sign, word(INT32_MIN));
  return fromBits(create<arith::OrIOp>(toBits(value), sign));
}
