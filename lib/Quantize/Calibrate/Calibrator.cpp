//===- Calibrator.cpp - Counting the values of marked tensors -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/Calibrator.h"
#include "QuantOpt/Execution/Steps.h"

#include "ReachedPart.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Execution/Samples.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::quantopt;

std::unique_ptr<Calibrator> Calibrator::create(ModuleOp module,
                                               StringRef function,
                                               StringRef target, int threads) {
  FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
  if (failed(entry))
    return nullptr;
  FailureOr<FunctionCopy> reached = copyReachedPart(*entry);
  if (failed(reached))
    return nullptr;
  // Weights that are no longer behind a mark can be packed ahead of time, and
  // attention can be fused.
  OwningOpRef<ModuleOp> copy = std::move(reached->module);
  copy->walk([](CalibrateOp op) {
    if (!isObserved(op))
      IRRewriter(op).replaceOp(op, op.getInput());
  });
  if (failed(StepScope::runPasses(*copy, buildRunnable)))
    return nullptr;
  FailureOr<Interface> interface = Interface::get(*copy, "model");
  if (failed(interface))
    return nullptr;
  std::unique_ptr<Calibrator> calibrator(
      new Calibrator(interface->getEntryPoint(entry->getName()), *interface,
                     makeEmptyStatistics(module)));
  calibrator->observes =
      containsOp<CalibrateOp>(*copy) || getActivations(module).empty();
  if (!calibrator->observes && !calibrator->maySplit)
    return calibrator;
  calibrator->executable = Executable::compile(*copy, target, Hooks::Observe);
  if (!calibrator->executable)
    return nullptr;
  calibrator->entry = calibrator->executable->getEntryPoint(entry->getName());
  calibrator->session.emplace(*calibrator->executable, threads);
  return calibrator;
}

Calibrator::Calibrator(EntryPoint given, const Interface &interface,
                       Statistics empty)
    : entry(std::move(given)),
      maySplit(!interface.hasState && !entry.inputs.empty() &&
               llvm::all_of(entry.inputs,
                            [](const Port &port) {
                              return port.type.getRank() > 1 &&
                                     port.type.isDynamicDim(0);
                            })),
      statistics(std::move(empty)), samples(interface.carriesState()) {}

llvm::Error Calibrator::add(ArrayRef<TensorRef> batch) {
  auto observe = [&](StringRef name) -> Histogram & {
    return statistics.tensors.at(name.str());
  };
  if (llvm::Error error =
          observes ? session->runSample(entry, batch, observe).takeError()
                   : checkShapes(entry, batch))
    return error;
  keep(batch);
  return llvm::Error::success();
}

namespace {

/// A view of some rows of each tensor in a batch.
struct Rows {
  Rows(ArrayRef<Port> ports, ArrayRef<TensorRef> batch, int64_t first,
       int64_t count)
      : shapes(batch.size()) {
    for (auto [port, tensor, shape] : llvm::zip_equal(ports, batch, shapes)) {
      StringRef bytes = getBytes(tensor, port);
      shape.assign(tensor.shape);
      shape[0] = count;
      tensors.push_back(
          {bytes.data() + first * (bytes.size() / tensor.shape[0]), shape});
    }
  }

  std::vector<SmallVector<int64_t>> shapes;
  Sample tensors;
};

} // namespace

/// Whether two rows give together what they give alone. A sequence's do not.
bool Calibrator::treatsRowsApart(ArrayRef<TensorRef> batch) {
  auto run = [&](int64_t first, int64_t count) {
    return llvm::expectedToOptional(
        session->run(entry, Rows(entry.inputs, batch, first, count).tensors));
  };
  auto both = run(0, 2), first = run(0, 1), second = run(1, 1);
  if (!both || !first || !second)
    return false;
  bool isTelling = false;
  for (auto [joined, head, tail] : llvm::zip_equal(*both, *first, *second)) {
    StringRef lhs = llvm::toStringRef(head.getBytes());
    StringRef rhs = llvm::toStringRef(tail.getBytes());
    if (llvm::toStringRef(joined.getBytes()) != (lhs + rhs).str()) {
      hasBatchAxis = false;
      return false;
    }
    isTelling |= lhs != rhs;
  }
  if (isTelling)
    hasBatchAxis = true;
  return true;
}

void Calibrator::keep(ArrayRef<TensorRef> batch) {
  bool splits = maySplit && llvm::all_of(batch, [&](TensorRef tensor) {
                  return tensor.shape[0] == batch[0].shape[0];
                });
  if (splits && batch[0].shape[0] > 1)
    splits = hasBatchAxis ? *hasBatchAxis : treatsRowsApart(batch);
  if (!splits)
    return samples.add(entry.inputs, batch);
  for (int64_t row = 0; row < batch[0].shape[0]; ++row)
    samples.add(entry.inputs, Rows(entry.inputs, batch, row, 1).tensors);
}

llvm::Error Calibrator::addFiles(ArrayRef<std::string> paths) {
  llvm::Expected<SampleSource> source = SampleSource::open(paths, entry.inputs);
  if (!source)
    return source.takeError();
  for (size_t done = 0; notifyProgress(done, /*total=*/0); ++done) {
    llvm::Expected<std::optional<Sample>> batch = source->next();
    if (!batch || !*batch)
      return batch.takeError();
    if (llvm::Error error = add(**batch))
      return error;
  }
  return llvm::createStringError("interrupted");
}

Statistics Calibrator::takeStatistics() {
  Statistics taken{statistics.fingerprint, {}};
  for (auto &[name, histogram] : statistics.tensors)
    taken.tensors[name] = std::exchange(histogram, {});
  return taken;
}
