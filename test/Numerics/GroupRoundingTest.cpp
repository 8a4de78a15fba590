//===- GroupRoundingTest.cpp - Tests of rounding in groups ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/GroupRounding.h"
#include "QuantOpt/Numerics/Rounding.h"
#include "Random.h"

#include <gtest/gtest.h>

using namespace mlir::quantopt;
using Eigen::MatrixXd;

static BlockFormat getIntegers(unsigned bits, bool isSigned = true) {
  CodeType type{bits, isSigned};
  return {{static_cast<float>(type.max())}, type, ScaleKind::BF16};
}

static const BlockFormat kFormats[] = {
    getIntegers(2),
    getIntegers(4),
    getIntegers(8),
    getIntegers(3, /*isSigned=*/false),
    getIntegers(8, /*isSigned=*/false),
    {kNF4, {4}, ScaleKind::BF16},
    {kE2M1, {4}, ScaleKind::E8M0Floor},
    {kE2M1, {4}, ScaleKind::E4M3},
    {kE4M3, {8, true}, ScaleKind::E8M0Floor}};

static BlockFormat::Block getBlock(const GroupedWeights &weights, int64_t row,
                                   int64_t column) {
  return weights.blocks[row / weights.groupSize * weights.columns + column];
}

static MatrixXd decode(const GroupedWeights &weights) {
  int64_t columns = weights.columns;
  return MatrixXd::NullaryExpr(std::ssize(weights.codes) / columns, columns,
                               [&](int64_t row, int64_t column) {
                                 return weights.format.decode(
                                     weights.codes[row * columns + column],
                                     getBlock(weights, row, column));
                               });
}

/// The distance from `value` to the nearest of all codes of a block.
static double findDistance(double value, const BlockFormat &format,
                           BlockFormat::Block block) {
  double least = HUGE_VAL;
  for (int64_t code = format.type.min(); code <= format.type.max(); ++code)
    least = std::fmin(least, std::abs(value - format.decode(code, block)));
  return least;
}

static GroupedWeights roundToNearest(const MatrixXd &weights,
                                     const BlockFormat &format, int64_t size,
                                     double *error = nullptr) {
  LayerMatrix matrix{.channels = weights.rows(), .weights = flatten(weights)};
  GroupRounder rounder(matrix, format, size);
  double reported = rounder.roundToNearest(matrix);
  if (error)
    *error = reported;
  return rounder.take();
}

TEST(GroupRounding, PicksTheNearestCodesAndReportsTheirError) {
  MatrixXd weights = drawNormal(75, 67);
  for (const BlockFormat &format : kFormats) {
    for (int64_t size : {int64_t{1}, int64_t{32}, INT64_MAX}) {
      double reported = 0;
      GroupedWeights result = roundToNearest(weights, format, size, &reported);
      MatrixXd errors = (weights - decode(result)).cwiseAbs();
      EXPECT_NEAR(errors.squaredNorm() / weights.squaredNorm(), reported,
                  1e-4 * reported);
      for (int64_t column : {0, 63, 66})
        for (int64_t row = 0; row < weights.rows(); ++row)
          ASSERT_NEAR(errors(row, column),
                      findDistance(weights(row, column), result.format,
                                   getBlock(result, row, column)),
                      1e-5);
    }
  }
}

TEST(GroupRounding, ComesCloseToTheBestOfAllScales) {
  MatrixXd weights = drawNormal(32, 40);
  for (auto [format, slack] :
       {std::pair(getIntegers(2), 1.05), std::pair(getIntegers(4), 1.1),
        std::pair(BlockFormat{kNF4, {4}, ScaleKind::BF16}, 1.1),
        std::pair(BlockFormat{kE2M1, {4}, ScaleKind::E8M0Floor}, 1.001)}) {
    double best = 0;
    for (auto column : weights.colwise()) {
      double least = HUGE_VAL;
      // Scales further from the one that spans the group are useless.
      double full = column.cwiseAbs().maxCoeff() / format.element.max;
      for (uint32_t scale = 0; scale >> format.getScaleBits() == 0; ++scale) {
        if (!(std::abs(std::log2(std::abs(format.decodeScale(scale)) / full)) <
              3))
          continue;
        if (!format.type.isSigned && format.decodeScale(scale) < 0)
          continue;
        double error = 0;
        for (double weight : column)
          error += std::pow(findDistance(weight, format, {scale}), 2);
        least = std::min(least, error);
      }
      best += least;
    }
    double own =
        (weights - decode(roundToNearest(weights, format, 32))).squaredNorm();
    EXPECT_GE(own / best, 0.9999);
    EXPECT_LE(own / best, slack);
  }
}

TEST(GroupRounding, TakesZerosAndExtremeSizes) {
  MatrixXd weights = drawNormal(32, 3);
  weights.col(1).setZero();
  for (const BlockFormat &format : kFormats) {
    for (double size : {1e-6, 1.0, 1e30}) {
      MatrixXd decoded = decode(roundToNearest(size * weights, format, 16));
      EXPECT_TRUE(decoded.col(1).isZero(0));
      EXPECT_LT((decoded / size - weights).norm(), 0.4 * weights.norm());
    }
    EXPECT_LT(decode(roundToNearest(1e-42 * weights, format, 16)).norm(),
              1e-35);
  }
}

/// Groups of 48 cross the strips of the covariance, and a whole column of 200
/// is too long for its trials to run GPTQ.
TEST(GroupRounding, CancelsErrorsAcrossGroups) {
  constexpr int64_t kDepth = 200;
  MatrixXd weights = drawNormal(kDepth, 70);
  MatrixXd fresh = drawCorrelated(kDepth, 200, 8, 0.1, /*seed=*/1);
  LayerMatrix matrix{.channels = kDepth, .weights = flatten(weights)};
  Covariance covariance(1, kDepth, std::vector<float>(kDepth),
                        /*areAlike=*/false);
  covariance.add(flatten(drawCorrelated(kDepth, 1000, 8, 0.1)));
  auto measure = [&](const GroupedWeights &result) {
    return ((weights - decode(result)).transpose() * fresh).squaredNorm();
  };
  for (const BlockFormat &format : kFormats) {
    for (int64_t size : {16, 48, 200}) {
      GroupRounder rounder(matrix, format, size);
      covariance.round(matrix, {}, rounder);
      EXPECT_LT(measure(rounder.take()) /
                    measure(roundToNearest(weights, format, size)),
                0.1);
    }
  }
}
