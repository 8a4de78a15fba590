//===- GroupRounding.h - Rounds weights in groups that share a scale ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_GROUPROUNDING_H
#define QUANTOPT_NUMERICS_GROUPROUNDING_H

#include "QuantOpt/Numerics/BlockFormat.h"
#include "QuantOpt/Numerics/Feedback.h"
#include "QuantOpt/Numerics/LayerNoise.h"

namespace mlir::quantopt {

/// The weights of a linear layer, of which each column is cut into groups.
struct GroupedWeights {
  BlockFormat format;
  int64_t groupSize, columns;
  /// By input channel and then by column, with a byte for each.
  std::vector<char> codes;
  /// By group and then by column.
  std::vector<BlockFormat::Block> blocks;
};

/// Rounds a matrix into `GroupedWeights`, on all cores. For each group it tries
/// several scales, and keeps the scale with the least error.
class GroupRounder {
public:
  /// Chooses the format's `tensorScale` for `matrix`, if it needs one.
  GroupRounder(const LayerMatrix &matrix, BlockFormat format,
               int64_t groupSize);

  /// Rounds all of `matrix` with GPTQ. A group gets its scale when its turn
  /// comes, and so in view of the errors that it has to make up for. Returns
  /// the cost of the errors over the energy of the weights.
  double round(const LayerMatrix &matrix, const Feedback &feedback);
  /// Rounds each weight of `matrix` to its nearest code. Returns the energy of
  /// the errors over the energy of the weights.
  double roundToNearest(const LayerMatrix &matrix) {
    return round(matrix, Feedback(matrix.channels));
  }
  GroupedWeights take() { return std::move(result); }

private:
  GroupedWeights result;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_GROUPROUNDING_H
