//===- Kernels.h - The kernels for CPUs -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_KERNELS_H
#define QUANTOPT_LIB_CODEGEN_CPU_KERNELS_H

#include "Emit/Emitter.h"
#include "Strategy.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt::cpu {

/// Enough work to hide the cost of handing out a task.
inline constexpr int64_t kElementsPerTask = 1 << 15;
/// A band's results fill a cache line at least, which threads must not share.
inline constexpr int64_t kMinBandColumns = 64;

// Each replaces its op with tasks for the thread pool.

void emitPanelLayer(LayerOpInterface layer, const Target &target,
                    const Strategy &strategy);
void emitDepthwiseLayer(LayerOpInterface layer, const Target &target,
                        const Strategy &strategy);
void emitWinogradLayer(LayerOpInterface layer, const Target &target,
                       const Strategy &strategy);
void emitGroupedLayer(LayerOpInterface layer, const Target &target,
                      const Strategy &strategy);
void emitAttention(AttentionOp op, const Target &target);
void emitRows(RowsOp op, const Target &target);
void emitRotation(RotateOp op);
void emitBlockCast(BlockCastOpInterface op, const Target &target);
/// Fails, and leaves the op, if `LoopNest::plan` does.
LogicalResult emitLoops(linalg::LinalgOp op, const Target &target);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_KERNELS_H
