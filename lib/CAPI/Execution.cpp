//===- Execution.cpp - Running and calibrating in the C API ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Execution/Blocks.h"
#include "QuantOpt/Execution/KernelCache.h"
#include "QuantOpt/Execution/Samples.h"
#include "QuantOpt/Quantize/Calibrator.h"

#include <deque>

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// The storage behind a `QuantOptSignature`.
class Signature {
public:
  explicit Signature(const EntryPoint &entry) : numInputs(entry.inputs.size()) {
    for (const Port &port :
         llvm::concat<const Port>(entry.inputs, entry.results)) {
      typeNames.push_back(getTypeName(port));
      ports.push_back({port.name.c_str(), typeNames.back().c_str(),
                       port.type.getShape().size(), port.type.getShape().data(),
                       port.scale, port.zeroPoint});
    }
  }

  QuantOptSignature get() const {
    return {numInputs, ports.data(), ports.size() - numInputs,
            ports.data() + numInputs};
  }

private:
  size_t numInputs;
  std::deque<std::string> typeNames;
  std::vector<QuantOptPort> ports;
};

struct CompiledFunction {
  CompiledFunction(std::shared_ptr<Workspace> workspace, Executable compiled,
                   StringRef name)
      : workspace(std::move(workspace)), executable(std::move(compiled)),
        entry(executable.getEntryPoint(name)), signature(entry) {}

  std::shared_ptr<Workspace> workspace;
  Executable executable;
  const EntryPoint &entry;
  Signature signature;
};

} // namespace

struct QuantOptFunction {
  std::shared_ptr<CompiledFunction> compiled;
};

struct QuantOptSession {
  std::shared_ptr<CompiledFunction> function;
  Session session;
};

struct QuantOptCalibrator {
  std::shared_ptr<Workspace> workspace;
  std::unique_ptr<Calibrator> calibrator;
  Signature signature;
};

struct QuantOptSamples {
  std::shared_ptr<Workspace> workspace;
  /// The source refers to these.
  std::vector<Port> ports;
  std::optional<SampleSource> source = {};
};

static SmallVector<TensorRef> unwrap(const EntryPoint &entry,
                                     const QuantOptTensor *inputs) {
  SmallVector<TensorRef> tensors;
  for (auto [index, port] : llvm::enumerate(entry.inputs))
    tensors.push_back({inputs[index].data,
                       ArrayRef(inputs[index].shape, port.type.getRank())});
  return tensors;
}

QuantOptError *quantoptFunctionCompile(const QuantOptModule *module,
                                       const char *name, const char *target,
                                       QuantOptFunction **result) {
  std::shared_ptr<CompiledFunction> compiled;
  QuantOptError *error = module->workspace->run([&] {
    FailureOr<func::FuncOp> entry = findEntryPoint(module->get(), name);
    if (failed(entry))
      return failure();
    FailureOr<Executable> executable =
        Executable::compile(module->get(), target);
    if (failed(executable))
      return failure();
    compiled = std::make_shared<CompiledFunction>(
        module->workspace, std::move(*executable), entry->getName());
    return success();
  });
  *result = error ? nullptr : new QuantOptFunction{std::move(compiled)};
  return error;
}

void quantoptFunctionDestroy(QuantOptFunction *function) { delete function; }

QuantOptSignature
quantoptFunctionGetSignature(const QuantOptFunction *function) {
  return function->compiled->signature.get();
}

bool quantoptFunctionHasState(const QuantOptFunction *function) {
  return function->compiled->executable.hasState();
}

QuantOptSession *quantoptSessionCreate(const QuantOptFunction *function,
                                       int threads) {
  return new QuantOptSession{function->compiled,
                             {function->compiled->executable, threads}};
}

void quantoptSessionDestroy(QuantOptSession *session) { delete session; }

void quantoptSessionReset(QuantOptSession *session) {
  session->session.reset();
}

static QuantOptError *checkHasState(const QuantOptSession *session) {
  if (session->function->executable.hasState())
    return nullptr;
  return wrapError(llvm::createStringError("the function has no state"));
}

QuantOptError *quantoptSessionTruncate(QuantOptSession *session,
                                       int64_t length) {
  if (QuantOptError *error = checkHasState(session))
    return error;
  return wrapError(session->session.truncate(length));
}

