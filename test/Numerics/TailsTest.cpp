//===- TailsTest.cpp - Tests of cutting and extending tails ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Tails.h"

#include <gtest/gtest.h>

#include <random>

using namespace mlir::quantopt;

template <typename Distribution>
static Histogram draw(Distribution distribution, size_t count) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the test has to repeat.
  std::mt19937 engine;
  std::vector<float> values(count);
  for (float &value : values)
    value = distribution(engine);
  Histogram histogram;
  histogram.add(values);
  return histogram;
}

TEST(Tails, CutsOnlyWhatIsWild) {
  Histogram values = draw(std::normal_distribution<float>(), 10000);
  EXPECT_FALSE(cutWildTail(values, 8));
  EXPECT_FALSE(cutWildTail(Histogram(), 8));
  float low = values.getMin();
  values.add({-9999});
  Histogram tame = cutWildTail(values, 8).value_or(Histogram());
  EXPECT_EQ(tame.getCount(), 10000U);
  EXPECT_NEAR(tame.getMin(), low, 0.01);
  EXPECT_FALSE(cutWildTail(values, 16));
}

TEST(Tails, LeavesRoomForFewValuesAndForHeavyTails) {
  std::normal_distribution<float> normal;
  EXPECT_EQ(predictRoom(draw(normal, 1000000), 8), 1);
  EXPECT_GT(predictRoom(draw(normal, 500), 8), 1.3);
  EXPECT_EQ(predictRoom(draw(normal, 500), 3), 1);
  EXPECT_GT(predictRoom(draw(std::student_t_distribution<float>(3), 10000), 8),
            1.3);
  EXPECT_LT(predictRoom(draw(std::uniform_real_distribution<float>(), 500), 8),
            1.15);
}
