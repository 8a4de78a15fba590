//===- ObjectiveTest.cpp - Tests of comparing two models ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Objective.h"

#include "gtest/gtest.h"

#include <random>

using namespace mlir::quantopt;

TEST(Objective, ThePriceWeighsCostAgainstError) {
  Objective fast{.error = 5, .cost = 1}, exact{.error = 1, .cost = 2};
  EXPECT_TRUE(exact.beats(fast, /*price=*/1));
  EXPECT_FALSE(fast.beats(exact, /*price=*/1));
  EXPECT_TRUE(fast.beats(exact, /*price=*/2));
  EXPECT_FALSE(fast.beats(fast, /*price=*/1));
}

TEST(Objective, AGainWithinItsNoiseGoesToTheCheaperModel) {
  Objective cheap{.error = 10, .cost = 1, .sampleErrors = {1, 4, 2, 3}};
  Objective lucky{.error = 9, .cost = 1.01, .sampleErrors = {4, 1, 3, 1}};
  EXPECT_FALSE(lucky.beats(cheap, /*price=*/1));
  EXPECT_TRUE(cheap.beats(lucky, /*price=*/1));
  // The same gain counts if every sample has it.
  lucky.sampleErrors = cheap.sampleErrors;
  EXPECT_TRUE(lucky.beats(cheap, /*price=*/1));
}

TEST(Objective, NoiseDoesNotExcuseAHugeLoss) {
  Objective ruined{.error = 1e4, .cost = 1, .sampleErrors = {1, 0}};
  Objective good{.error = 1, .cost = 1.01, .sampleErrors = {0, 1}};
  EXPECT_FALSE(ruined.beats(good, /*price=*/1));
  EXPECT_TRUE(good.beats(ruined, /*price=*/1));
}

/// A normal variable passes its standard deviation 16% of the time.
TEST(Objective, AnEqualModelWinsByChanceOneTimeInSix) {
  std::mt19937_64 random(1); // NOLINT(bugprone-random-generator-seed)
  std::gamma_distribution<> draw(4);
  int wins = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Objective pair[] = {{.error = 0}, {.error = 0}};
    for (int sample = 0; sample < 200; ++sample) {
      double difficulty = draw(random);
      for (Objective &model : pair)
        model.error +=
            model.sampleErrors.emplace_back(difficulty * draw(random));
    }
    wins += pair[0].beats(pair[1], /*price=*/1);
  }
  EXPECT_NEAR(wins / 2000.0, 0.16, 0.03);
}

TEST(Objective, NoErrorAtAllHasAFiniteWorth) {
  Objective exact{.error = 1e-20, .cost = 2, .sampleErrors = {0, 0}};
  Objective rounded{.sampleErrors = {1, 2}};
  EXPECT_TRUE(exact.beats(rounded, /*price=*/1));
  EXPECT_TRUE(rounded.beats(exact, /*price=*/2));
}
