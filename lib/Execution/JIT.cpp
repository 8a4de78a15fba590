//===- JIT.cpp - Native code for a lowered module -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "JIT.h"

#include "Compile.h"
#include "QuantOpt/Support/Parallel.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace mlir;
using namespace mlir::quantopt;

/// What the JIT calls every model.
static constexpr StringLiteral kInterfacePrefix = "model_";
static constexpr StringLiteral kCallerPrefix = "quantopt.call.";
/// Fewer instructions than this do not repay a thread and a copy.
static constexpr int64_t kMinPartSize = 1500;

/// Adds a function that calls `callee` with arguments of any number and type,
/// from an array of their addresses.
static void addCaller(llvm::Function &callee) {
  llvm::IRBuilder<> b(callee.getContext());
  llvm::Function *caller = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), b.getPtrTy(), /*isVarArg=*/false),
      llvm::GlobalValue::ExternalLinkage, kCallerPrefix + callee.getName(),
      callee.getParent());
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", caller));
  auto getAddress = [&](unsigned index) {
    return b.CreateLoad(
        b.getPtrTy(),
        b.CreateConstGEP1_32(b.getPtrTy(), caller->getArg(0), index));
  };
  SmallVector<llvm::Value *> arguments;
  for (llvm::Argument &argument : callee.args())
    arguments.push_back(
        b.CreateLoad(argument.getType(), getAddress(argument.getArgNo())));
  llvm::CallInst *call = b.CreateCall(&callee, arguments);
  call->setIsNoInline();
  if (!call->getType()->isVoidTy())
    b.CreateStore(call, getAddress(arguments.size()));
  b.CreateRetVoid();
}

static bool usesDefinition(const llvm::Value *value) {
  if (const auto *global = dyn_cast<llvm::GlobalValue>(value))
    return !global->isDeclaration();
  const auto *constant = dyn_cast<llvm::Constant>(value);
  return constant && llvm::any_of(constant->operand_values(), usesDefinition);
}

/// Whether `function` is a kernel that can be compiled apart from its module.
static bool standsAlone(llvm::Function &function) {
  return function.getName().starts_with("quantopt.") &&
         !function.isDeclaration() &&
         llvm::none_of(llvm::instructions(function),
                       [](llvm::Instruction &instruction) {
                         return llvm::any_of(instruction.operand_values(),
                                             usesDefinition);
                       });
}

/// Cuts `module` into parts of about equal size, as bitcode, since each thread
/// needs an LLVM context of its own.
static SmallVector<SmallString<0>> split(llvm::Module &module) {
  int64_t total = module.getInstructionCount();
  SmallVector<int64_t> sizes(
      std::clamp<int64_t>(total / kMinPartSize, 1, countCores()));
  sizes[0] = total;
  // The first part starts with everything, and gives kernels to the others.
  DenseMap<const llvm::GlobalValue *, size_t> owners;
  for (llvm::Function &function : module) {
    int64_t *smallest = llvm::min_element(sizes);
    int64_t size = function.getInstructionCount();
    if (*smallest + size >= sizes[0] || !standsAlone(function))
      continue;
    *smallest += size;
    sizes[0] -= size;
    owners[&function] = smallest - sizes.begin();
    function.setLinkage(llvm::GlobalValue::ExternalLinkage);
  }

  SmallVector<SmallString<0>> parts(sizes.size());
  for (size_t part = 0; part < parts.size(); ++part) {
    llvm::ValueToValueMapTy mapping;
    llvm::raw_svector_ostream os(parts[part]);
    auto isOwn = [&](const llvm::GlobalValue *value) {
      return owners.lookup(value) == part;
    };
    llvm::WriteBitcodeToFile(*llvm::CloneModule(module, mapping, isOwn), os);
  }
  return parts;
}

static std::unique_ptr<llvm::MemoryBuffer> compilePart(StringRef bitcode) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      llvm::cantFail(llvm::parseBitcodeFile({bitcode, "model"}, context));
  // The weights may lie anywhere, far from the code.
  std::unique_ptr<llvm::TargetMachine> machine =
      createTargetMachine({}, llvm::CodeModel::Large);
  optimize(*module, *machine);
  return llvm::cantFail(llvm::orc::SimpleCompiler(*machine)(*module));
}

llvm::Expected<std::shared_ptr<JIT>>
JIT::create(ModuleOp lowered, const llvm::StringMap<const void *> &symbols) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translate(lowered, context);
  if (!module)
    return llvm::createStringError("could not translate the module to LLVM IR");
  for (llvm::Function &function : *module)
    if (function.getName().starts_with(kInterfacePrefix))
      addCaller(function);
  std::shared_ptr<JIT> jit(new JIT);
  for (llvm::Function &function : *module)
    if (function.hasExternalLinkage() && !function.isDeclaration())
      jit->functions.try_emplace(function.getName());

  SmallVector<SmallString<0>> parts = split(*module);
  std::vector<std::unique_ptr<llvm::MemoryBuffer>> objects(parts.size());
  forEachInParallel(std::ssize(parts), [&](int64_t part) {
    objects[part] = compilePart(parts[part]);
  });

  // Without F16C, conversions of `f16` are calls into this library.
  llvm::sys::DynamicLibrary::LoadLibraryPermanently("libgcc_s.so.1");
  if (llvm::Error error =
          llvm::orc::LLJITBuilder().create().moveInto(jit->engine))
    return error;
  llvm::orc::LLJIT &engine = *jit->engine;
  llvm::orc::SymbolMap given;
  for (const auto &[name, address] : symbols)
    given[engine.mangleAndIntern(name)] = {
        llvm::orc::ExecutorAddr::fromPtr(address),
        llvm::JITSymbolFlags::Exported};
  if (llvm::Error error =
          engine.getMainJITDylib().define(llvm::orc::absoluteSymbols(given)))
    return error;
  for (std::unique_ptr<llvm::MemoryBuffer> &object : objects)
    if (llvm::Error error = engine.addObjectFile(std::move(object)))
      return error;
  for (auto &[name, address] : jit->functions) {
    llvm::Expected<llvm::orc::ExecutorAddr> found = engine.lookup(name);
    if (!found)
      return found.takeError();
    address = found->toPtr<const void *>();
  }
  return jit;
}

JIT::JIT() = default;
JIT::~JIT() = default;

void JIT::invoke(StringRef name, ArrayRef<void *> arguments) const {
  SmallString<64> symbol;
  const void *caller = functions.at((kCallerPrefix + name).toStringRef(symbol));
  reinterpret_cast<void (*)(void *const *)>(const_cast<void *>(caller))(
      arguments.data());
}
