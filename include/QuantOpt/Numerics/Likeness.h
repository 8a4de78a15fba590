//===- Likeness.h - How much samples repeat each other --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_LIKENESS_H
#define QUANTOPT_NUMERICS_LIKENESS_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <vector>

namespace mlir::quantopt {

/// Finds out whether samples are near copies of one another, as the frames of a
/// video or the steps of a slow signal are. Their order plays no part.
class Likeness {
public:
  /// Adds a sample. Only a few of its values are kept.
  void add(llvm::ArrayRef<llvm::ArrayRef<float>> tensors);

  struct Finding {
    /// Whether the typical sample has a neighbour far nearer than the others.
    bool areAlike = false;
    /// How many independent samples they are worth.
    double worth = 0;
    /// All samples. If they are alike, neighbours are together.
    std::vector<size_t> order;
  };
  Finding find() const;

private:
  /// For each sample, values from the same places.
  std::vector<float> sketches;
  int64_t count = 0;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_LIKENESS_H
