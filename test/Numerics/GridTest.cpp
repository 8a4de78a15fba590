//===- GridTest.cpp - Tests of the arithmetic -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/FixedPoint.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace mlir::quantopt;

TEST(CodeType, ParsesAndPrints) {
  for (const char *text : {"u2", "i8", "u16", "i32", "i64"})
    EXPECT_EQ(CodeType::parse(text).value_or(CodeType{}).str(), text);
  for (const char *text : {"", "8", "f8", "i1", "u64", "i33", "i8x"})
    EXPECT_FALSE(CodeType::parse(text)) << text;
}

TEST(CodeType, HasRangeAndStorage) {
  EXPECT_EQ((CodeType{4, true}.min()), -8);
  EXPECT_EQ((CodeType{4, true}.storageBits()), 8u);
  EXPECT_EQ((CodeType{12, false}.max()), 4095);
  EXPECT_EQ((CodeType{12, false}.storageBits()), 16u);
}

TEST(Grid, RoundsBeforeAddingTheZeroPoint) {
  Grid grid{1, 1, -128, 127};
  EXPECT_EQ(grid.quantize(0.5f), 1);
  EXPECT_EQ(grid.quantize(1.5f), 3);
  EXPECT_EQ(grid.quantize(2.5f), 3);
  EXPECT_EQ(grid.quantize(-0.5f), 1);
  EXPECT_EQ(grid.quantize(2.5f, Ties::AwayFromZero), 4);
}

TEST(Grid, Saturates) {
  Grid grid{1, 5, -128, 127};
  EXPECT_EQ(grid.quantize(INFINITY), 127);
  EXPECT_EQ(grid.quantize(3e9f), 127);
  EXPECT_EQ(grid.quantize(-INFINITY), -128);
  EXPECT_EQ(grid.quantize(NAN), 5);
}

TEST(Grid, DividesAndDoesNotMultiplyByTheReciprocal) {
  EXPECT_EQ((Grid{0.00214854861f, 0, 0, 255}.quantize(0.273939937f)), 127);
}

TEST(Grid, Requantizes) {
  Grid sums{0.25, 0, INT32_MIN, INT32_MAX};
  Grid relu{1, 10, 10, 255};
  EXPECT_EQ(relu.requantize(6, sums), 12);
  EXPECT_EQ(relu.requantize(10, sums), 12);
  EXPECT_EQ(relu.requantize(-8, sums), 10);
  EXPECT_EQ(relu.requantize(INT32_MAX, sums), 255);
}

TEST(Bias, IsRefusedRatherThanClipped) {
  EXPECT_EQ(quantizeBias(1.25, 0.5, 100), 2);
  EXPECT_FALSE(quantizeBias(1, 1e-12, INT32_MAX));
  EXPECT_FALSE(quantizeBias(-INFINITY, 1, INT64_MAX));
  EXPECT_FALSE(quantizeBias(NAN, 1, INT64_MAX));
}

TEST(FixedPoint, AReciprocalRoundsTiesAwayFromZero) {
  for (int64_t count = 1; count < 200; ++count) {
    FixedPoint share = FixedPoint::getReciprocal(count);
    int64_t half = int64_t{1} << (share.getShift() - 1);
    for (int64_t sum = -128 * count; sum <= 255 * count; ++sum)
      ASSERT_EQ((sum * share.fraction + half) >> share.getShift(),
                (sum + (sum > 0 ? count : -count) / 2) / count);
  }
}

TEST(FixedPoint, SoftmaxTermsAreExponentials) {
  for (double scale : {1e-4, 0.03, 0.25, 7.0})
    for (int32_t steps = 0; steps < 256; ++steps)
      ASSERT_NEAR(getSoftmaxTerm(steps, scale) * 0x1p-31,
                  std::exp(-steps * scale), 1e-6);
}
