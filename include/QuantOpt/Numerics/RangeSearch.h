//===- RangeSearch.h - Choosing a scale and a zero point ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_RANGESEARCH_H
#define QUANTOPT_NUMERICS_RANGESEARCH_H

#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/Histogram.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {

enum class RangeMethod {
  /// The least squared or absolute error, by exhaustive search.
  L2,
  L1,
  /// Walks both ends inwards by quantiles while the squared error is low.
  L2Approx,
  /// The smallest grid that spans the data.
  MinMax,
  /// The smallest grid that spans all but the tails.
  Percentile,
  /// The least Kullback-Leibler divergence, by exhaustive search.
  KL,
};

/// Takes `l2`, `l1`, `l2-approx`, `minmax`, `percentile` and `kl`.
llvm::Expected<RangeMethod> parseRangeMethod(llvm::StringRef name);

struct RangeOptions {
  RangeMethod method = RangeMethod::L2;
  CodeType type = {};
  /// Fixes the zero point at the middle code, or at the lowest one for data
  /// that is never negative.
  bool symmetric = false;
  /// For a signed type: fixes the zero point at 0 and leaves out the lowest
  /// code, as kernels like their weights.
  bool balanced = false;
  bool powerOfTwo = false;
  /// A floor on the scale. Consumers that hold it in f16 need 6.1e-5.
  double minScale = 0;
  /// The share of the values, in percent, that `Percentile` keeps.
  double percentile = 99.99;
  /// The range is this many times what the method finds, for unseen values.
  double room = 1;
  /// Whether a histogram's own tail can ask for more room than that.
  bool extrapolates = false;

  /// The functions below take only options that pass this.
  llvm::Error check() const;
};

/// Chooses the grid for a tensor with the given statistics. Zero is always on
/// the grid, and the scale is a finite, positive f32.
Grid chooseGrid(const Histogram &histogram, const RangeOptions &options);

/// The same for values that are at hand, and finite.
Grid chooseGrid(llvm::ArrayRef<float> values, const RangeOptions &options);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_RANGESEARCH_H
