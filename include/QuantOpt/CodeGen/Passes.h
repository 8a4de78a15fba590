//===- Passes.h - Passes that generate code -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CODEGEN_PASSES_H
#define QUANTOPT_CODEGEN_PASSES_H

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::quantopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "QuantOpt/CodeGen/Passes.h.inc"

struct BackEndOptions {
  std::string target = "host";
  std::string name = "model";
  bool observe = false;
  bool profile = false;
};

/// Adds the passes from the result of `buildFrontEnd` to the LLVM dialect.
void buildBackEnd(OpPassManager &pm, const BackEndOptions &options);

/// The kernel that each layer of an integer module would take, by its name.
llvm::StringMap<std::string> listKernels(ModuleOp module, const Target &target);

} // namespace mlir::quantopt

#endif // QUANTOPT_CODEGEN_PASSES_H
