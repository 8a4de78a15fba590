//===- OutputErrorTest.cpp - Tests of the measure -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/OutputError.h"
#include "llvm/ADT/STLExtras.h"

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

  /// Makes one column `sigmoid(scale * value + offset)`, and adds `noise` to
  /// the error of its logit.
  void makeScores(int64_t column, float scale, float offset, float noise = 0) {
    changeColumn(column, scale, offset, noise);
    for (std::vector<float> *values : {&exact, &actual})
      for (int64_t i = column; i < kRows * kColumns; i += kColumns)
        (*values)[i] = 1 / (1 + std::exp(-(*values)[i]));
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

TEST_F(OutputErrorTest, JudgesATinyPositiveColumnBesideScores) {
  for (int64_t column = 1; column < kColumns; ++column)
    makeScores(column, 4, 0);
  changeColumn(0, 1e-10F, 5e-10F, 1e-11F);
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, LetsADeadColumnRoundToAConstant) {
  for (float offset : {0.0F, 1.0F}) {
    for (int64_t i = 0; i < kRows * kColumns; i += kColumns) {
      exact[i] = offset + (offset == 0 ? 1e-30F : 1e-7F) * normal(engine);
      actual[i] = offset;
    }
    EXPECT_NEAR(measure(), 40, 1.5);
  }
}

TEST_F(OutputErrorTest, SeesADeadColumnComeAlive) {
  changeColumn(0, 1e-30F, 0, 0.1F);
  EXPECT_NEAR(measure(), 20, 1.5);
}

TEST_F(OutputErrorTest, IgnoresNoiseInAScoreThatIsAlwaysOff) {
  auto original = std::pair(exact, actual);
  // The other scores saturate only with the larger scale.
  for (float scale : {0.5F, 8.0F}) {
    std::tie(exact, actual) = original;
    makeScores(0, 5, -40, 5);
    for (int64_t column = 1; column < kColumns; ++column)
      makeScores(column, scale, 0);
    EXPECT_GT(measure(), 33);
  }
}

TEST_F(OutputErrorTest, SeesAScoreThatIsAlwaysOffFire) {
  for (int64_t column = 0; column < kColumns; ++column)
    makeScores(column, 5, column == 0 ? -40 : -5);
  EXPECT_GT(measure(), 30);
  for (int64_t i = 0; i < kRows * kColumns; i += 10 * kColumns)
    actual[i] = 0.9F;
  EXPECT_LT(measure(), 10);
}

TEST_F(OutputErrorTest, JudgesRareScoresApartFromOtherColumns) {
  makeScores(0, 3, -9, 1);
  changeColumn(1, 0.1F, 0.5F);
  EXPECT_LT(measure(), 12);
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

TEST_F(OutputErrorTest, SeesThroughASoftmaxThatIsSureOfEverySample) {
  // Each row's winner leads by about 12, and the logits' noise is 1.
  for (int64_t column = 0; column < kColumns; ++column)
    changeColumn(column, 1, 0, 1);
  for (std::vector<float> *values : {&exact, &actual}) {
    for (int64_t row = 0; row < kRows; ++row) {
      llvm::MutableArrayRef<float> scores(&(*values)[row * kColumns], kColumns);
      scores[row % kColumns] += 13;
      float sum = 0;
      for (float &score : scores)
        sum += score = std::exp(score);
      for (float &score : scores)
        score /= sum;
    }
  }
  EXPECT_LT(measure(), 22);
  EXPECT_GT(measure(), 13);

  // In 8-bit codes, the losers are all zero, which is no error.
  for (auto [code, probability] : llvm::zip_equal(actual, exact))
    code = std::round(probability * 256) / 256;
  EXPECT_GT(measure(), 35);
}
