//===- RangeSearch.h - Choosing a scale and a zero point ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_RANGESEARCH_H
#define QUANTOPT_NUMERICS_RANGESEARCH_H

#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/Histogram.h"

namespace mlir::quantopt {

enum class RangeMethod {
  /// The least squared error, by exhaustive search.
  L2,
  /// The smallest grid that spans the data.
  MinMax,
};

struct RangeOptions {
  RangeMethod method = RangeMethod::L2;
  /// At most 16 bits wide.
  CodeType type;
  /// Fixes the zero point at the middle code, or at the lowest one for data
  /// that is never negative.
  bool symmetric = false;
};

/// Chooses the grid for a tensor with the given statistics. Zero is always on
/// the grid, and the scale is a finite, positive f32.
Grid chooseGrid(const Histogram &histogram, const RangeOptions &options);

/// Chooses the grid that spans weights in `[min, max]`. A signed type gives a
/// symmetric grid without its lowest code, and an unsigned one an affine grid.
Grid chooseWeightGrid(float min, float max, CodeType type);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_RANGESEARCH_H
