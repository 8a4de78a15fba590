//===- LayerKernel.cpp - Layers on the tensor cores -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "TileFrame.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

/// About one block for each multiprocessor of a large chip.
static constexpr int64_t kTilesToFillGPU = 128;

/// A thread has registers for 128 sums, but `mma.sync` needs many for its
/// operands.
int64_t gpu_kernels::getMaxWidth(const Target &target) {
  return target.variant.width.value_or(target.hasWGMMA() ? 256 : 128);
}

int64_t gpu_kernels::choosePanelWidth(LayerOpInterface layer,
                                      const Target &target) {
  if (target.variant.width)
    return *target.variant.width;
  LayerGeometry geometry = layer.getGeometry();
  ArrayRef<int64_t> shape = layer.getOutput().getType().getShape();
  int64_t columns = estimateProduct(shape.back()) / geometry.groups;
  int64_t rowTiles =
      estimateProduct(shape.take_front(geometry.batchRank)) * geometry.groups *
      llvm::divideCeilSigned(
          estimateProduct(shape.drop_front(geometry.batchRank).drop_back()),
          Stage::kRows);
  int64_t width = getMaxWidth(target);
  while (width > kMinWidth &&
         (width >= 2 * columns ||
          rowTiles * llvm::divideCeilSigned(columns, width) <=
              kTilesToFillGPU / 2))
    width /= 2;
  return width;
}

bool gpu_kernels::canRun(LayerOpInterface layer, PanelLayout layout,
                         const Target &target) {
  int64_t width = layout.getWidth();
  return (layer.isFP8() ? target.hasFP8()
                        : layer.getAccumulatorType().isInteger(32)) &&
         getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
         layout.type.getElementType().isInteger(8) &&
         layout.getDepth() == kPanelDepth && llvm::isPowerOf2_64(width) &&
         width >= kMinWidth && width <= getMaxWidth(target);
}

void gpu_kernels::emitLayer(LayerOpInterface layer, const Target &target) {
  if (target.hasWGMMA())
    return emitWGMMAKernel(layer, target);
  emitMMAKernel(layer, target);
}
