//===- Steps.h - The steps that the back end's passes take ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_STEPS_H
#define QUANTOPT_LIB_CODEGEN_STEPS_H

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

class BackEnd;
class Runtime;

/// The target that a module's kernels have been selected for.
inline constexpr StringLiteral kSelectedAttr = "quantopt.selected";
/// Marks a function that reads only the sizes of its arguments.
inline constexpr StringLiteral kSizesOnlyAttr = "quantopt.sizes_only";
/// The products in each sum of a layer, before packing added zeros.
inline constexpr StringLiteral kDepthAttr = "quantopt.depth";

//===----------------------------------------------------------------------===//
// On tensors
//===----------------------------------------------------------------------===//

/// Whether `target` has a kernel for a layer as it is packed.
bool hasKernel(LayerOpInterface layer, const Target &target);

/// What `--quantopt-pack` does.
void packLayers(ModuleOp module, const Target &target,
                const PackPassOptions &options = {});

/// Adds a function that returns the dynamic sizes of `function`'s results.
LogicalResult addSizesFunction(func::FuncOp function, StringRef name);

/// Asserts that dynamic sizes agree, and indices are in range, wherever a
/// kernel relies on it.
void insertShapeChecks(ModuleOp module);

/// If `function` has integer layers, asserts that its float arguments hold no
/// NaN. Rounding would turn one into an ordinary code.
void insertNaNChecks(func::FuncOp function, const Target &target);

/// Replaces tensors with buffers, and constants with globals.
LogicalResult bufferize(ModuleOp module, Runtime &runtime);

//===----------------------------------------------------------------------===//
// On buffers
//===----------------------------------------------------------------------===//

/// Gives a function the signature that `EntryPoint` describes.
void applyCallingConvention(func::FuncOp function, BackEnd &backEnd);

/// Replaces allocations with the context's scratch buffers, sharing one between
/// allocations that are never live together.
void assignScratch(func::FuncOp function, Runtime &runtime);

/// Replace math functions with arithmetic: on a CPU those that would keep a
/// loop from using vectors, and on a GPU all.
void expandMath(ModuleOp module, const Target &target);
LogicalResult expandDeviceMath(gpu::GPUModuleOp kernels);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_STEPS_H
