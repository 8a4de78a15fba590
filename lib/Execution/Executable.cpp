//===- Executable.cpp - Running a module in this process ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Dialect/Resources.h"

#include "Compile.h"
#include "JIT.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Execution/Profile.h"
#include "QuantOpt/Support/NumPy.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::quantopt;

// NOLINTBEGIN(readability-identifier-naming): OpenMP's names.
extern "C" {
int omp_get_max_threads();
int omp_get_num_places();
int omp_get_place_num_procs(int place);
void omp_get_place_proc_ids(int place, int *ids);
}
// NOLINTEND(readability-identifier-naming)

/// Generated code observes on the thread that called it.
static thread_local Observer currentObserver;

static void observeTensor(const char *name, const float *data, int64_t size) {
  if (currentObserver)
    currentObserver(name).add(ArrayRef(data, size));
}

static void observeTable(const char *name, const uint64_t *table) {
  if (currentObserver)
    currentObserver(name).addTable(table);
}

/// The JIT's wrappers take the address of each argument, and of the result.
template <typename T>
static void *toArgument(const T &value) {
  return const_cast<void *>(static_cast<const void *>(&value));
}

LogicalResult quantopt::diagnose(llvm::Error error, MLIRContext *context) {
  if (!error)
    return success();
  return emitError(UnknownLoc::get(context), toString(std::move(error)));
}

