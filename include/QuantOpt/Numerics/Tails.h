//===- Tails.h - What the largest values of a histogram mean --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_TAILS_H
#define QUANTOPT_NUMERICS_TAILS_H

#include "QuantOpt/Numerics/Histogram.h"

namespace mlir::quantopt {

/// `values` without a tail that would leave nearly all of them a few steps of a
/// grid of `bits`. Nothing if they have no such tail.
std::optional<Histogram> cutWildTail(const Histogram &values, unsigned bits);

/// How many times wider than `values` a grid of `bits` should be, to have the
/// least squared error on more values like them. That is 1 unless they are few
/// or their tail is heavy.
double predictRoom(const Histogram &values, unsigned bits);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_TAILS_H
