//===- HistogramTest.cpp - Tests of the statistics ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Histogram.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir::quantopt;

TEST(Histogram, CountsBothZerosTogether) {
  Histogram histogram;
  histogram.add({-0.0f, 0.0f, 1.0f});
  ASSERT_EQ(histogram.getBins().size(), 2u);
  EXPECT_EQ(histogram.getBins()[0], (Histogram::Bin{0, 2}));
  EXPECT_FALSE(std::signbit(histogram.getMin()));
}

TEST(Histogram, SkipsWhatNoScaleCanHold) {
  Histogram histogram;
  histogram.add({INFINITY, -2.0f, NAN, -INFINITY, 3.0f});
  EXPECT_EQ(histogram.getCount(), 2u);
  EXPECT_EQ(histogram.getMin(), -2.0f);
  EXPECT_EQ(histogram.getMax(), 3.0f);
}

TEST(Histogram, KeepsItsResolutionBesideAnOutlier) {
  Histogram histogram;
  histogram.add({1.0f, 1.001f, 3e38f});
  EXPECT_EQ(histogram.getBins().size(), 3u);
}

TEST(Histogram, MergesAndRestoresExactly) {
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal;
  std::vector<float> values(10007);
  for (float &value : values)
    value = std::max(normal(random), -0.5f);

  Histogram whole, front, back;
  whole.add(values);
  front.add(llvm::ArrayRef(values).take_front(13));
  back.add(llvm::ArrayRef(values).drop_front(13));
  Histogram merged(back.getBins(), back.getMin(), back.getMax());
  merged.merge(Histogram());
  merged.merge(front);
  EXPECT_EQ(merged.getBins(), whole.getBins());
  EXPECT_EQ(merged.getMin(), whole.getMin());
  EXPECT_EQ(merged.getMax(), whole.getMax());
}
