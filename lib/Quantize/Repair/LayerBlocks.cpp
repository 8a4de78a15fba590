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
LayerBlocks::forEach(function_ref<LogicalResult(LayerBlock &)> visit) const {
  size_t next = 0;
  for (size_t number = 0; number < size(); ++number) {
    Storage::returnIdleMemory();
    TemporaryResources resources;
    LayerBlock block{blocks.extract(number), {}, next, number, size()};
    for (const Layer &layer : Layer::find(block.copy.function))
      if (next < layers.size() &&
          layer.contraction.op ==
              block.copy.mapping.lookupOrNull(
                  static_cast<Operation *>(layers[next].contraction.op))) {
        block.layers.push_back(layer);
        ++next;
      }
    if (failed(visit(block)))
      return failure();
  }
  return success();
}
