//===- Steps.h - The parts of emitting code -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_STEPS_H
#define QUANTOPT_LIB_CODEGEN_EMIT_STEPS_H

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

class BackEnd;
class Runtime;

/// Moves the globals into slots of the context, which is each function's last
/// argument.
LogicalResult lowerState(ModuleOp module, Runtime &runtime);

/// Replaces tensors with buffers, and constants with globals.
LogicalResult bufferize(ModuleOp module, Runtime &runtime);

/// Gives a function the signature that `EntryPoint` describes.
void applyCallingConvention(func::FuncOp function, BackEnd &backEnd);

/// Replaces allocations with the context's scratch buffers, sharing one between
/// allocations that are never live together.
void assignScratch(func::FuncOp function, Runtime &runtime);

/// Replace math functions with arithmetic: on a CPU those that would keep a
/// loop from using vectors, and on a GPU all that LLVM cannot emit without a
/// library.
void expandMath(ModuleOp module, const Target &target);
LogicalResult expandDeviceMath(gpu::GPUModuleOp kernels);
/// The part of `expandMath` that needs fused multiply-adds and rounding.
void expandTranscendentals(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_STEPS_H