StringRef quantopt::getBytes(TensorRef tensor, const Port &port) {
  return {static_cast<const char *>(tensor.data),
          ShapedType::getNumElements(tensor.shape) *
              getElementSize(port.type.getElementType())};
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
static llvm::StringMap<const void *>
detachResources(ModuleOp module,
                std::vector<std::shared_ptr<const void>> &borrowed) {
  llvm::StringMap<const void *> addresses;
  for (auto global : module.getOps<LLVM::GlobalOp>()) {
    auto resource =
        dyn_cast_if_present<DenseResourceElementsAttr>(global.getValueOrNull());
    if (!resource)
      continue;
    addresses[global.getSymName()] = resource.getData().data();
    borrowed.push_back(Storage::borrow(resource.getData()));
    makeDeclaration(global);
  }
  return addresses;
}

FailureOr<Executable> Executable::compile(ModuleOp module, StringRef target,
                                          Hooks hooks, KernelCache *cache) {
  FailureOr<Target> resolved = Target::get(target, module.getContext());
  if (failed(resolved))
    return failure();
  if (!resolved->triple.empty())
    return emitError(UnknownLoc::get(module.getContext()), "target '")
           << target << "' is only for export";
  TemporaryResources resources;
  FailureOr<LoweredModule> lowered = lower(
      module,
      {target.str(), "model", hooks == Hooks::Observe, hooks == Hooks::Profile,
       /*batches=*/hooks == Hooks::None && !cache},
      cache);
  if (failed(lowered))
    return failure();
  Executable executable;
  llvm::StringMap<const void *> symbols =
      detachResources(*lowered->module, executable.weights);
  symbols["omp_get_max_threads"] =
      reinterpret_cast<const void *>(omp_get_max_threads);
  symbols["omp_get_num_places"] =
      reinterpret_cast<const void *>(omp_get_num_places);
  symbols["omp_get_place_num_procs"] =
      reinterpret_cast<const void *>(omp_get_place_num_procs);
  symbols["omp_get_place_proc_ids"] =
      reinterpret_cast<const void *>(omp_get_place_proc_ids);
  symbols[kObserveSymbol] = reinterpret_cast<const void *>(observeTensor);
  symbols[kObserveTableSymbol] = reinterpret_cast<const void *>(observeTable);

  symbols[kProfileSymbol] =
      reinterpret_cast<const void *>(Profile::enterKernel);

  if (cache)
    for (const auto &[name, address] : cache->getKernels())
      symbols[name] = address;

  executable.interface = std::move(lowered->interface);
  if (llvm::Error error =
          JIT::create(*lowered->module, symbols).moveInto(executable.code))
    return emitError(module.getLoc(), toString(std::move(error)));
  if (cache)
    cache->add(executable.code);
  return executable;
}

const EntryPoint &Executable::getEntryPoint(StringRef name) const {
  return interface.getEntryPoint(name);
}

// Session
//===----------------------------------------------------------------------===//

Session::Session(const Executable &executable, int threads)
    : executable(executable) {
  executable.code->invoke("model_create", {&threads, toArgument(context)});
}

Session::Session(const Session &original) : executable(original.executable) {
  if (original.context)
    executable.code->invoke(
        "model_fork", {toArgument(original.context), toArgument(context)});
}

Session::~Session() {
  executable.code->invoke("model_destroy", {toArgument(context)});
}

llvm::Error Session::call(StringRef symbol, SmallVector<void *> arguments) {
  if (!context)
    return llvm::createStringError("out of memory");
  if (!executable.code->getFunctions().contains(symbol))
    return llvm::createStringError(
        "only a function with caches does that, on a CPU");
  int32_t status = 0;
  arguments.insert(arguments.begin(), toArgument(context));
  arguments.push_back(&status);
  executable.code->invoke(symbol, arguments);
  if (status == static_cast<int32_t>(Status::Ok))
    return llvm::Error::success();
  const char *message = nullptr;
  executable.code->invoke("model_error",
                          {toArgument(context), toArgument(message)});
  return llvm::createStringError(Twine(message));
}

llvm::Error quantopt::checkShapes(const EntryPoint &entry,
                                  ArrayRef<TensorRef> inputs) {
  for (auto [port, input] : llvm::zip_equal(entry.inputs, inputs))
    if (failed(verifyCompatibleShape(port.type.getShape(), input.shape)))
      return llvm::createStringError("input '" + port.name +
                                     "' expects shape " +
                                     formatShape(port.type.getShape()) +
                                     ", but got " + formatShape(input.shape));
  return llvm::Error::success();
}

/// Appends the arguments that pass `inputs`, with or without their data.
static llvm::Error passInputs(const EntryPoint &entry,
                              ArrayRef<TensorRef> inputs, bool withData,
                              SmallVector<void *> &arguments) {
  if (llvm::Error error = checkShapes(entry, inputs))
    return error;
  for (auto [port, input] : llvm::zip_equal(entry.inputs, inputs)) {
    if (withData)
      arguments.push_back(toArgument(input.data));
    for (auto [declared, size] :
         llvm::zip_equal(port.type.getShape(), input.shape))
      if (ShapedType::isDynamic(declared))
        arguments.push_back(toArgument(size));
  }
  return llvm::Error::success();
}

/// Compiled code has only fixed messages, so this adds the sizes that it got.
static llvm::Error addShapes(llvm::Error error, const EntryPoint &entry,
                             ArrayRef<TensorRef> inputs) {
  if (!error)
    return error;
  std::string message = toString(std::move(error));
  StringRef separator = "; got ";
  for (auto [port, input] : llvm::zip_equal(entry.inputs, inputs))
    if (!port.type.hasStaticShape())
      message += std::exchange(separator, ", ").str() + "'" + port.name +
                 "' of shape " + formatShape(input.shape);
  return llvm::createStringError(message);
}

llvm::Expected<Session::Shapes>
Session::getResultShapes(const EntryPoint &entry, ArrayRef<TensorRef> inputs) {
  Shapes shapes;
  for (const Port &port : entry.results)
    shapes.emplace_back(port.type.getShape());
  if (entry.sizesSymbol.empty())
    return shapes;

  SmallVector<int64_t *> unknowns;
  for (SmallVector<int64_t> &shape : shapes)
    for (int64_t &size : shape)
      if (ShapedType::isDynamic(size))
        unknowns.push_back(&size);
  SmallVector<void *> arguments;
  if (llvm::Error error =
          passInputs(entry, inputs, /*withData=*/false, arguments))
    return error;
  llvm::append_range(arguments,
                     llvm::map_range(unknowns, toArgument<int64_t *>));
  if (llvm::Error error = call(entry.sizesSymbol, arguments))
    return addShapes(std::move(error), entry, inputs);
  return shapes;
}

llvm::Error Session::runInto(const EntryPoint &entry,
                             ArrayRef<TensorRef> inputs,
                             ArrayRef<void *> results, Observer observer) {
  SmallVector<void *> arguments;
  if (llvm::Error error =
          passInputs(entry, inputs, /*withData=*/true, arguments))
    return error;
  llvm::append_range(arguments, llvm::map_range(results, toArgument<void *>));
  llvm::SaveAndRestore restore(currentObserver, observer);
  return addShapes(call(entry.symbol, arguments), entry, inputs);
}

llvm::Error Session::runBatch(const EntryPoint &entry, ArrayRef<Call> calls) {
  // Pointers and sizes both have 64 bits.
  std::vector<int64_t> words;
  for (const Call &call : calls) {
    if (!call.session->context)
      return llvm::createStringError("out of memory");
    SmallVector<void *> arguments = {toArgument(call.session->context)};
    if (llvm::Error error =
            passInputs(entry, call.inputs, /*withData=*/true, arguments))
      return error;
    llvm::append_range(arguments,
                       llvm::map_range(call.results, toArgument<void *>));
    for (void *argument : arguments)
      std::memcpy(&words.emplace_back(), argument, sizeof(int64_t));
    words.push_back(static_cast<int64_t>(Status::Ok));
  }
  int64_t *first = words.data();
  int64_t count = std::ssize(calls);
  return call(entry.batchSymbol, {toArgument(first), &count});
}

llvm::Expected<SmallVector<HostTensor>> Session::run(const EntryPoint &entry,
                                                     ArrayRef<TensorRef> inputs,
                                                     Observer observer) {
  llvm::Expected<Shapes> shapes = getResultShapes(entry, inputs);
  if (!shapes)
    return shapes.takeError();
  SmallVector<HostTensor> results;
  SmallVector<void *> data;
  for (auto [port, shape] : llvm::zip_equal(entry.results, *shapes)) {
    RankedTensorType type = port.type.clone(shape);
    if (!spare.empty() && spare.front().type == type) {
      results.push_back(std::move(spare.front()));
      spare.pop_front();
    } else if (llvm::Error error = HostTensor::allocate(type).moveInto(
                   results.emplace_back())) {
      return error;
    }
    data.push_back(results.back().getBytes().data());
  }
  if (llvm::Error error = runInto(entry, inputs, data, observer))
    return error;
  return results;
}

void Session::recycle(MutableArrayRef<HostTensor> spent) {
  spare.assign(std::move_iterator(spent.begin()),
               std::move_iterator(spent.end()));
}

void Session::reset() {
  if (context && executable.hasState())
    executable.code->invoke("model_reset", {toArgument(context)});
}

llvm::Error Session::truncate(int64_t length) {
  return call("model_truncate", {&length});
}

llvm::Error Session::copyState(const Session &other, int64_t common) {
  if (!other.context)
    return llvm::createStringError("out of memory");
  return call("model_copy_state", {toArgument(other.context), &common});
}

llvm::Expected<SmallVector<HostTensor>>
Session::runSample(const EntryPoint &entry, ArrayRef<TensorRef> inputs,
                   Observer observer) {
  if (executable.carriesState())
    if (auto results = llvm::expectedToOptional(run(entry, inputs, observer)))
      return std::move(*results);
  reset();
  return run(entry, inputs, observer);
}
