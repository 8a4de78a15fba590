//===- OutputErrorTest.cpp - Tests of the measure -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/OutputError.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir::quantopt;

namespace {

/// Standard normal rows, with noise of 40 dB.
struct OutputErrorTest : testing::Test {
  static constexpr int64_t kRows = 512, kColumns = 6;

  // NOLINTNEXTLINE(bugprone-random-generator-seed): the test has to repeat.
  OutputErrorTest() {
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      exact.push_back(normal(engine));
      actual.push_back(exact.back() + 0.01F * normal(engine));
    }
  }

  /// Makes one column `scale * value + offset`, and adds `noise` to its error.
  void changeColumn(int64_t column, float scale, float offset,
                    float noise = 0) {
    for (int64_t i = column; i < kRows * kColumns; i += kColumns) {
      exact[i] = scale * exact[i] + offset;
      actual[i] = scale * actual[i] + offset + noise * normal(engine);
    }
  }

  double measure(ResultKind kind = ResultKind::Quantities) {
    const int64_t shape[] = {kRows, kColumns};
    OutputError error(ResultView{exact, shape}, kind);
    sums = {};
    error.add(sums, 0, actual);
    return toDecibels(error.getRatio(sums));
  }

  std::mt19937 engine;
  std::normal_distribution<float> normal;
  std::vector<float> exact, actual;
  OutputError::Sums sums;
};

} // namespace

TEST_F(OutputErrorTest, GivesThePlainRatioForPlainNoise) {
  EXPECT_NEAR(measure(), 40, 1.5);
}

TEST_F(OutputErrorTest, IgnoresAnOffset) {
  changeColumn(0, 1, 320, 0.1F);
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, JudgesASmallColumnByItself) {
  changeColumn(0, 1e-3F, 0, 1e-4F);
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, IsNotBlindedByAMask) {
  changeColumn(0, 1, 0, 0.1F);
  for (int64_t i = 0; i < kRows * kColumns; i += 5)
    exact[i] = actual[i] = -1e9F;
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, IsNotBlindedByOneSample) {
  changeColumn(0, 1, 0, 0.1F);
  for (int64_t i = 0; i < kColumns; ++i)
    actual[i] = exact[i] *= 500;
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, TakesNaNForTheWorst) {
  actual[7] = NAN;
  EXPECT_EQ(measure(), -200);
}

TEST_F(OutputErrorTest, CountsTheChoicesThatChange) {
  actual = exact;
  for (auto row = actual.begin(); row < actual.begin() + 10 * kColumns;
       row += kColumns)
    *std::min_element(row, row + kColumns) = 9;
  measure(ResultKind::Logits);
  EXPECT_EQ(sums.choices.changes, 10);
  EXPECT_EQ(sums.choices.rows, kRows);
}
