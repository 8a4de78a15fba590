//===- GatherLayers.cpp - Layers that share an input ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_GATHERLAYERSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Whether the checks of the sizes that `first` has passed cover `layer` too.
static bool sharesChecks(MatmulOp layer, MatmulOp first) {
  auto isStatic = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).hasStaticShape();
  };
  auto getExtras = [](LayerOpInterface own) {
    SmallVector<std::pair<Value, AffineMap>> extras;
    for (auto [extra, map] :
         llvm::zip_equal(own.getExtras(), own.getExtraIndexingMaps()))
      extras.emplace_back(extra, map);
    return extras;
  };
  auto checked = getExtras(first);
  return !ShapedType::isDynamic(layer.getInput().getType().getShape().back()) &&
         layer.getGeometry().batchRank == 0 && isStatic(layer.getWeights()) &&
         (!layer.getBias() || isStatic(layer.getBias())) &&
         llvm::all_of(layer.getScales(),
                      [&](Value scales) {
                        return isStatic(scales) ||
                               llvm::is_contained(first.getScales(), scales);
                      }) &&
         llvm::all_of(getExtras(layer), [&](std::pair<Value, AffineMap> extra) {
           return isStatic(extra.first) || llvm::is_contained(checked, extra);
         });
}

namespace {

struct GatherLayersPass
    : quantopt::impl::GatherLayersPassBase<GatherLayersPass> {
  void runOnOperation() override {
    DominanceInfo dominance;
    /// For each input in a block, the first and the last of the neighbours.
    DenseMap<std::pair<Value, Block *>, std::pair<MatmulOp, MatmulOp>> sets;
    getOperation().walk([&](MatmulOp layer) {
      auto &[first, last] = sets[{layer.getInput(), layer->getBlock()}];
      SetVector<Value> needed(layer->operand_begin(), layer->operand_end());
      getUsedValuesDefinedAbove(layer.getEpilogue(), needed);
      if (first && sharesChecks(layer, first) &&
          llvm::all_of(needed, [&](Value value) {
            return dominance.properlyDominates(value, first);
          }))
        layer->moveAfter(last);
      else
        first = layer;
      last = layer;
    });
  }
};

} // namespace
