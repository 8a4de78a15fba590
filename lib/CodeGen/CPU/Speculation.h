//===- Speculation.h - Kernels that guess their scales --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_SPECULATION_H
#define QUANTOPT_LIB_CODEGEN_CPU_SPECULATION_H

#include "Emit/Runtime.h"
#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt::cpu {

/// Replaces `op` with a buffer of the usual scale.
void emitGuess(GuessScalesOp op, Runtime &runtime);

/// Calls `emit` to replace `op`, a layer or a generic on buffers, with tasks.
/// If `op` holds a `quantopt.to_steps`, the tasks then note the extremes of
/// each sample, and run again for the samples that need another scale.
void emitSpeculatively(Operation *op, const Target &target, Runtime &runtime,
                       function_ref<void()> emit);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_SPECULATION_H
