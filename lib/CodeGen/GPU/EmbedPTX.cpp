//===- EmbedPTX.cpp - From a module of kernels to the text of PTX ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's `gpu-module-to-binary` would do, but it links libdevice from any
// CUDA toolkit that the environment names, and fails if there is none there.

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/CodeGen/Target.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EMBEDPTXPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static FailureOr<std::string> generatePTX(gpu::GPUModuleOp kernels,
                                          NVVM::NVVMTargetAttr chip) {
  initializeLLVMTargets();
  llvm::Triple triple(chip.getTriple());
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return emitError(kernels.getLoc(), "this LLVM cannot emit PTX: ")
           << problem;
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      triple, chip.getChip(), chip.getFeatures(), {}, {}));

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernels, context);
  if (!module)
    return failure();
  module->setTargetTriple(triple);
  module->setDataLayout(machine->createDataLayout());
  llvm::cantFail(makeOptimizingTransformer(chip.getO(), /*sizeLevel=*/0,
                                           machine.get())(module.get()));

  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr,
                               llvm::CodeGenFileType::AssemblyFile);
  passes.run(*module);
  return std::string(text);
}

namespace {

struct EmbedPTXPass : quantopt::impl::EmbedPTXPassBase<EmbedPTXPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registerGPUDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto kernels = module.lookupSymbol<gpu::GPUModuleOp>(kKernelsSymbol);
    auto global = module.lookupSymbol<LLVM::GlobalOp>(kPTXSymbol);
    auto chip =
        kernels && kernels.getTargets()
            ? dyn_cast<NVVM::NVVMTargetAttr>(kernels.getTargetsAttr()[0])
            : nullptr;
    if (!chip || !global) {
      emitError(module.getLoc(),
                "run --quantopt-lower-to-llvm for a GPU first");
      return signalPassFailure();
    }
    FailureOr<std::string> ptx = generatePTX(kernels, chip);
    if (failed(ptx))
      return signalPassFailure();
    kernels.erase();

    Builder builder(module);
    StringAttr text = builder.getStringAttr(*ptx + '\0');
    global.setGlobalType(
        LLVM::LLVMArrayType::get(builder.getI8Type(), text.size()));
    global.setValueAttr(text);
    global.setLinkage(LLVM::Linkage::Internal);
  }
};

} // namespace
