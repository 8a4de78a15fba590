//===- Library.cpp - The code for several targets as one module -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Library.h"

#include "Compile.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Export.h"
#include "QuantOpt/Support/Files.h"
#include "QuantOpt/Support/Storage.h"
#include "WeightStore.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr const char *kLibraryRuntime =
#include "LibraryRuntime.inc"
    ;
static constexpr StringLiteral kDerivedSymbol = "quantopt_derived";
/// Smaller constants, such as messages, stay with their code.
static constexpr size_t kMinSharedBytes = 128;
/// The largest page on either architecture.
static constexpr uint64_t kPageBytes = 64 << 10;

namespace {

class LibraryBuilder {
public:
  LibraryBuilder(ModuleOp module, llvm::LLVMContext &context,
                 const LibraryOptions &options, StringRef triple);
  LogicalResult addTarget(size_t number);
  Library finish();

private:
  llvm::StringMap<WeightStore::Place> storeConstants(ModuleOp lowered);
  void addDispatcher(StringRef name);
  void define(StringRef name, llvm::Constant *value, uint64_t alignment);

  ModuleOp module;
  const LibraryOptions &options;
  Library library;
  WeightStore weights;
  Manifest manifest = {};
  SmallVector<std::string> exported;
};

} // namespace

static std::string getVariantName(StringRef function, size_t number) {
  return (function + ".variant" + Twine(number)).str();
}

LibraryBuilder::LibraryBuilder(ModuleOp module, llvm::LLVMContext &context,
                               const LibraryOptions &options, StringRef triple)
    : module(module), options(options), weights(module) {
  llvm::SMDiagnostic error;
  library.code = llvm::parseAssemblyString(kLibraryRuntime, error, context);
  library.code->setSourceFileName("model");
  setTarget(*library.code, triple);
  // It was compiled for the machine that built QuantOpt.
  for (llvm::Function &function : *library.code)
    for (StringRef name : {"target-cpu", "target-features", "tune-cpu"})
      function.removeFnAttr(name);
  manifest.numVariants = std::ssize(options.targets);
}

/// Leaves declarations in their place.
llvm::StringMap<WeightStore::Place>
LibraryBuilder::storeConstants(ModuleOp lowered) {
  llvm::StringMap<WeightStore::Place> places;
  for (auto global : lowered.getOps<LLVM::GlobalOp>()) {
    ArrayRef<char> bytes;
    if (auto resource = dyn_cast_if_present<DenseResourceElementsAttr>(
            global.getValueOrNull()))
      bytes = resource.getData();
    else if (auto text =
                 dyn_cast_if_present<StringAttr>(global.getValueOrNull()))
      bytes = {text.data(), text.size()};
    if (bytes.size() < kMinSharedBytes || !global.getConstant())
      continue;
    std::shared_ptr<const void> reading = Storage::borrow(bytes);
    auto panels = global->getAttrOfType<TypeAttr>(QuantOptDialect::kPanelsAttr);
    places[global.getSymName()] = weights.add(
        bytes, panels ? cast<ShapedType>(panels.getValue()) : ShapedType());
    makeDeclaration(global);
  }
  return places;
}

LogicalResult LibraryBuilder::addTarget(size_t number) {
  const std::string &name = options.targets[number];
  TemporaryResources resources;
  FailureOr<LoweredModule> lowered = lower(module, {name, options.name.str()});
  if (failed(lowered))
    return failure();
  library.interface = lowered->interface;
  llvm::StringMap<WeightStore::Place> places = storeConstants(*lowered->module);
  auto [ebx, ecx, eax, savedState, edx] =
      llvm::cantFail(Target::get(name)).cpuid;
  manifest.variants[number] = {ebx, ecx, eax, savedState, edx, 0, 0, 0};
  weights.finishTarget(manifest.variants[number]);

  llvm::IRBuilder<> b(library.code->getContext());
  std::unique_ptr<llvm::Module> code = translate(
      *lowered->module, b.getContext(), library.code->getTargetTriple().str());
  if (!code)
    return failure();
  for (const auto &[symbol, place] : places) {
    llvm::GlobalVariable *global = code->getNamedGlobal(symbol);
    global->replaceAllUsesWith(b.CreatePtrAdd(
        code->getOrInsertGlobal(
            place.isDerived ? kDerivedSymbol : kStoredSymbol, b.getInt8Ty()),
        b.getInt64(place.offset)));
    global->eraseFromParent();
  }
  exported.clear();
  for (llvm::Function &function : *code) {
    if (function.isDeclaration() || function.hasLocalLinkage())
      continue;
    exported.push_back(function.getName().str());
    function.setName(getVariantName(exported.back(), number));
    function.addFnAttr(llvm::Attribute::NoInline);
  }
  return failure(llvm::Linker::linkModules(*library.code, std::move(code)));
}

