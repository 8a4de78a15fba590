//===- Allocation.cpp - Shares a budget out for the least error -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Allocation.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>
#include <tuple>

using namespace mlir;
using namespace mlir::quantopt;

static size_t findCheapest(const std::vector<Offer> &offers) {
  return std::ranges::min_element(offers, {}, &Offer::cost) - offers.begin();
}

double quantopt::getLeastCost(llvm::ArrayRef<std::vector<Offer>> items) {
  double total = 0;
  for (const std::vector<Offer> &offers : items)
    total += offers[findCheapest(offers)].cost;
  return total;
}

void quantopt::takeBetterOffers(
    llvm::ArrayRef<std::vector<Offer>> items,
    llvm::MutableArrayRef<size_t> picks,
    llvm::function_ref<bool(size_t item, size_t offer)> accept) {
  // The rate of each change, the item, its offer so far, and the new one.
  std::priority_queue<std::tuple<double, size_t, size_t, size_t>> changes;
  auto listChanges = [&](size_t item) {
    Offer from = items[item][picks[item]];
    for (auto [number, to] : llvm::enumerate(items[item]))
      if (to.error < from.error)
        changes.emplace((from.error - to.error) /
                            std::max(to.cost - from.cost, 1.0),
                        item, picks[item], number);
  };
  for (size_t item = 0; item < items.size(); ++item)
    listChanges(item);
  while (!changes.empty()) {
    auto [rate, item, from, to] = changes.top();
    changes.pop();
    if (picks[item] != from || !accept(item, to))
      continue;
    picks[item] = to;
    listChanges(item);
  }
}

std::vector<size_t>
quantopt::pickOffers(llvm::ArrayRef<std::vector<Offer>> items, double budget) {
  std::vector<size_t> picks;
  llvm::append_range(picks, llvm::map_range(items, findCheapest));
  double left = budget - getLeastCost(items);
  takeBetterOffers(items, picks, [&](size_t item, size_t offer) {
    double cost = items[item][offer].cost - items[item][picks[item]].cost;
    if (cost > left)
      return false;
    left -= cost;
    return true;
  });
  return picks;
}
