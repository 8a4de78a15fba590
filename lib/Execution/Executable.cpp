//===- Executable.cpp - Running a module in this process ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Executable.h"

#include "Compile.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Support/NumPy.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::quantopt;

// NOLINTBEGIN(readability-identifier-naming): libgomp's names.
extern "C" void GOMP_parallel(void (*)(void *), void *, unsigned, unsigned);
extern "C" int omp_get_max_threads();
// NOLINTEND(readability-identifier-naming)

/// Generated code observes on the thread that called it.
static thread_local Observer currentObserver;

static void observeTensor(const char *name, const float *data, int64_t size) {
  if (currentObserver)
    currentObserver(name, ArrayRef(data, size));
}

llvm::Expected<HostTensor> HostTensor::allocate(RankedTensorType type) {
  uint64_t size = getElementSize(type.getElementType());
  for (int64_t extent : type.getShape())
    size = llvm::SaturatingMultiply<uint64_t>(size, extent);
  auto buffer = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      size, "", llvm::Align(64));
  if (!buffer)
    return llvm::createStringError("out of memory for a tensor of shape " +
                                   formatShape(type.getShape()));
  return HostTensor{type, std::move(buffer)};
}

//===----------------------------------------------------------------------===//
// Executable
//===----------------------------------------------------------------------===//

/// Makes the globals that hold resources external, and returns where their data
/// is. That saves copying the weights through LLVM.
static llvm::StringMap<const void *> detachResources(ModuleOp module) {
  llvm::StringMap<const void *> addresses;
  for (auto global : module.getOps<LLVM::GlobalOp>()) {
    auto resource =
        dyn_cast_if_present<DenseResourceElementsAttr>(global.getValueOrNull());
    if (!resource)
      continue;
    addresses[global.getSymName()] = resource.getData().data();
    global.removeValueAttr();
    global.removeAlignmentAttr();
    global.setLinkage(LLVM::Linkage::External);
  }
  return addresses;
}

FailureOr<Executable> Executable::compile(ModuleOp module, StringRef target,
                                          bool observe) {
  FailureOr<LoweredModule> lowered =
      lowerToCPU(module, {target.str(), "model", observe});
  if (failed(lowered))
    return failure();
  llvm::StringMap<const void *> symbols = detachResources(*lowered->module);
  symbols["GOMP_parallel"] = reinterpret_cast<const void *>(GOMP_parallel);
  symbols["omp_get_max_threads"] =
      reinterpret_cast<const void *>(omp_get_max_threads);
  symbols[kObserveSymbol] = reinterpret_cast<const void *>(observeTensor);

  ExecutionEngineOptions options;
  options.llvmModuleBuilder = translate;
  options.enableGDBNotificationListener = false;
  options.enablePerfNotificationListener = false;
  auto engine =
      ExecutionEngine::create(*lowered->module, options, createTargetMachine());
  if (!engine)
    return emitError(module.getLoc(), toString(engine.takeError()));
  (*engine)->registerSymbols([&](llvm::orc::MangleAndInterner intern) {
    llvm::orc::SymbolMap map;
    for (const auto &[name, address] : symbols)
      map[intern(name)] = {llvm::orc::ExecutorAddr::fromPtr(address),
                           llvm::JITSymbolFlags::Exported};
    return map;
  });
  // The first lookup compiles and links everything.
  if (auto create = (*engine)->lookupPacked("model_create"); !create)
    return emitError(module.getLoc(), toString(create.takeError()));

  Executable executable;
  executable.interface = std::move(lowered->interface);
  executable.engine = std::move(*engine);
  return executable;
}

Executable::Executable(Executable &&) noexcept = default;
Executable::~Executable() = default;

const EntryPoint &Executable::getEntryPoint(StringRef name) const {
  const auto *entry =
      llvm::find_if(interface.entryPoints,
                    [&](const EntryPoint &e) { return e.name == name; });
  assert(entry != interface.entryPoints.end() && "no such entry point");
  return *entry;
}

void Executable::invoke(const Twine &symbol,
                        SmallVector<void *> arguments) const {
  llvm::cantFail(engine->invokePacked(symbol.str(), arguments));
}

//===----------------------------------------------------------------------===//
// Session
//===----------------------------------------------------------------------===//

Session::Session(const Executable &executable, int threads)
    : executable(executable) {
  executable.invoke("model_create", {&threads, static_cast<void *>(&context)});
}

Session::~Session() {
  executable.invoke("model_destroy", {static_cast<void *>(&context)});
}

llvm::Error Session::call(StringRef symbol, SmallVector<void *> arguments) {
  if (!context)
    return llvm::createStringError("out of memory");
  int32_t status = 0;
  arguments.insert(arguments.begin(), static_cast<void *>(&context));
  arguments.push_back(&status);
  executable.invoke(symbol, std::move(arguments));
  if (status == static_cast<int32_t>(Status::Ok))
    return llvm::Error::success();
  const char *message = nullptr;
  executable.invoke("model_error", {static_cast<void *>(&context),
                                    static_cast<void *>(&message)});
  return llvm::createStringError(Twine(message));
}

llvm::Expected<SmallVector<HostTensor>>
Session::allocateResults(const EntryPoint &entry,
                         MutableArrayRef<int64_t> inputSizes) {
  auto shapes = llvm::map_to_vector(entry.results, [](const Port &port) {
    return llvm::to_vector(port.type.getShape());
  });
  if (!entry.sizesSymbol.empty()) {
    SmallVector<void *> unknowns;
    for (SmallVector<int64_t> &shape : shapes)
      for (int64_t &size : shape)
        if (ShapedType::isDynamic(size))
          unknowns.push_back(&size);
    SmallVector<void *> arguments;
    llvm::append_range(arguments, llvm::make_pointer_range(inputSizes));
    for (void *&unknown : unknowns)
      arguments.push_back(static_cast<void *>(&unknown));
    if (llvm::Error error = call(entry.sizesSymbol, arguments))
      return error;
  }

  SmallVector<HostTensor> results;
  for (auto [port, shape] : llvm::zip_equal(entry.results, shapes))
    if (llvm::Error error = HostTensor::allocate(port.type.clone(shape))
                                .moveInto(results.emplace_back()))
      return error;
  return results;
}

llvm::Expected<SmallVector<HostTensor>>
Session::run(const EntryPoint &entry, ArrayRef<HostTensor> inputs,
             Observer observer) {
  SmallVector<int64_t> sizes;
  for (auto [port, input] : llvm::zip_equal(entry.inputs, inputs))
    for (int64_t dim = 0; dim < port.type.getRank(); ++dim)
      if (port.type.isDynamicDim(dim))
        sizes.push_back(input.type.getDimSize(dim));
  llvm::Expected<SmallVector<HostTensor>> results =
      allocateResults(entry, sizes);
  if (!results)
    return results;

  SmallVector<char *> data;
  for (const HostTensor &tensor :
       llvm::concat<const HostTensor>(inputs, *results))
    data.push_back(tensor.getBytes().data());
  SmallVector<void *> arguments;
  int64_t *size = sizes.begin();
  for (auto [index, pointer] : llvm::enumerate(data)) {
    arguments.push_back(static_cast<void *>(&pointer));
    if (index < inputs.size())
      for (size_t i = entry.inputs[index].type.getNumDynamicDims(); i > 0; --i)
        arguments.push_back(size++);
  }
  llvm::SaveAndRestore restore(currentObserver, observer);
  if (llvm::Error error = call(entry.symbol, arguments))
    return error;
  return results;
}
