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
  DenseMap<std::pair<Value, StringRef>, size_t> setOfOperand;
  for (auto [index, tuner] : llvm::enumerate(tuners)) {
    // A layer's name is the path of its module, such as `layers.0.mlp.up_proj`.
    std::pair siblings(tuner.layer.getInputMark().getInput(),
                       tuner.layer.getName().rsplit('.').first);
    std::pair sharers(tuner.layer.getWeightMark().getInput(), StringRef());
    size_t set = sets.size();
    if (tuner.layer.hasConstantWeights())
      set = setOfOperand.lookup_or(sharers, set);
    if (tuner.getProfile().has(Features::fused_siblings))
      set = setOfOperand.try_emplace(siblings, set).first->second;
    if (tuner.layer.hasConstantWeights())
      setOfOperand.try_emplace(sharers, set);
    if (set == sets.size())
      sets.emplace_back();
    sets[set].push_back(index);
  }
  return sets;
}
