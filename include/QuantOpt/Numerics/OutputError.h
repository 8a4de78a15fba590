//===- OutputError.h - How far a result is from another -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_OUTPUTERROR_H
#define QUANTOPT_NUMERICS_OUTPUTERROR_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>

namespace mlir::quantopt {

/// Adds up the error in one result of a model, over samples.
///
/// Logits often share a large offset that carries no information, and that
/// would hide an error which changes every answer. So the error is also taken
/// with the mean of each row removed, and the worse of the two counts.
class OutputError {
public:
  /// Rows have `rowSize` values. Exact values that are not finite are left out.
  void add(llvm::ArrayRef<float> exact, llvm::ArrayRef<float> actual,
           int64_t rowSize);
  /// The error's energy over the signal's, between 1e-20 and 1e20.
  double getRatio() const;

private:
  struct Energies {
    double signal = 0, error = 0;
  };
  Energies plain, centered;
};

/// The signal-to-quantization-noise ratio in decibels, and back.
double toDecibels(double errorRatio);
double toErrorRatio(double decibels);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_OUTPUTERROR_H
