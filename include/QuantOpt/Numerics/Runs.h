//===- Runs.h - Products that add up in 16 bits ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_RUNS_H
#define QUANTOPT_NUMERICS_RUNS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace mlir::quantopt {

/// How `vpmaddubsw` groups the weights of one output channel. It takes a *step*
/// of four, and gives a 16-bit sum for each pair. A *run* is the weights that
/// meet in one such sum before it is widened. With two steps, the runs are:
///
///   weight   0 1 2 3   4 5 6 7   8 9 ...
///   run      0 0 1 1   0 0 1 1   2 2 ...
///
/// Inputs are at most 255, and 255 * 128 fits in 16 bits where 255 * 129 does
/// not. So a run is exact for all inputs if and only if its positive weights
/// sum to at most 128, and its negative ones to at least -128.
struct Runs {
  static constexpr int64_t kStepDepth = 4;
  static constexpr int64_t kMaxSteps = 2;
  static constexpr int64_t kLimit = 128;

  struct Outlier {
    int64_t index;
    int8_t weight;
  };

  int64_t steps = 1;
  /// Whether a run of one step may be any two weights of a column.
  bool isUnordered = false;

  /// The longest runs that do not cross from one tap of a window to the next.
  static Runs getLongest(int64_t channels);

  int64_t getLength() const { return 2 * steps; }
  /// The run that the weight with this index belongs to.
  int64_t getRun(int64_t index) const {
    return index / (kStepDepth * steps) * 2 + index / 2 % 2;
  }

  /// The finest scale at which `column`, however each weight rounds, keeps the
  /// bound. `column` holds one tap after another, each of `channels` weights.
  double getSafeScale(llvm::ArrayRef<float> column, int64_t channels) const;

  /// Makes `column`, whose size is a multiple of the runs' span, keep the bound
  /// by moving its largest weights out. Weights that need more than `denseBits`
  /// bits always move.
  llvm::SmallVector<Outlier> split(llvm::MutableArrayRef<int8_t> column,
                                   unsigned denseBits = 8) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_RUNS_H
