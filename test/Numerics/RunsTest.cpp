//===- RunsTest.cpp - Tests of the proof that 16-bit sums are exact -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Runs.h"
#include "Random.h"

#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>

using namespace mlir::quantopt;

/// Whether some input overflows a 16-bit sum, when `vpmaddubsw` takes `steps`
/// words of four `weights`. A sum is linear in its inputs, so 0 and 255 are the
/// only ones to try.
static bool canOverflow(llvm::ArrayRef<int8_t> weights, int64_t steps) {
  for (; !weights.empty(); weights = weights.drop_front(4 * steps)) {
    for (int inputs = 0; inputs < 1 << 4 * steps; ++inputs) {
      int halves[2] = {};
      for (int64_t i = 0; i < 4 * steps; ++i)
        halves[i % 4 >= 2] += (inputs >> i & 1) * 255 * weights[i];
      if (!llvm::isInt<16>(halves[0]) || !llvm::isInt<16>(halves[1]))
        return true;
    }
  }
  return false;
}

/// Checks that `split` leaves a safe column, loses nothing, and moves weights
/// only out of a column that needs it.
static void checkSplit(const std::vector<int8_t> &weights, int64_t steps) {
  std::vector<int8_t> dense = weights;
  llvm::SmallVector<Runs::Outlier> outliers = Runs{steps}.split(dense);
  ASSERT_FALSE(canOverflow(dense, steps));
  ASSERT_EQ(!outliers.empty(), canOverflow(weights, steps));
  for (Runs::Outlier outlier : outliers)
    ASSERT_EQ(std::exchange(dense[outlier.index], outlier.weight), 0);
  ASSERT_EQ(dense, weights);
}

TEST(Runs, SplitsExactlyThePairsThatCanOverflow) {
  for (int bytes = 0; bytes < 1 << 16; ++bytes) {
    auto a = static_cast<int8_t>(bytes), b = static_cast<int8_t>(bytes >> 8);
    ASSERT_NO_FATAL_FAILURE(checkSplit({a, b, 0, 0}, 1));
    ASSERT_NO_FATAL_FAILURE(checkSplit({1, -1, a, b}, 1));
  }
}

TEST(Runs, SplitsExactlyTheRunsOfTwoStepsThatCanOverflow) {
  constexpr int8_t kNearBounds[] = {-128, -65, -64, -33, -32, -1, 0,
                                    1,    32,  33,  64,  65,  127};
  for (int8_t a : kNearBounds)
    for (int8_t b : kNearBounds)
      for (int8_t c : kNearBounds)
        for (int8_t d : kNearBounds)
          ASSERT_NO_FATAL_FAILURE(checkSplit({a, b, c, a, c, d, 32, b}, 2));
}

TEST(Runs, MovesOutWeightsThatAreTooWide) {
  std::vector<int8_t> weights = {7, 8, -8, -9};
  EXPECT_EQ(Runs{1}.split(weights, /*denseBits=*/4).size(), 2u);
  EXPECT_EQ(weights, (std::vector<int8_t>{7, 0, -8, 0}));
}

TEST(Runs, FindsAScaleThatIsSafeAndNearlyTheFinest) {
  // Each tap is padded to whole runs.
  constexpr int64_t kTaps = 2, kChannels = 13, kPadded = 16;
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::vector<float> weights = flatten(drawNormal(kChannels, kTaps, seed));
    for (Runs runs : {Runs{1}, Runs{2}, Runs{1, /*isUnordered=*/true}}) {
      auto overflowsAt = [&](double scale) {
        std::vector<int8_t> codes(kTaps * kPadded);
        for (int64_t i = 0; i < kTaps * kChannels; ++i) {
          double code = std::round(weights[i] / scale);
          // The worst partner for an unordered weight is its equal.
          if (std::abs(code) > (runs.isUnordered ? 64 : 127))
            return true;
          codes[i / kChannels * kPadded + i % kChannels] =
              static_cast<int8_t>(code);
        }
        return canOverflow(codes, runs.steps);
      };
      double scale = runs.getSafeScale(weights, kChannels);
      ASSERT_FALSE(overflowsAt(scale));
      ASSERT_TRUE(overflowsAt(0.95 * scale));
    }
  }
}
