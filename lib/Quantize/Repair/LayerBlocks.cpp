//===- LayerBlocks.cpp - Visiting a model block by block ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerBlocks.h"

#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Support/Storage.h"

using namespace mlir;
using namespace mlir::quantopt;

LogicalResult LayerBlock::reportProgress(size_t done, size_t total) const {
  return quantopt::reportProgress(copy.function->getContext(),
                                  number * total + done, count * total);
}

LogicalResult
LayerBlocks::visitOne(size_t number,
                      function_ref<LogicalResult(LayerBlock &)> visit) const {
  Storage::returnIdleMemory();
  TemporaryResources resources;
  LayerBlock block{
      blocks.extract(number), {}, /*firstLayer=*/0, number, size()};
  auto findCopy = [&](size_t layer) {
    return block.copy.mapping.lookupOrNull(
        static_cast<Operation *>(layers[layer].contraction.op));
  };
  while (block.firstLayer < layers.size() && !findCopy(block.firstLayer))
    ++block.firstLayer;
  for (const Layer &layer : Layer::find(block.copy.function))
    if (size_t next = block.firstLayer + block.layers.size();
        next < layers.size() && layer.contraction.op == findCopy(next))
      block.layers.push_back(layer);
  return visit(block);
}

LogicalResult
LayerBlocks::forEach(function_ref<LogicalResult(LayerBlock &)> visit) const {
  for (size_t number = 0; number < size(); ++number)
    if (failed(visitOne(number, visit)))
      return failure();
  return success();
}