void LibraryBuilder::addDispatcher(StringRef name) {
  llvm::Module &code = *library.code;
  llvm::Function *dispatcher = llvm::Function::Create(
      code.getFunction(getVariantName(name, 0))->getFunctionType(),
      llvm::GlobalValue::ExternalLinkage, name, code);
  auto addBlock = [&] {
    return llvm::BasicBlock::Create(code.getContext(), "", dispatcher);
  };
  llvm::IRBuilder<> b(addBlock());
  SmallVector<llvm::Value *> arguments(
      llvm::make_pointer_range(dispatcher->args()));
  // Goes on in a new block, which is only reached if `condition` is false.
  auto returnIf = [&](llvm::Value *condition, function_ref<void()> emitReturn) {
    llvm::BasicBlock *taken = addBlock(), *rest = addBlock();
    b.CreateCondBr(condition, taken, rest);
    b.SetInsertPoint(taken);
    emitReturn();
    b.SetInsertPoint(rest);
  };
  auto callVariant = [&](size_t number) {
    llvm::Value *result =
        b.CreateCall(code.getFunction(getVariantName(name, number)), arguments);
    result->getType()->isVoidTy() ? b.CreateRetVoid() : b.CreateRet(result);
  };

  if (llvm::any_of(library.interface.entryPoints, [&](const EntryPoint &entry) {
        return name == entry.symbol || name == entry.sizesSymbol ||
               name == entry.batchSymbol;
      }))
    returnIf(
        b.CreateNot(b.CreateCall(code.getFunction("quantopt_prepare_weights"),
                                 arguments[0])),
        [&] {
          b.CreateRet(b.getInt32(static_cast<int>(Status::MissingWeights)));
        });
  llvm::Value *chosen = b.CreateCall(code.getFunction("quantopt_get_variant"));
  for (size_t number = 1; number < options.targets.size(); ++number)
    returnIf(b.CreateICmpEQ(chosen, b.getInt32(number)),
             [&] { callVariant(number); });
  callVariant(0);
}

/// Defines a symbol that the runtime declares. Zeros take no room in the file,
/// and are there to be written to.
void LibraryBuilder::define(StringRef name, llvm::Constant *value,
                            uint64_t alignment) {
  llvm::GlobalVariable *declared = library.code->getNamedGlobal(name);
  auto *global = new llvm::GlobalVariable(
      *library.code, value->getType(), !value->isNullValue(),
      llvm::GlobalValue::InternalLinkage, value);
  global->setAlignment(llvm::Align(alignment));
  global->takeName(declared);
  declared->replaceAllUsesWith(global);
  declared->eraseFromParent();
}

Library LibraryBuilder::finish() {
  llvm::Module &code = *library.code;
  for (llvm::Function &function : code)
    if (!function.isDeclaration())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  for (StringRef name : exported)
    addDispatcher(name);

  auto getBytes = [&](StringRef bytes) {
    return llvm::ConstantDataArray::getString(code.getContext(), bytes,
                                              /*AddNull=*/false);
  };
  auto getZeros = [&](uint64_t size) {
    return llvm::Constant::getNullValue(
        llvm::ArrayType::get(llvm::Type::getInt8Ty(code.getContext()), size));
  };
  // It is weak, so that a program can link several models.
  llvm::Constant *description = getBytes(describe(library.interface) + '\0');
  new llvm::GlobalVariable(code, description->getType(), /*isConstant=*/true,
                           llvm::GlobalValue::WeakAnyLinkage, description,
                           kDescriptionSymbol);
  define(kDerivedSymbol, getZeros(weights.getDerivedSize()),
         kResourceAlignment);
  library.weights = weights.take(manifest.fingerprint);
  library.holdsWeights = library.weights.size() <= options.maxInlineBytes;
  if (library.holdsWeights) {
    llvm::GlobalVariable *stored = code.getNamedGlobal(kStoredSymbol);
    stored->setDSOLocal(true);
    stored->setConstant(true);
    stored->setAlignment(llvm::Align(kResourceAlignment));
  } else {
    define(kStoredSymbol,
           getZeros(llvm::alignTo(library.weights.size(), kPageBytes)),
           kPageBytes);
    manifest.fileSize = std::ssize(library.weights);
    llvm::copy(options.weightsFile.take_front(kMaxFileName - 1),
               manifest.fileName);
  }
  define(
      "quantopt_manifest",
      getBytes({reinterpret_cast<const char *>(&manifest), sizeof(manifest)}),
      alignof(Manifest));
  return std::move(library);
}

FailureOr<Library> Library::build(ModuleOp module, llvm::LLVMContext &context,
                                  const LibraryOptions &options) {
  auto resolve = [&](size_t number) {
    return llvm::cantFail(Target::get(options.targets[number]));
  };
  LibraryBuilder builder(module, context, options, resolve(0).triple);
  // The first to come have their weights stored as they want them. That should
  // be the targets with 256 bits, which most CPUs run.
  auto order = llvm::to_vector(llvm::seq(options.targets.size()));
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair(resolve(a).vectorBits != 256, a) <
           std::pair(resolve(b).vectorBits != 256, b);
  });
  for (size_t number : order)
    if (failed(builder.addTarget(number)))
      return failure();
  return builder.finish();
}
