//===- FusedLayers.cpp - Layers that a runtime runs as one ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FusedLayers.h"

using namespace mlir;
using namespace mlir::quantopt;

std::vector<FusedLayers>
quantopt::findFusedLayers(ArrayRef<LayerTuner> tuners) {
  std::vector<FusedLayers> sets;
  DenseMap<std::pair<Value, StringRef>, size_t> setOfInput;
  for (auto [index, tuner] : llvm::enumerate(tuners)) {
    size_t set = sets.size();
    // A layer's name is the path of its module, such as `layers.0.mlp.up_proj`.
    if (tuner.getProfile().fusesSiblings)
      set = setOfInput
                .try_emplace({tuner.layer.getInputMark().getInput(),
                              tuner.layer.getName().rsplit('.').first},
                             set)
                .first->second;
    if (set == sets.size())
      sets.emplace_back();
    sets[set].push_back(index);
  }
  return sets;
}