QuantOptError *quantoptSessionFork(const QuantOptSession *session,
                                   QuantOptSession **result) {
  *result = nullptr;
  if (QuantOptError *error = checkHasState(session))
    return error;
  std::unique_ptr<QuantOptSession> copy(
      new QuantOptSession{session->function, Session(session->session)});
  if (!copy->session.isValid())
    return wrapError(llvm::createStringError("out of memory"));
  *result = copy.release();
  return nullptr;
}

static QuantOptError *checkSameFunction(const QuantOptSession *first,
                                        const QuantOptSession *second) {
  if (first->function == second->function)
    return nullptr;
  return wrapError(
      llvm::createStringError("the sessions are of different functions"));
}

QuantOptError *quantoptSessionCopyState(QuantOptSession *session,
                                        const QuantOptSession *other,
                                        int64_t common) {
  if (QuantOptError *error = checkSameFunction(session, other))
    return error;
  return wrapError(session->session.copyState(other->session, common));
}

QuantOptError *quantoptSessionGetResultShapes(QuantOptSession *session,
                                              const QuantOptTensor *inputs,
                                              int64_t *const *shapes) {
  const EntryPoint &entry = session->function->entry;
  auto computed =
      session->session.getResultShapes(entry, unwrap(entry, inputs));
  if (!computed)
    return wrapError(computed.takeError());
  for (auto [index, shape] : llvm::enumerate(*computed))
    llvm::copy(shape, shapes[index]);
  return nullptr;
}

QuantOptError *quantoptSessionRun(QuantOptSession *session,
                                  const QuantOptTensor *inputs,
                                  void *const *results) {
  const EntryPoint &entry = session->function->entry;
  return wrapError(session->session.runInto(entry, unwrap(entry, inputs),
                                            {results, entry.results.size()}));
}

QuantOptError *quantoptSessionRunBatch(QuantOptSession *const *sessions,
                                       size_t numSessions,
                                       const QuantOptTensor *inputs,
                                       void *const *results) {
  if (numSessions == 0)
    return nullptr;
  const EntryPoint &entry = sessions[0]->function->entry;
  size_t numResults = entry.results.size();
  std::vector<Session::Call> calls;
  for (size_t i = 0; i < numSessions; ++i) {
    if (QuantOptError *error = checkSameFunction(sessions[0], sessions[i]))
      return error;
    calls.push_back({&sessions[i]->session,
                     unwrap(entry, inputs + i * entry.inputs.size()),
                     {results + i * numResults, numResults}});
  }
  return wrapError(sessions[0]->session.runBatch(entry, calls));
}

QuantOptError *quantoptModuleRunInBlocks(const QuantOptModule *module,
                                         const char *function, size_t numCalls,
                                         const QuantOptTensor *inputs,
                                         QuantOptTensorCallback callback,
                                         void *userData) {
  auto give = [&](size_t, ArrayRef<HostTensor> results) {
    for (const HostTensor &tensor : results)
      callback({tensor.getBytes().data(), tensor.type.getShape().data()},
               tensor.type.getRank(), tensor.getBytes().size(), userData);
    return success();
  };
  return module->workspace->run([&] {
    FailureOr<func::FuncOp> entry = findEntryPoint(module->get(), function);
    if (failed(entry))
      return failure();
    std::vector<BlockCall> calls;
    for (size_t call = 0; call < numCalls; ++call) {
      SmallVector<TensorRef> arguments;
      for (Type type : entry->getArgumentTypes()) {
        auto tensor = dyn_cast<RankedTensorType>(type);
        arguments.push_back(
            {inputs->data,
             ArrayRef(inputs->shape, tensor ? tensor.getRank() : 0)});
        ++inputs;
      }
      calls.emplace_back(arguments);
    }
    KernelCache cache;
    return Blocks(*entry).run(calls, cache, give);
  });
}

QuantOptError *quantoptCalibratorCreate(const QuantOptModule *module,
                                        const char *function,
                                        const char *target, int threads,
                                        QuantOptCalibrator **result) {
  return module->workspace->run([&] {
    std::unique_ptr<Calibrator> calibrator =
        Calibrator::create(module->get(), function, target, threads);
    if (!calibrator)
      return failure();
    const EntryPoint &entry = calibrator->getEntryPoint();
    *result = new QuantOptCalibrator{module->workspace, std::move(calibrator),
                                     Signature(entry)};
    return success();
  });
}

void quantoptCalibratorDestroy(QuantOptCalibrator *calibrator) {
  delete calibrator;
}

QuantOptSignature
quantoptCalibratorGetSignature(const QuantOptCalibrator *calibrator) {
  return calibrator->signature.get();
}

