//===- ExpandMath.h - Math functions without a library --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_EXPANDMATH_H
#define QUANTOPT_LIB_CODEGEN_EMIT_EXPANDMATH_H

#include "QuantOpt/CodeGen/Target.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// Replace math functions with arithmetic: on a CPU those that would keep a
/// loop from using vectors, and on a GPU all that LLVM cannot emit without a
/// library.
void expandMath(ModuleOp module, const Target &target);
LogicalResult expandDeviceMath(gpu::GPUModuleOp kernels);
/// The part of `expandMath` that needs fused multiply-adds and rounding.
void expandTranscendentals(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_EXPANDMATH_H
