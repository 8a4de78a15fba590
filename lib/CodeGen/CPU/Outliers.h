//===- Outliers.h - Weights that are added on their own -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H
#define QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H

#include "CPU/Strategy.h"
#include "Emitter.h"

namespace mlir::quantopt::cpu {

/// The weights that would let a 16-bit run overflow, as a sparse matrix in
/// compressed columns. A kernel takes whole panels, so each entry says which
/// column it is in, and only a panel's first column has a start.
class Outliers {
public:
  struct Entry {
    /// Its place along the depth, its column within the group, and its value.
    Value index, column, weight;
  };

  /// Moves the outliers out of the panels of `layer`, if its strategy has any.
  Outliers(Emitter &e, LayerOpInterface layer, const Strategy &strategy);

  /// Emits a loop over those of the panels `[begin, end)`, numbered across all
  /// groups and batches.
  void forEach(Value begin, Value end, function_ref<void(const Entry &)> body);

private:
  Value load(Value table, Value position);

  Emitter &e;
  /// Null if there are none.
  Value starts, entries;
};

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H
