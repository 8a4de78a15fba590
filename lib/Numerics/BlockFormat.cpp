//===- BlockFormat.cpp - Codes that share a scale -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/BlockFormat.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <bit>
#include <cmath>

using namespace mlir::quantopt;

static constexpr int kMantissaBits = 23;
/// E8M0's smallest value, 2^-127, is subnormal as an `f32`.
static constexpr uint32_t kSmallestPower = 1 << (kMantissaBits - 1);
static constexpr float kSmallestNormalE4M3 = 0x1p-6f;

void BlockFormat::Extent::add(float value) {
  isFinite &= std::isfinite(value);
  if (!std::isfinite(value))
    return;
  below = std::max(below, -value);
  above = std::max(above, value);
}

unsigned BlockFormat::getScaleBits() const {
  if (scaleKind == ScaleKind::F32)
    return 32;
  return scaleKind == ScaleKind::BF16 ? 16 : 8;
}

float BlockFormat::decodeScale(uint32_t stored) const {
  if (getScaleBits() > 8)
    return std::bit_cast<float>(stored << (32 - getScaleBits()));
  if (scaleKind == ScaleKind::E4M3)
    return kE4M3.decode(stored) * tensorScale;
  if (stored == kE8M0NaN)
    return NAN;
  return std::bit_cast<float>(
      std::max(stored << kMantissaBits, kSmallestPower));
}

uint32_t BlockFormat::roundScaleUp(float scale) const {
  auto bits = std::bit_cast<uint32_t>(scale);
  if (getScaleBits() > 8)
    return llvm::divideCeil(bits, 1u << (32 - getScaleBits()));
  if (scaleKind != ScaleKind::E4M3)
    return bits <= kSmallestPower ? 0
                                  : llvm::divideCeil(bits, 1u << kMantissaBits);
  uint8_t code = kE4M3.encode(scale / tensorScale);
  return code + (decodeScale(code) < scale && code + 1 < kE4M3.firstNaN);
}

BlockFormat::Block BlockFormat::chooseBlock(Extent extent) const {
  float largest = extent.getLargest(), max = element.max;
  if (hasZeroPoints()) {
    // Their sum could overflow.
    uint32_t scale =
        roundScaleUp(std::max(extent.above, ByteFormat::kMinMagnitude) / max +
                     extent.below / max);
    float zeroPoint = std::min(extent.below / decodeScale(scale), max);
    return {scale, static_cast<uint8_t>(std::lrint(zeroPoint))};
  }
  if (usesReciprocal() && element.isInteger() && !extent.isFinite)
    return {std::bit_cast<uint32_t>(NAN)};
  if (getScaleBits() > 8)
    return {roundScaleUp(std::max(largest, ByteFormat::kMinMagnitude) / max)};
  if (!extent.isFinite)
    return {scaleKind == ScaleKind::E4M3 ? ByteFormat::kNaN : kE8M0NaN};
  if (scaleKind == ScaleKind::E4M3)
    return {kE4M3.encode(
        std::max(largest / (max * tensorScale), kSmallestNormalE4M3))};
  if (scaleKind == ScaleKind::E8M0Ceil)
    return {roundScaleUp(largest / max)};
  int32_t exponent = std::bit_cast<int32_t>(largest) >> kMantissaBits;
  return {static_cast<uint32_t>(std::max(exponent - std::ilogb(max), 0))};
}

uint8_t BlockFormat::encode(float value, Extent extent, Block block) const {
  if (usesReciprocal() && element.isInteger() && !extent.isFinite)
    return 0;
  if (usesReciprocal())
    return element.encode(
        value * (element.max /
                 std::max(extent.getLargest(), ByteFormat::kMinMagnitude)));
  float steps = value / decodeScale(block.scale);
  if (!hasZeroPoints())
    return element.encode(steps);
  steps = std::isnan(steps) ? 0 : std::clamp(steps, -element.max, element.max);
  return std::clamp<long>(std::lrint(steps) + block.zeroPoint, 0,
                          std::lrint(element.max));
}

float BlockFormat::decode(uint8_t code, Block block) const {
  float value = hasZeroPoints() ? static_cast<float>(code - block.zeroPoint)
                                : element.decode(code);
  return value * decodeScale(block.scale);
}

float BlockFormat::getUnit() const {
  return element.mantissaBits > 0 ? element.decode(1) : 1;
}

int32_t BlockFormat::getLevel(uint8_t code) const {
  return hasZeroPoints() ? code
                         : static_cast<int32_t>(
                               std::lrint(element.decode(code) / getUnit()));
}

std::pair<int32_t, int32_t> BlockFormat::getLevelRange() const {
  if (element.isInteger())
    return {type.min(), type.max()};
  auto largest = static_cast<int32_t>(
      std::min<double>(element.max / getUnit(), INT32_MAX));
  return {-largest, largest};
}

int64_t BlockFormat::getMaxGroupSize() const {
  auto [lowest, highest] = getLevelRange();
  // A zero point is any byte.
  int64_t reach = hasZeroPoints() ? UINT8_MAX : std::max(-lowest, highest);
  return INT32_MAX / (reach * -INT8_MIN);
}
