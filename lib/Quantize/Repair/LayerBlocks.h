//===- LayerBlocks.h - Visiting a model block by block --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERBLOCKS_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERBLOCKS_H

#include "Plan/Layer.h"
#include "QuantOpt/Execution/Blocks.h"

namespace mlir::quantopt {

/// A copy of one block of an annotated function, which the visitor may change.
struct LayerBlock {
  bool isLast() const { return number + 1 == count; }
  /// Reports that `done` of the block's `total` parts are done.
  LogicalResult reportProgress(size_t done, size_t total) const;

  FunctionCopy copy;
  SmallVector<Layer, 0> layers;
  /// The number of the block's first layer among all of the function's.
  size_t firstLayer;
  /// The block's number, and how many blocks there are.
  size_t number, count;
};

/// An annotated function, cut into blocks that share their compiled kernels.
class LayerBlocks {
public:
  LayerBlocks(func::FuncOp function, int64_t bytes)
      : function(function), layers(Layer::find(function)),
        blocks(function, bytes) {}

  size_t size() const { return blocks.size(); }
  ArrayRef<Layer> getLayers() const { return layers; }
  KernelCache &getCache() { return cache; }

  /// Visits one block, or all in order. The resources that a visit makes are
  /// freed at its end.
  LogicalResult visitOne(size_t number,
                         function_ref<LogicalResult(LayerBlock &)> visit) const;
  LogicalResult forEach(function_ref<LogicalResult(LayerBlock &)> visit) const;

  func::FuncOp function;

private:
  SmallVector<Layer, 0> layers;
  Blocks blocks;
  KernelCache cache;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERBLOCKS_H
