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

static bool isStatic(Value tensor) {
  return cast<ShapedType>(tensor.getType()).hasStaticShape();
}

/// Whether `layer` needs no check of its sizes beyond those that `first` has
/// passed.
static bool sharesChecks(MatmulOp layer, MatmulOp first) {
  ArrayRef<int64_t> input = layer.getInput().getType().getShape(),
                    output = layer.getOutput().getType().getShape();
  if (ShapedType::isDynamic(input.back()) ||
      ShapedType::isDynamic(output.back()) ||
      input.drop_back() != output.drop_back() ||
      layer.getGeometry().batchRank > 0 || !isStatic(layer.getWeights()) ||
      (layer.getBias() && !isStatic(layer.getBias())))
    return false;
  // The input's scales come first, and follow its rows.
  for (auto [number, scales] : llvm::enumerate(layer.getScales()))
    if (number == 0
            ? !llvm::is_contained(first.getScales().take_front(), scales)
            : !isStatic(scales))
      return false;

  auto getExtras = [](LayerOpInterface own) {
    SmallVector<std::pair<Value, AffineMap>> extras;
    for (auto [extra, map] :
         llvm::zip_equal(own.getExtras(), own.getExtraIndexingMaps()))
      extras.emplace_back(extra, map);
    return extras;
  };
  auto checked = getExtras(first);
  return llvm::all_of(getExtras(layer), [&](std::pair<Value, AffineMap> own) {
    auto [extra, map] = own;
    bool followsDynamicAxis =
        llvm::any_of(llvm::seq(output.size()), [&](size_t dim) {
          return ShapedType::isDynamic(output[dim]) && map.isFunctionOfDim(dim);
        });
    if (isStatic(extra) && !followsDynamicAxis)
      return true;
    // The two layers differ only in their columns.
    return llvm::is_contained(checked, own) &&
           !map.isFunctionOfDim(output.size() - 1);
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
