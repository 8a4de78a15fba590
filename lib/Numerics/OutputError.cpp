//===- OutputError.cpp - How far a result is from another -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/OutputError.h"

#include <cmath>

using namespace mlir::quantopt;

/// A shorter row is more likely a few quantities than a distribution.
static constexpr int64_t kMinRowToCenter = 8;
static constexpr double kMinRatio = 1e-20;

void OutputError::add(llvm::ArrayRef<float> exact, llvm::ArrayRef<float> actual,
                      int64_t rowSize) {
  for (size_t first = 0; first < exact.size(); first += rowSize) {
    Energies sums, squares;
    double count = 0;
    for (size_t i = first; i < first + rowSize; ++i) {
      if (!std::isfinite(exact[i]))
        continue;
      double signal = exact[i], error = signal - actual[i];
      sums = {sums.signal + signal, sums.error + error};
      squares = {squares.signal + signal * signal,
                 squares.error + error * error};
      ++count;
    }
    plain = {plain.signal + squares.signal, plain.error + squares.error};
    if (count < kMinRowToCenter)
      continue;
    centered.signal += squares.signal - sums.signal * sums.signal / count;
    centered.error += squares.error - sums.error * sums.error / count;
  }
}

double OutputError::getRatio() const {
  double ratio = plain.error == 0 ? 0 : plain.error / plain.signal;
  // Constant rows leave only rounding behind.
  if (centered.signal > 1e-10 * plain.signal)
    ratio = std::max(ratio, centered.error / centered.signal);
  // This also takes a NaN for the worst.
  return ratio < 1 / kMinRatio ? std::max(ratio, kMinRatio) : 1 / kMinRatio;
}

double mlir::quantopt::toDecibels(double errorRatio) {
  return -10 * std::log10(errorRatio);
}

double mlir::quantopt::toErrorRatio(double decibels) {
  return std::pow(10, -decibels / 10);
}
