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

static constexpr RangeMethod kMethods[] = {
    RangeMethod::L2,     RangeMethod::L1,         RangeMethod::L2Approx,
    RangeMethod::MinMax, RangeMethod::Percentile, RangeMethod::KL};

/// The integral of `|x - nearest level|^power` over `[low, high]`, level by
/// level.
static double integrate(double low, double high, const Grid &grid, int power) {
  auto primitive = [&](double x) {
    return x * (power == 1 ? std::abs(x) : x * x) / (power + 1);
  };
  double total = 0;
  for (int64_t code = grid.min; code <= grid.max; ++code) {
    double level = static_cast<double>(code - grid.zeroPoint) * grid.scale;
    double from =
        code == grid.min ? low : std::max(low, level - grid.scale / 2);
    double to =
        code == grid.max ? high : std::min(high, level + grid.scale / 2);
    if (from < to)
      total += primitive(to - level) - primitive(from - level);
  }
  return total;
}

/// The error of a grid, bin by bin, with nothing shared with the search.
static double getError(const Histogram &histogram,
                       llvm::ArrayRef<Histogram::Bin> bins, const Grid &grid,
                       int power) {
  double total = 0;
  for (Histogram::Bin bin : bins) {
    if (bin.key == 0)
      continue;
    double near = Histogram::getEdge(bin.key);
    double far = std::clamp(Histogram::getEdge(bin.key + 1), histogram.getMin(),
                            histogram.getMax());
    // A bin that only holds the extreme value at its edge has no width.
    far = far == near ? near * (1 + 1e-9) : far;
    total += static_cast<double>(bin.count) / std::abs(far - near) *
             integrate(std::min(near, far), std::max(near, far), grid, power);
  }
  return total;
}

/// By turns: two-sided, spiky, positive, negative, single-bin and empty.
static Histogram makeHistogram(unsigned seed) {
  std::mt19937 random(seed);
  std::student_t_distribution<float> heavyTailed(2);
  unsigned kind = seed % 6;
  Histogram histogram;
  for (unsigned i = 0; i < (kind == 5 ? 0 : kind == 4 ? 1 : 24); ++i) {
    float value = heavyTailed(random);
    if (kind == 2 || kind == 3)
      value = kind == 2 ? std::max(value, 0.0f) : -std::abs(value);
    size_t count = kind == 1 && i % 8 == 0 ? 100000 : 1 + random() % 20;
    histogram.add(std::vector<float>(count, value));
  }
  return histogram;
}

TEST(RangeSearch, FindsTheMinimumThatBruteForceFinds) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    Histogram histogram = makeHistogram(seed);
    llvm::SmallVector<Histogram::Bin> bins = histogram.getBins();
    int power = 1 + seed / 6 % 2;
    RangeOptions options{.method = RangeMethod::MinMax,
                         .type = {2 + seed / 12 % 3, seed % 7 < 3},
                         .symmetric = seed % 5 == 0};
    Grid spanning = chooseGrid(histogram, options);
    double least = INFINITY;
    Grid grid = spanning;
    for (int multiple = 1; multiple <= 2048; ++multiple) {
      grid.scale = static_cast<float>(spanning.scale * multiple / 2048);
      for (grid.zeroPoint = grid.min; grid.zeroPoint <= grid.max;
           ++grid.zeroPoint)
        if (!options.symmetric || grid.zeroPoint == spanning.zeroPoint)
          least = std::min(least, getError(histogram, bins, grid, power));
    }

    options.method = power == 1 ? RangeMethod::L1 : RangeMethod::L2;
    Grid chosen = chooseGrid(histogram, options);
    double error = getError(histogram, bins, chosen, power);
    double rounding = 1e-7 * least + 1e-9;
    EXPECT_LE(error, least + rounding) << "seed " << seed;
    // Where the best scale is small, the search has more candidates.
    if (chosen.scale > spanning.scale / 16)
      EXPECT_GE(error, least - rounding) << "seed " << seed;
  }
}

TEST(RangeSearch, EveryMethodObeysEveryOption) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    Histogram histogram = makeHistogram(seed);
    for (RangeMethod method : kMethods) {
      RangeOptions options{.method = method,
                           .type = {2 + seed % 15, seed % 4 < 2},
                           .symmetric = seed % 7 < 3,
                           .powerOfTwo = seed % 11 < 4,
                           .minScale = seed % 13 < 6 ? 0.03 : 0};
      Grid grid = chooseGrid(histogram, options);
      int exponent = 0;
      EXPECT_TRUE(isValidScale(grid.scale) && grid.scale >= options.minScale);
      EXPECT_TRUE(!options.powerOfTwo ||
                  std::frexp(grid.scale, &exponent) == 0.5);
      EXPECT_TRUE(grid.min <= grid.zeroPoint && grid.zeroPoint <= grid.max);
      if (options.symmetric)
        EXPECT_EQ(grid.zeroPoint - grid.min,
                  histogram.getMin() < 0 ? 1 << (options.type.bits - 1) : 0);
    }
  }
}

TEST(RangeSearch, DegenerateTensorsComeBack) {
  for (RangeMethod method : kMethods) {
    for (float value : {0.0f, 1e-44f, 1.0f, 5.0f, -5.0f, 3.4e38f}) {
      Grid grid = chooseGrid({value, value}, {method});
      EXPECT_TRUE(isValidScale(grid.scale)) << value;
      EXPECT_NEAR(grid.dequantize(grid.quantize(value)), value, grid.scale / 2)
          << static_cast<int>(method);
    }
  }
}

TEST(RangeSearch, MethodsThatClipClipBothSides) {
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal;
  std::vector<float> values(20000);
  for (float &value : values)
    value = normal(random);
  values[0] = -9;
  values[1] = 9;
  for (RangeMethod method : kMethods) {
    Grid grid = chooseGrid(
        values, {.method = method, .type = {4, false}, .percentile = 99});
    for (double end : {-grid.dequantize(grid.min), grid.dequantize(grid.max)})
      EXPECT_NEAR(end, method == RangeMethod::MinMax ? 9 : 2.7, 1)
          << static_cast<int>(method);
  }
}

TEST(RangeSearch, AHugeOutlierLeavesTheRestItsResolution) {
  std::vector<float> values(100000);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(i) / 1e5f;
  values[0] = 3e38f;
  Grid grid = chooseGrid(values, {RangeMethod::Percentile});
  EXPECT_NEAR(grid.scale * 255, 1, 0.001);
  values[0] = 1e4f;
  EXPECT_NEAR(chooseGrid(values, {RangeMethod::L1}).scale * 255, 1, 0.02);
}

TEST(RangeSearch, SymmetricGridsCoverSkewedData) {
  Grid skewed = chooseGrid({-1, 10}, {.symmetric = true});
  EXPECT_EQ(skewed.zeroPoint, 128);
  EXPECT_NEAR(skewed.dequantize(skewed.max), 10, 0.05);
}

TEST(RangeSearch, BalancedGridsSpanTheWeights) {
  RangeOptions options{
      .method = RangeMethod::MinMax, .type = {8, true}, .balanced = true};
  EXPECT_EQ(chooseGrid({1, 254}, options), (Grid{2, 0, -127, 127}));
  options.type.isSigned = false;
  EXPECT_EQ(chooseGrid({-5, 250}, options), (Grid{1, 5, 0, 255}));
}