bool quantoptCalibratorCountsValues(const QuantOptCalibrator *calibrator) {
  return calibrator->calibrator->countsValues();
}

QuantOptError *quantoptCalibratorAdd(QuantOptCalibrator *calibrator,
                                     const QuantOptTensor *inputs) {
  std::scoped_lock lock(calibrator->workspace->mutex);
  Calibrator &inner = *calibrator->calibrator;
  return wrapError(inner.add(unwrap(inner.getEntryPoint(), inputs)));
}

void quantoptCalibratorKeep(QuantOptCalibrator *calibrator,
                            const QuantOptTensor *inputs) {
  std::scoped_lock lock(calibrator->workspace->mutex);
  Calibrator &inner = *calibrator->calibrator;
  inner.keep(unwrap(inner.getEntryPoint(), inputs));
}

QuantOptError *
quantoptCalibratorAttachSamples(const QuantOptCalibrator *calibrator,
                                const QuantOptModule *module,
                                QuantOptModule **result) {
  if (calibrator->workspace != module->workspace)
    return wrapError(
        llvm::createStringError("the calibrator is for another model"));
  auto attach = [&] {
    OwningOpRef<ModuleOp> copy = module->get().clone();
    calibrator->calibrator->getSamples().attach(*copy);
    return copy;
  };
  return QuantOptModule::create(module->workspace, attach, result);
}

QuantOptError *quantoptCalibratorAddFiles(QuantOptCalibrator *calibrator,
                                          size_t numPaths,
                                          const char *const *paths) {
  std::scoped_lock lock(calibrator->workspace->mutex);
  return wrapError(calibrator->calibrator->addFiles(
      std::vector<std::string>(paths, paths + numPaths)));
}

QuantOptStatistics *
quantoptCalibratorTakeStatistics(QuantOptCalibrator *calibrator) {
  return new QuantOptStatistics{calibrator->calibrator->takeStatistics()};
}

/// Makes a handle for the source that `open` makes from its ports.
static QuantOptError *
createSamples(const QuantOptCalibrator *calibrator,
              function_ref<llvm::Expected<SampleSource>(ArrayRef<Port>)> open,
              QuantOptSamples **result) {
  std::scoped_lock lock(calibrator->workspace->mutex);
  auto samples = std::make_unique<QuantOptSamples>(QuantOptSamples{
      calibrator->workspace,
      ArrayRef(calibrator->calibrator->getEntryPoint().inputs)});
  if (llvm::Error error = open(samples->ports).moveInto(samples->source))
    return wrapError(std::move(error));
  *result = samples.release();
  return nullptr;
}

QuantOptError *quantoptSamplesFromArrays(const QuantOptCalibrator *calibrator,
                                         size_t numArrays,
                                         const QuantOptArray *arrays,
                                         bool byName, const char *origin,
                                         QuantOptSamples **result) {
  std::vector<ArrayReader> readers;
  for (const QuantOptArray &array : ArrayRef(arrays, numArrays))
    readers.push_back(ArrayReader::view(
        origin, array.name, {array.kind, array.elementSize},
        {array.shape, array.rank}, static_cast<const char *>(array.data)));
  auto open = [&](ArrayRef<Port> ports) -> llvm::Expected<SampleSource> {
    auto *bind = byName ? SampleStream::bindByName : SampleStream::bindInOrder;
    llvm::Expected<SampleStream> stream =
        bind(std::move(readers), ports, origin);
    if (!stream)
      return stream.takeError();
    return SampleSource(std::move(*stream));
  };
  return createSamples(calibrator, open, result);
}

QuantOptError *quantoptSamplesOpen(const QuantOptCalibrator *calibrator,
                                   const char *path, QuantOptSamples **result) {
  auto open = [&](ArrayRef<Port> ports) {
    return SampleSource::open(std::string(path), ports);
  };
  return createSamples(calibrator, open, result);
}

void quantoptSamplesDestroy(QuantOptSamples *samples) { delete samples; }

QuantOptError *quantoptSamplesNext(QuantOptSamples *samples,
                                   QuantOptTensor *batch, bool *hasBatch) {
  std::scoped_lock lock(samples->workspace->mutex);
  llvm::Expected<std::optional<Sample>> next = samples->source->next();
  if (!next)
    return wrapError(next.takeError());
  *hasBatch = next->has_value();
  for (const TensorRef &tensor : next->value_or(Sample()))
    *batch++ = {tensor.data, tensor.shape.data()};
  return nullptr;
}
