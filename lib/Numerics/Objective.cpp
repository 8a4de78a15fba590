//===- Objective.cpp - Comparing two quantized models ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Objective.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace mlir::quantopt;

/// The standard error of `log(sum(lhs) / sum(rhs))` for paired samples, by the
/// delta method. A sample that is hard for both models adds little to it.
static double getStandardError(const std::vector<double> &lhs,
                               const std::vector<double> &rhs) {
  double lhsTotal = llvm::sum_of(lhs), rhsTotal = llvm::sum_of(rhs);
  double variance = 0;
  for (auto [left, right] : llvm::zip(lhs, rhs))
    variance += std::pow(left / lhsTotal - right / rhsTotal, 2);
  // A model without any error has no shares.
  return std::isfinite(variance) ? std::sqrt(variance) : 0;
}

bool Objective::beats(const Objective &other, double price) const {
  auto [smaller, larger] = std::minmax(error, other.error);
  double gain =
      (other.error - error) / larger + price * std::log(other.cost / cost);
  double noise =
      smaller / larger * getStandardError(sampleErrors, other.sampleErrors);
  return gain > (cost < other.cost ? -noise : noise);
}
