//===- Calibrate.cpp - Collecting histograms from samples -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Calibrator.h"

#include "Compile.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Execution/Passes.h"
#include "QuantOpt/Execution/Samples.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_CALIBRATEPASS
#include "QuantOpt/Execution/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The calibrate ops that need samples, in a stable order.
static SmallVector<CalibrateOp> getActivations(Operation *root) {
  SmallVector<CalibrateOp> ops;
  root->walk([&](CalibrateOp op) {
    if (!op.getChannelAxes())
      ops.push_back(op);
  });
  return ops;
}

bool Calibrator::isNeeded(ModuleOp module) {
  return !getActivations(module).empty();
}

std::unique_ptr<Calibrator> Calibrator::create(ModuleOp module,
                                               StringRef function) {
  FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
  if (failed(entry))
    return nullptr;
  // Names need not be unique, so each tensor reports under its position.
  OwningOpRef<ModuleOp> copy = module.clone();
  SmallVector<CalibrateOp> ops = getActivations(*copy);
  for (auto [index, op] : llvm::enumerate(ops))
    op.setName(std::to_string(index));
  copy->walk([](CalibrateOp op) {
    if (op.getChannelAxes())
      IRRewriter(op).replaceOp(op, op.getInput());
  });
  FailureOr<Executable> executable =
      Executable::compile(*copy, "host", /*observe=*/true);
  if (failed(executable))
    return nullptr;
  return std::unique_ptr<Calibrator>(
      new Calibrator(std::move(*executable), entry->getName(), ops.size()));
}

Calibrator::Calibrator(Executable compiled, StringRef function,
                       size_t numTensors)
    : executable(std::move(compiled)),
      entry(executable.getEntryPoint(function)),
      session(executable, /*threads=*/0), histograms(numTensors) {}

llvm::Error Calibrator::add(ArrayRef<TensorRef> batch) {
  auto observe = [&](StringRef name, ArrayRef<float> values) {
    histograms[std::stoul(name.str())].add(values);
    sawValues |= !values.empty();
  };
  return session.run(entry, batch, observe).takeError();
}

llvm::Error Calibrator::addFiles(ArrayRef<std::string> paths) {
  llvm::Expected<SampleStream> samples =
      SampleStream::open(paths, entry.inputs);
  if (!samples)
    return samples.takeError();
  for (int64_t i = 0; i < samples->getNumBatches(); ++i) {
    llvm::Expected<SmallVector<TensorRef>> batch = samples->next();
    if (!batch)
      return batch.takeError();
    if (llvm::Error error = samples->checkForNaN())
      return error;
    if (llvm::Error error = add(*batch))
      return error;
  }
  return llvm::Error::success();
}

llvm::Error Calibrator::attachTo(ModuleOp module) const {
  if (!sawValues)
    return llvm::createStringError("calibration got no samples");
  for (auto [op, collected] :
       llvm::zip_equal(getActivations(module), histograms)) {
    // The ops of other functions have not run.
    if (collected.getCount() == 0 &&
        op->getParentOfType<func::FuncOp>().getName() != entry.name)
      continue;
    Histogram histogram = collected;
    if (HistogramAttr earlier = op.getHistogramAttr())
      histogram.merge(earlier.getValue());
    op.setHistogramAttr(HistogramAttr::get(module.getContext(), histogram));
  }
  return llvm::Error::success();
}

namespace {

struct CalibratePass : quantopt::impl::CalibratePassBase<CalibratePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  void runOnOperation() override {
    if (Calibrator::isNeeded(getOperation()) &&
        failed(calibrate(getOperation())))
      signalPassFailure();
  }

  LogicalResult calibrate(ModuleOp module) {
    if (data.empty())
      return emitError(UnknownLoc::get(&getContext()),
                       "calibration needs samples; set the 'data' option to a "
                       ".npy or .npz file");
    std::unique_ptr<Calibrator> calibrator =
        Calibrator::create(module, function);
    return failure(
        !calibrator ||
        failed(diagnose(calibrator->addFiles(data), &getContext())) ||
        failed(diagnose(calibrator->attachTo(module), &getContext())));
  }
};

} // namespace
