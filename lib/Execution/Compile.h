//===- Compile.h - What the JIT and the exporter share --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_EXECUTION_COMPILE_H
#define QUANTOPT_LIB_EXECUTION_COMPILE_H

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Execution/KernelCache.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::quantopt {

struct LoweredModule {
  OwningOpRef<ModuleOp> module;
  Interface interface;
};

/// Lowers a copy of `module` to the LLVM dialect.
FailureOr<LoweredModule> lower(ModuleOp module, const BackEndOptions &options,
                               const KernelCache *cache = nullptr);

/// A machine for the baseline of an architecture, by default the host's. Only
/// the kernels ask for more, so a CPU that lacks it gets as far as the test
/// that says so. The medium code model lets the weights pass 2 GB.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(
    StringRef triple = {},
    llvm::CodeModel::Model x86CodeModel = llvm::CodeModel::Medium);

/// Gives `module` the triple and the data layout of such a machine.
void setTarget(llvm::Module &module, StringRef triple);

/// Leaves the data of a constant to whoever links the code.
void makeDeclaration(LLVM::GlobalOp global);

/// Translates a lowered module to LLVM IR; null on failure.
std::unique_ptr<llvm::Module>
translate(Operation *module, llvm::LLVMContext &context, StringRef triple = {});

void optimize(llvm::Module &module, llvm::TargetMachine &machine);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_EXECUTION_COMPILE_H
