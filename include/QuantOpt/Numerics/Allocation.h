//===- Allocation.h - Shares a budget out for the least error -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_ALLOCATION_H
#define QUANTOPT_NUMERICS_ALLOCATION_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <vector>

namespace mlir::quantopt {

/// One way to quantize a layer. The cost is in bits, or in time.
struct Offer {
  double cost, error;
};

/// The least that the `items` can cost together.
double getLeastCost(llvm::ArrayRef<std::vector<Offer>> items);

/// Goes through the changes to `picks`, which index each item's offers, in the
/// order of the error that they remove for their cost. It makes those that
/// `accept` allows. Until one is refused, the picks have the least error plus a
/// price on cost, as that price falls.
void takeBetterOffers(
    llvm::ArrayRef<std::vector<Offer>> items,
    llvm::MutableArrayRef<size_t> picks,
    llvm::function_ref<bool(size_t item, size_t offer)> accept);

/// Starts from the cheapest offers, and takes better ones as long as all
/// together cost at most `budget`.
std::vector<size_t> pickOffers(llvm::ArrayRef<std::vector<Offer>> items,
                               double budget);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_ALLOCATION_H
