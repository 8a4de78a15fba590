//===- FitTest.cpp - Tests of choosing a fitted range ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Fit.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace mlir::quantopt;

static Peaks repeat(float low, float high) {
  Peaks peaks;
  for (int i = 0; i < 20; ++i)
    peaks.add({low, high});
  return peaks;
}

TEST(Peaks, ARareLoudSampleDoesNotSetTheRange) {
  Peaks peaks = repeat(0, 2);
  peaks.add({0, 100});
  Grid grid = peaks.chooseRange({}, /*room=*/1).grid;
  EXPECT_EQ(grid.zeroPoint, 0);
  EXPECT_FLOAT_EQ(grid.dequantize(grid.max), 3);
}

TEST(Peaks, SilentAndBrokenSamplesDoNotCount) {
  Peaks peaks;
  for (float value : {0.0f, NAN, INFINITY, -INFINITY})
    peaks.add({0, value});
  EXPECT_TRUE(peaks.empty());
}

TEST(Peaks, AShortSideGetsSeveralCodes) {
  EXPECT_EQ(repeat(-0.001f, 10).chooseRange({}, 1).grid.zeroPoint, 15);
}

TEST(Peaks, SamplesLikeTheseKeepTheRange) {
  auto [grid, leastFill] = repeat(-1, 3).chooseRange({}, /*room=*/1.1);
  FitRule rule(grid, leastFill);
  for (float need : {-1 * rule.below, 3 * rule.above}) {
    EXPECT_LT(need, rule.usual);
    EXPECT_GT(need, rule.least);
    EXPECT_LT(need / 2, rule.least);
  }
}
