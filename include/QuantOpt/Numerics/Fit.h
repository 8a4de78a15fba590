//===- Fit.h - Ranges that follow each sample -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_FIT_H
#define QUANTOPT_NUMERICS_FIT_H

#include "QuantOpt/Numerics/Grid.h"
#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace mlir::quantopt {

/// The constants by which `quantopt.fit` chooses the scale of a sample.
struct FitRule {
  FitRule(const Grid &grid, float leastFill);

  static constexpr float kMinScale = 0x1p-60f;
  /// A value needs a scale of the larger of its products with these. One is 0
  /// if that side of zero has no codes.
  float above, below;
  /// A sample whose need lies between these keeps the `usual` scale.
  float least, usual;
};

/// The usual grid of a `quantopt.fit`, and the share of it that a sample has to
/// fill to keep it.
struct FittedRange {
  /// However common such samples are, none gives up more than three bits.
  static constexpr float kMinFill = 0.125;

  Grid grid;
  float leastFill;
};

/// How new data may differ from the samples, besides being louder or quieter.
struct Unknowns {
  /// At other sizes, a peak says less of the signal under it. So no sample
  /// gives up more than one bit, and each side of zero gets more codes.
  bool sizes = false;
  /// Negative values get some codes even if no sample had any.
  bool signs = false;
};

/// The smallest and the largest value that a tensor had in each sample.
class Peaks {
public:
  void add(llvm::ArrayRef<float> sample);
  bool empty() const { return highs.empty(); }

  /// A range that nearly all samples like these keep, since any other sample is
  /// computed twice. It is `room` times as wide as they need.
  FittedRange chooseRange(CodeType type, double room,
                          Unknowns unknowns = {}) const;

  template <typename Archive>
  void transfer(Archive &archive) {
    archive(lows, highs);
  }

private:
  /// Both are magnitudes.
  std::vector<float> lows, highs;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_FIT_H
