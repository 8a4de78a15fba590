//===- Compile.cpp - What the JIT and the exporter share ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Compile.h"
#include "LongFunctions.h"

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Execution/Passes.h"
#include "QuantOpt/Execution/Steps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::buildPrepare(OpPassManager &pm, bool foldsIntoLayers) {
  buildFrontEnd(pm);
  pm.addPass(createNormalizeLinalgPass());
  if (foldsIntoLayers) {
    pm.addPass(createFoldChannelAffinePass());
    pm.addPass(createNormalizeLinalgPass());
  }
  pm.addPass(createFoldConstantSubgraphsPass());
  pm.addPass(createCSEPass());
}

/// Evaluating constants takes `reference`, which must therefore do without.
static void buildPreparation(OpPassManager &pm, StringRef target) {
  buildRunnable(pm);
  buildToIntegerIfPrequantized(pm);
  if (target != "reference")
    pm.addPass(createFoldConstantSubgraphsPass());
}

void quantopt::buildLowering(OpPassManager &pm, const BackEndOptions &options) {
  buildPreparation(pm, options.target);
  buildSelectKernels(pm, options);
  buildEmitCode(pm, options);
  pm.addPass(createLowerToLLVMPass({options.target}));
}

void quantopt::addCompilerDialects(DialectRegistry &registry) {
  OpPassManager pm(ModuleOp::getOperationName());
  buildLowering(pm, {"reference"});
  pm.addPass(createEmbedPTXPass());
  pm.getDependentDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

FailureOr<LoweredModule> quantopt::lower(ModuleOp module,
                                         const BackEndOptions &options,
                                         const KernelCache *cache) {
  OwningOpRef<ModuleOp> copy = module.clone();
  auto run = [&](function_ref<void(OpPassManager &)> build) {
    return StepScope::runPasses(*copy, build);
  };
  if (failed(run(
          [&](OpPassManager &pm) { buildPreparation(pm, options.target); })))
    return failure();
  FailureOr<Interface> interface = Interface::get(*copy, options.name);
  if (failed(interface) ||
      failed(run([&](OpPassManager &pm) { buildSelectKernels(pm, options); })))
    return failure();
  // From here on the module is large, and two dozen passes follow. Verifying it
  // after each would add much to the time to compile.
  auto buildEmit = [&](OpPassManager &pm) { buildEmitCode(pm, options); };
  if (failed(StepScope::runPasses(*copy, buildEmit, /*verifies=*/false)) ||
      failed(verify(*copy)))
    return failure();
  if (cache)
    cache->share(*copy);
  auto buildLast = [&](OpPassManager &pm) {
    pm.addPass(createLowerToLLVMPass({options.target}));
    if (copy->lookupSymbol(kKernelsSymbol))
      pm.addPass(createEmbedPTXPass());
  };
  if (failed(StepScope::runPasses(*copy, buildLast, /*verifies=*/false)) ||
      failed(verify(*copy)))
    return failure();
  return LoweredModule{std::move(copy), *interface};
}

std::unique_ptr<llvm::TargetMachine>
quantopt::createTargetMachine(StringRef triple,
                              llvm::CodeModel::Model x86CodeModel) {
  initializeLLVMTargets();
  llvm::orc::JITTargetMachineBuilder builder{
      llvm::Triple(triple.empty() ? llvm::sys::getProcessTriple()
                                  : llvm::Triple::normalize(triple))};
  builder.setRelocationModel(llvm::Reloc::PIC_);
  builder.setCodeModel(builder.getTargetTriple().isX86()
                           ? x86CodeModel
                           : llvm::CodeModel::Small);
  builder.setCodeGenOptLevel(llvm::CodeGenOptLevel::Default);
  return llvm::cantFail(builder.createTargetMachine());
}

void quantopt::setTarget(llvm::Module &module, StringRef triple) {
  std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(triple);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
}

void quantopt::makeDeclaration(LLVM::GlobalOp global) {
  global.removeValueAttr();
  global.removeAlignmentAttr();
  global.setLinkage(LLVM::Linkage::External);
}

std::unique_ptr<llvm::Module> quantopt::translate(Operation *module,
                                                  llvm::LLVMContext &context,
                                                  StringRef triple) {
  std::unique_ptr<llvm::Module> result =
      translateModuleToLLVMIR(module, context);
  if (result)
    setTarget(*result, triple);
  return result;
}

void quantopt::optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  cutLongFunctions(module);
  // The loops already have their final shape.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = false;
  tuning.LoopInterleaving = false;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O1)
      .run(module, modules);
}
