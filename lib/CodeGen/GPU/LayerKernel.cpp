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
static constexpr int64_t kMaxMMAWidth = 128, kMaxWGMMAWidth = 256;

int64_t gpu_kernels::getMaxWidth(const Target &target) {
  return target.variant.width.value_or(target.hasWGMMA() ? kMaxWGMMAWidth
                                                         : kMaxMMAWidth);
}

static bool hasFloats(LayerOpInterface layer) {
  return getElementTypeOrSelf(layer.getInput()).isF32();
}

/// `wgmma` reads its operands from shared memory, so it cannot split floats.
static bool usesWGMMA(LayerOpInterface layer, const Target &target) {
  return target.hasWGMMA() && !hasFloats(layer);
}

static int64_t getMaxLayerWidth(LayerOpInterface layer, const Target &target) {
  return std::min(getMaxWidth(target),
                  usesWGMMA(layer, target) ? INT64_MAX : kMaxMMAWidth);
}

static int64_t getPanelDepth(LayerOpInterface layer) {
  return hasFloats(layer) ? kAccessBytes / sizeof(float) : kAccessBytes;
}

static int64_t choosePanelWidth(LayerOpInterface layer, const Target &target) {
  int64_t width = getMaxLayerWidth(layer, target);
  if (target.variant.width)
    return width;
  LayerGeometry geometry = layer.getGeometry();
  ArrayRef<int64_t> shape = layer.getOutput().getType().getShape();
  int64_t columns = estimateProduct(shape.back()) / geometry.groups;
  int64_t rowTiles =
      estimateProduct(shape.take_front(geometry.batchRank)) * geometry.groups *
      llvm::divideCeilSigned(
          estimateProduct(shape.drop_front(geometry.batchRank).drop_back()),
          Stage::kRows);
  while (width > kMinWidth &&
         (width >= 2 * columns ||
          rowTiles * llvm::divideCeilSigned(columns, width) <=
              kTilesToFillGPU / 2))
    width /= 2;
  return width;
}

PanelShape gpu_kernels::choosePanels(LayerOpInterface layer,
                                     const Target &target) {
  if (isDepthwise(layer))
    return {1, 1};
  return {choosePanelWidth(layer, target), getPanelDepth(layer)};
}

bool gpu_kernels::canRun(LayerOpInterface layer, PanelLayout layout,
                         const Target &target) {
  int64_t width = layout.getWidth();
  if (layer.isGrouped())
    return canRunGroups(cast<MatmulOp>(*layer), width);
  if (isDepthwise(layer))
    return canRunDepthwise(layer, layout);
  bool hasBytes = (layer.isFP8() ? target.hasFP8()
                                 : layer.getAccumulatorType().isInteger(32)) &&
                  getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
                  layout.type.getElementType().isInteger(8);
  return (hasBytes || hasFloats(layer)) &&
         layout.getDepth() == getPanelDepth(layer) &&
         llvm::isPowerOf2_64(width) && width >= kMinWidth &&
         width <= getMaxLayerWidth(layer, target);
}

void gpu_kernels::emitLayer(LayerOpInterface layer, const Target &target) {
  if (layer.isGrouped())
    return emitGroupedKernel(cast<MatmulOp>(*layer));
  if (isDepthwise(layer))
    return emitDepthwiseKernel(layer);
  if (usesWGMMA(layer, target))
    return emitWGMMAKernel(layer, target);
  emitMMAKernel(layer, target);
}
