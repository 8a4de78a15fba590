//===- Kernels.h - The kernels for GPUs -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_GPU_KERNELS_H
#define QUANTOPT_LIB_CODEGEN_GPU_KERNELS_H

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt::gpu_kernels {

/// The narrowest panel. Each warp needs 16 columns.
inline constexpr int64_t kMinWidth = 32;

/// Gives `target` the `KernelVariant` that `settings` spell, such as
/// `width=128:stages=3`, if its kernels can have them.
llvm::Expected<Target> applyVariant(Target target, StringRef settings);

/// The widest panel that the kernels of `target` take.
int64_t getMaxWidth(const Target &target);
struct PanelShape {
  int64_t width, depth;
};
/// The panels for a layer that is not packed yet.
PanelShape choosePanels(LayerOpInterface layer, const Target &target);
/// Whether some kernel can run `layer` on panels of that layout.
bool canRun(LayerOpInterface layer, PanelLayout layout, const Target &target);

/// The width of the panels for weights in groups. A warp then reads a bundle of
/// 4 bits as one cache line.
inline constexpr int64_t kGroupedWidth = 8;
/// Like `canRun`, for weights in groups.
bool canRunGroups(MatmulOp layer, int64_t width);

/// Whether each group of a convolution has a single output channel, which would
/// leave the tensor cores idle.
bool isDepthwise(LayerOpInterface layer);
/// Like `canRun`, for such a layer.
bool canRunDepthwise(LayerOpInterface layer, PanelLayout layout);

// Each of these replaces its op with a `gpu.launch`.

void emitLayer(LayerOpInterface layer, const Target &target);
void emitGroupedKernel(MatmulOp layer);
void emitDepthwiseKernel(LayerOpInterface layer);
void emitAttention(AttentionOp op);
void emitRows(RowsOp op, const Target &target);
void emitRotation(RotateOp op);
void emitBlockCast(BlockCastOpInterface op, const Target &target);
LogicalResult emitLoops(linalg::LinalgOp op, const Target &target);

/// Launches, ahead of `before`, a kernel that adds `size` floats to the table
/// that `Histogram::addTable` reads.
void emitHistogram(Operation *before, Value values, Value size, Value table);

} // namespace mlir::quantopt::gpu_kernels

#endif // QUANTOPT_LIB_CODEGEN_GPU_KERNELS_H
