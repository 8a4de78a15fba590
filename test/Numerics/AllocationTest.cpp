//===- AllocationTest.cpp - The choice among offers -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Allocation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir::quantopt;

using Items = std::vector<std::vector<Offer>>;

/// Errors mostly fall with the cost, but some offers are poor ones.
static Items drawItems(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> uniform(0.2, 2);
  Items items(2 + random() % 4);
  for (std::vector<Offer> &offers : items) {
    double size = 100 * uniform(random), effect = std::pow(uniform(random), 4);
    for (int bits = 0, count = 1 + static_cast<int>(random() % 5); bits < count;
         ++bits)
      offers.push_back({size * (bits + uniform(random)),
                        effect * uniform(random) * std::pow(0.25, bits)});
  }
  return items;
}

static Offer addUp(const Items &items, llvm::ArrayRef<size_t> picks) {
  Offer total{0, 0};
  for (size_t item = 0; item < items.size(); ++item)
    total = {total.cost + items[item][picks[item]].cost,
             total.error + items[item][picks[item]].error};
  return total;
}

/// The least error of any picks within the budget, by trying them all.
static double findLeastError(llvm::ArrayRef<std::vector<Offer>> items,
                             double budget) {
  if (items.empty())
    return budget >= -1e-9 ? 0 : HUGE_VAL;
  double least = HUGE_VAL;
  for (Offer offer : items.front())
    least = std::min(least, offer.error + findLeastError(items.drop_front(),
                                                         budget - offer.cost));
  return least;
}

TEST(Allocation, EachStepHasTheLeastErrorForItsCost) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Items items = drawItems(seed);
    std::vector<size_t> picks = pickOffers(items, getLeastCost(items));
    auto check = [&](size_t, size_t) {
      Offer total = addUp(items, picks);
      EXPECT_NEAR(total.error, findLeastError(items, total.cost), 1e-9) << seed;
      return true;
    };
    takeBetterOffers(items, picks, check);
    EXPECT_NEAR(addUp(items, picks).error, findLeastError(items, HUGE_VAL),
                1e-9);
  }
}

TEST(Allocation, KeepsAnyBudgetAndWastesLessThanOneStep) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Items items = drawItems(seed);
    double largestStep = 0;
    for (const std::vector<Offer> &offers : items)
      for (Offer from : offers)
        for (Offer to : offers)
          largestStep = std::max(largestStep, to.cost - from.cost);
    for (double factor : {1.1, 1.5, 2.0, 3.0}) {
      double budget = factor * getLeastCost(items);
      Offer total = addUp(items, pickOffers(items, budget));
      EXPECT_LE(total.cost, budget) << seed;
      EXPECT_LE(total.error, findLeastError(items, budget - largestStep) + 1e-9)
          << seed;
    }
  }
}

TEST(Allocation, GoesOnPastARefusedChange) {
  Items items = {{{0, 100}, {50, 0}}, {{0, 1}, {10, 0}}};
  EXPECT_EQ(pickOffers(items, 20), (std::vector<size_t>{0, 1}));
}
