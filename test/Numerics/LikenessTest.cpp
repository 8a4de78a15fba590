//===- LikenessTest.cpp - Tests of telling near copies --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Likeness.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir::quantopt;

/// Each of 128 samples keeps `memory` of the last.
static Likeness::Finding examine(float memory) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the test has to repeat.
  std::mt19937 engine;
  std::normal_distribution<float> normal;
  std::vector<float> values(32);
  Likeness likeness;
  for (int step = 0; step < 128; ++step) {
    for (float &value : values)
      value = memory * value + normal(engine);
    likeness.add({values});
  }
  return likeness.find();
}

TEST(Likeness, TakesIndependentSamplesAtTheirNumber) {
  Likeness::Finding finding = examine(0);
  EXPECT_FALSE(finding.areAlike);
  EXPECT_EQ(finding.worth, 128);
}

TEST(Likeness, KeepsTheNeighboursInASlowSignalTogether) {
  Likeness::Finding finding = examine(1);
  EXPECT_TRUE(finding.areAlike);
  EXPECT_LT(finding.worth, 10);
  auto [first, last] =
      std::ranges::minmax(llvm::ArrayRef(finding.order).take_front(32));
  EXPECT_LT(last - first, 64U);
}
