//===- FusedLayers.h - Layers that a runtime runs as one ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_FUSEDLAYERS_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_FUSEDLAYERS_H

#include "LayerTuner.h"

namespace mlir::quantopt {

/// The indices of layers that need one level and one format: those that share
/// their weights, or the query, key and value projections, whose weights vLLM
/// concatenates.
using FusedLayers = SmallVector<size_t, 3>;

/// Puts each of `tuners` in one set. Most layers are a set by themselves.
std::vector<FusedLayers> findFusedLayers(ArrayRef<LayerTuner> tuners);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_FUSEDLAYERS_H
