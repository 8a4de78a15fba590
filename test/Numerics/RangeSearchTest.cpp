//===- RangeSearchTest.cpp - Tests of the range search --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/RangeSearch.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir::quantopt;

static Grid choose(llvm::ArrayRef<float> values, const RangeOptions &options) {
  Histogram histogram;
  histogram.add(values);
  return chooseGrid(histogram, options);
}

static double getSquaredError(llvm::ArrayRef<float> values, const Grid &grid) {
  double total = 0;
  for (float value : values)
    total += std::pow(grid.dequantize(grid.quantize(value)) - value, 2);
  return total;
}

TEST(RangeSearch, L2IsAsGoodAsTryingEveryGridOnTheValues) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    std::student_t_distribution<float> heavyTailed(3);
    std::vector<float> values(500);
    for (float &value : values)
      value = heavyTailed(random) + static_cast<float>(seed);
    CodeType type{3, /*isSigned=*/false};
    double top = choose(values, {RangeMethod::MinMax, type}).scale;
    double best = INFINITY;
    for (int multiple = 1; multiple <= 2048; ++multiple)
      for (int zeroPoint = 0; zeroPoint < 8; ++zeroPoint)
        best = std::min(best, getSquaredError(values, {top * multiple / 2048,
                                                       zeroPoint, 0, 7}));
    EXPECT_NEAR(
        getSquaredError(values, choose(values, {RangeMethod::L2, type})) / best,
        1, 1e-3);
  }
}

TEST(RangeSearch, DegenerateTensorsGetAValidScale) {
  for (float value : {0.0f, 1e-44f, 5.0f, -5.0f, 3.4e38f}) {
    Grid grid = choose({value, value}, {});
    EXPECT_TRUE(isValidScale(grid.scale)) << value;
    EXPECT_EQ(grid.dequantize(grid.quantize(0)), 0) << value;
    EXPECT_NEAR(grid.dequantize(grid.quantize(value)), value, grid.scale / 2);
  }
  EXPECT_TRUE(isValidScale(choose({}, {}).scale));
}

TEST(RangeSearch, SymmetricGridsCoverSkewedData) {
  Grid skewed =
      choose({-1, 10}, {RangeMethod::L2, {8, false}, /*symmetric=*/true});
  EXPECT_EQ(skewed.zeroPoint, 128);
  EXPECT_NEAR(skewed.dequantize(skewed.max), 10, 0.05);
  EXPECT_EQ(choose({0, 10}, {RangeMethod::L2, {8, true}, /*symmetric=*/true})
                .zeroPoint,
            -128);
}

TEST(RangeSearch, WeightGridsSpanTheWeights) {
  EXPECT_EQ(chooseWeightGrid(-254, 1, {8, true}), (Grid{2, 0, -127, 127}));
  EXPECT_EQ(chooseWeightGrid(-5, 250, {8, false}), (Grid{1, 5, 0, 255}));
}
