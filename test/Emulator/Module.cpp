//===- Module.cpp - Compiles kernels for the host -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emulator.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/TargetSelect.h"

using namespace emulator;
using llvm::Error;
using llvm::Expected;
using llvm::IRBuilder;
using llvm::Value;

/// Enough for the operands of the widest `wgmma`.
static constexpr unsigned kMaxOperands = 160;

static Expected<std::unique_ptr<llvm::Module>>
translate(llvm::StringRef text, llvm::LLVMContext &llvmContext) {
  mlir::DialectRegistry registry;
  mlir::registerGPUDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  if (auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context))
    for (auto kernels : module->getOps<mlir::gpu::GPUModuleOp>())
      if (auto result = mlir::translateModuleToLLVMIR(kernels, llvmContext))
        return result;
  return llvm::createStringError("expected a module with a gpu.module");
}

static llvm::Constant *getAddress(const void *address, llvm::Type *type) {
  return llvm::ConstantExpr::getIntToPtr(
      llvm::ConstantInt::get(llvm::Type::getInt64Ty(type->getContext()),
                             reinterpret_cast<uint64_t>(address)),
      type);
}

/// Has `call` pass its operands and results through `slots` to `execute`.
static void redirect(llvm::CallInst *call, const Instruction *instruction,
                     Value *slots) {
  IRBuilder<> b(call);
  auto getSlot = [&](unsigned index) {
    return b.CreateConstGEP1_32(b.getInt64Ty(), slots, index);
  };
  for (auto [index, operand] : llvm::enumerate(call->args())) {
    b.CreateStore(b.getInt64(0), getSlot(index));
    b.CreateStore(operand, getSlot(index));
  }
  llvm::Type *pointer = b.getPtrTy();
  b.CreateCall(
      llvm::FunctionType::get(b.getVoidTy(), {pointer, pointer, pointer},
                              false),
      getAddress(reinterpret_cast<void *>(execute), pointer),
      {getAddress(instruction, pointer), slots, getSlot(kMaxOperands)});

  if (auto *fields = llvm::dyn_cast<llvm::StructType>(call->getType())) {
    Value *all = llvm::PoisonValue::get(fields);
    for (auto [index, type] : llvm::enumerate(fields->elements()))
      all = b.CreateInsertValue(
          all, b.CreateLoad(type, getSlot(kMaxOperands + index)), index);
    call->replaceAllUsesWith(all);
  } else if (!call->use_empty()) {
    call->replaceAllUsesWith(
        b.CreateLoad(call->getType(), getSlot(kMaxOperands)));
  }
  call->eraseFromParent();
}

static Error redirectInstructions(llvm::Function &kernel,
                                  std::deque<Instruction> &instructions) {
  IRBuilder<> b(&*kernel.getEntryBlock().begin());
  Value *slots = b.CreateAlloca(b.getInt64Ty(), b.getInt32(2 * kMaxOperands));
  for (auto &op : llvm::make_early_inc_range(llvm::instructions(kernel))) {
    auto *call = llvm::dyn_cast<llvm::CallInst>(&op);
    if (!call)
      continue;
    auto *assembly = llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
    llvm::StringRef text = assembly ? assembly->getAsmString()
                                    : call->getCalledOperand()->getName();
    if (!assembly && !text.starts_with("llvm.nvvm."))
      continue;
    if (Error error = decode(text, call->arg_size())
                          .moveInto(instructions.emplace_back()))
      return error;
    redirect(call, &instructions.back(), slots);
  }
  return Error::success();
}

/// Gives the kernel's name to a function that takes the address of each
/// parameter, as the driver does.
static void addEntry(llvm::Function &kernel) {
  IRBuilder<> b(kernel.getContext());
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
      llvm::Function::ExternalLinkage, "", kernel.getParent());
  entry->takeName(&kernel);
  kernel.setLinkage(llvm::Function::PrivateLinkage);
  kernel.setCallingConv(llvm::CallingConv::C);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", entry));
  llvm::SmallVector<Value *> arguments;
  for (llvm::Argument &parameter : kernel.args()) {
    Value *slot = b.CreateConstGEP1_32(b.getPtrTy(), entry->getArg(0),
                                       parameter.getArgNo());
    arguments.push_back(
        b.CreateLoad(parameter.getType(), b.CreateLoad(b.getPtrTy(), slot)));
  }
  b.CreateCall(&kernel, arguments);
  b.CreateRetVoid();
}

/// `__truncsfbf2`, which libgcc may lack. It returns in the low bits of a
/// float.
static float truncateToBF16(float value) {
  llvm::APFloat result(value);
  bool losesInfo = false;
  result.convert(llvm::APFloat::BFloat(), llvm::APFloat::rmNearestTiesToEven,
                 &losesInfo);
  return result.bitcastToAPInt().zext(32).bitsToFloat();
}

Expected<std::shared_ptr<Module>> Module::compile(llvm::StringRef text) {
  auto context = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> code;
  if (Error error = translate(text, *context).moveInto(code))
    return error;
  for (llvm::GlobalVariable &shared : code->globals())
    shared.replaceAllUsesWith(getAddress(getSharedMemory(), shared.getType()));

  auto module = std::make_shared<Module>();
  for (llvm::Function *kernel :
       llvm::to_vector(llvm::make_pointer_range(*code))) {
    if (kernel->isDeclaration())
      continue;
    Kernel &facts = module->kernels[kernel->getName()];
    facts.threads = kernel->getFnAttributeAsParsedInteger("nvvm.reqntid");
    for (llvm::Type *type : kernel->getFunctionType()->params())
      facts.parameterBytes.push_back(
          code->getDataLayout().getTypeStoreSize(type));
    if (Error error = redirectInstructions(*kernel, module->instructions))
      return error;
    addEntry(*kernel);
  }

  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto machine =
      llvm::cantFail(llvm::orc::JITTargetMachineBuilder::detectHost());
  machine.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  module->jit = llvm::cantFail(
      llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(machine).create());
  llvm::cantFail(
      module->jit->getMainJITDylib().define(llvm::orc::absoluteSymbols(
          {{module->jit->mangleAndIntern("__truncsfbf2"),
            llvm::orc::ExecutorSymbolDef::fromPtr(truncateToBF16)}})));
  if (Error error =
          module->jit->addIRModule({std::move(code), std::move(context)}))
    return error;
  for (auto &[name, kernel] : module->kernels) {
    Expected<llvm::orc::ExecutorAddr> address = module->jit->lookup(name);
    if (!address)
      return address.takeError();
    kernel.entry = address->toPtr<void(void **)>();
  }
  return module;
}
