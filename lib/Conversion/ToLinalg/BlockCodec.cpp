//===- BlockCodec.cpp - Builds the arithmetic of scaled blocks ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/BlockCodec.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

using arith::CmpIPredicate;

static constexpr int kF32MantissaBits = 23;
/// The bits of 2^-127 and of infinity as an `f32`.
static constexpr int32_t kSmallestPower = 1 << (kF32MantissaBits - 1),
                         kInfinity = 0x7F800000;

Value BlockCodec::widen(Value unsignedIntegers) {
  return create<arith::ExtUIOp>(
      withElement(unsignedIntegers, builder.getI32Type()), unsignedIntegers);
}

Value BlockCodec::getLeastExtent(bool isBelow) {
  Value floor = getFloor();
  return isBelow || blocks.getScaleBits() == 8 ? floatsLike(floor, 0) : floor;
}

Value BlockCodec::getExtent(Value values, bool isBelow) {
  // By their bits, NaN and infinity are the largest magnitudes.
  if (blocks.getScaleBits() == 8)
    return create<math::AbsFOp>(values);
  if (blocks.usesReciprocal())
    return getMagnitude(values);
  if (!blocks.hasZeroPoints())
    return getFiniteMagnitude(values);
  Value zero = floatsLike(values, 0);
  Value counts = create<arith::CmpFOp>(isBelow ? arith::CmpFPredicate::OLT
                                               : arith::CmpFPredicate::OGT,
                                       values, zero);
  return create<arith::SelectOp>(counts, getFiniteMagnitude(values), zero);
}

Value BlockCodec::roundScaleUp(Value scale) {
  if (blocks.scaleKind == ScaleKind::F32)
    return scale;
  int dropped = blocks.scaleKind == ScaleKind::BF16 ? 16 : kF32MantissaBits;
  Value bits = toBits(scale);
  Value rounded =
      create<arith::AddIOp>(bits, wordsLike(bits, (1 << dropped) - 1));
  rounded = create<arith::ShRUIOp>(rounded, wordsLike(bits, dropped));
  if (blocks.scaleKind != ScaleKind::BF16) {
    Value isTiny = create<arith::CmpIOp>(CmpIPredicate::sle, bits,
                                         wordsLike(bits, kSmallestPower));
    rounded = create<arith::SelectOp>(isTiny, wordsLike(bits, 0), rounded);
  }
  return create<arith::TruncIOp>(
      withElement(bits, builder.getIntegerType(blocks.getScaleBits())),
      rounded);
}

Value BlockCodec::chooseScale(Value extent, Value below) {
  if (below) {
    Value above = getScale(extent);
    return roundScaleUp(create<arith::AddFOp>(above, getScale(below)));
  }
  if (blocks.getScaleBits() > 8)
    return roundScaleUp(getScale(extent));

  Type bytes = withElement(extent, builder.getI8Type());
  Value bits = toBits(extent), scale;
  if (blocks.scaleKind == ScaleKind::E4M3) {
    scale = create<arith::DivFOp>(
        extent, floatsLike(extent, format.max * blocks.tensorScale));
    scale =
        merge(scale, floatsLike(extent, std::ldexp(1.0f, kE4M3.minExponent)));
    scale = ByteCodec(builder, loc, kE4M3).encode(scale);
  } else if (blocks.scaleKind == ScaleKind::E8M0Ceil) {
    scale = roundScaleUp(getScale(extent));
  } else {
    scale = create<arith::ShRUIOp>(bits, wordsLike(bits, kF32MantissaBits));
    scale =
        create<arith::SubIOp>(scale, wordsLike(bits, std::ilogb(format.max)));
    scale = create<arith::TruncIOp>(
        bytes, create<arith::MaxSIOp>(scale, wordsLike(bits, 0)));
  }
  Value isFinite = create<arith::CmpIOp>(CmpIPredicate::slt, bits,
                                         wordsLike(bits, kInfinity));
  Value nan = wordsLike(bits, blocks.scaleKind == ScaleKind::E4M3
                                  ? ByteFormat::kNaN
                                  : BlockFormat::kE8M0NaN);
  return create<arith::SelectOp>(isFinite, scale,
                                 create<arith::TruncIOp>(bytes, nan));
}

Value BlockCodec::chooseZeroPoint(Value scale, Value below) {
  return encode(create<arith::DivFOp>(below, decodeScale(scale)));
}

Value BlockCodec::toCodes(Value values, Value extent, Value scale,
                          Value zeroPoint) {
  if (blocks.usesReciprocal())
    return encode(create<arith::MulFOp>(values, getFactor(extent)));
  Value steps = create<arith::DivFOp>(values, decodeScale(scale));
  if (!zeroPoint)
    return encode(steps);
  // Only the low bits of the rounded value mean anything.
  Value code = create<arith::TruncIOp>(
      withElement(values, builder.getI16Type()), encodeInteger(steps));
  code =
      create<arith::ExtSIOp>(withElement(values, builder.getI32Type()), code);
  code = create<arith::AddIOp>(code, widen(zeroPoint));
  code = create<arith::MaxSIOp>(code, wordsLike(code, 0));
  code = create<arith::MinSIOp>(
      code, wordsLike(code, static_cast<int32_t>(format.max)));
  return create<arith::TruncIOp>(zeroPoint.getType(), code);
}

Value BlockCodec::decodeScale(Value scale) {
  if (blocks.scaleKind == ScaleKind::F32)
    return scale;
  if (blocks.scaleKind == ScaleKind::E4M3) {
    Value own = ByteCodec(builder, loc, kE4M3).decode(scale);
    return create<arith::MulFOp>(own, floatsLike(own, blocks.tensorScale));
  }
  Value stored = widen(scale);
  if (blocks.scaleKind == ScaleKind::BF16)
    return fromBits(create<arith::ShLIOp>(stored, wordsLike(stored, 16)));
  Value bits =
      create<arith::ShLIOp>(stored, wordsLike(stored, kF32MantissaBits));
  Value power =
      fromBits(create<arith::MaxSIOp>(bits, wordsLike(bits, kSmallestPower)));
  Value isNaN = create<arith::CmpIOp>(CmpIPredicate::eq, stored,
                                      wordsLike(stored, BlockFormat::kE8M0NaN));
  return create<arith::SelectOp>(isNaN, floatsLike(power, NAN), power);
}

Value BlockCodec::toFloats(Value codes, Value scale, Value zeroPoint) {
  Value values;
  if (zeroPoint) {
    Value levels = widen(codes);
    values = create<arith::SIToFPOp>(
        withElement(codes, builder.getF32Type()),
        create<arith::SubIOp>(levels, widen(zeroPoint)));
  } else {
    values = decode(codes);
  }
  return create<arith::MulFOp>(values, decodeScale(scale));
}

Value BlockCodec::toLevels(Value codes) {
  Type words = withElement(codes, builder.getI32Type());
  if (format.isInteger())
    return blocks.hasZeroPoints() ? widen(codes)
                                  : create<arith::ExtSIOp>(words, codes);
  Value values = decode(codes);
  values =
      create<arith::MulFOp>(values, floatsLike(values, 1 / blocks.getUnit()));
  // NaN has no level, and converting it would be undefined.
  Value isNaN =
      create<arith::CmpFOp>(arith::CmpFPredicate::UNO, values, values);
  return create<arith::FPToSIOp>(
      words, create<arith::SelectOp>(isNaN, floatsLike(values, 0), values));
}
