//===- Calibrate.cpp - Collecting histograms from samples -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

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

/// Compiles `module` so that each activation reports under its position in
/// `getActivations`, as names need not be unique.
static FailureOr<Executable> compileObserved(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  for (auto [index, op] : llvm::enumerate(getActivations(*copy)))
    op.setName(std::to_string(index));
  copy->walk([](CalibrateOp op) {
    if (op.getChannelAxes())
      IRRewriter(op).replaceOp(op, op.getInput());
  });
  return Executable::compile(*copy, "host", /*observe=*/true);
}

static llvm::Error collect(const Executable &executable, StringRef function,
                           ArrayRef<std::string> paths,
                           MutableArrayRef<Histogram> histograms) {
  const EntryPoint &entry = executable.getEntryPoint(function);
  llvm::Expected<SampleStream> samples =
      SampleStream::open(paths, entry.inputs);
  if (!samples)
    return samples.takeError();

  bool sawValues = false;
  auto observe = [&](StringRef name, ArrayRef<float> values) {
    histograms[std::stoul(name.str())].add(values);
    sawValues |= !values.empty();
  };
  Session session(executable, /*threads=*/0);
  for (int64_t i = 0; i < samples->getNumBatches(); ++i) {
    llvm::Expected<ArrayRef<HostTensor>> batch = samples->next();
    if (!batch)
      return batch.takeError();
    if (llvm::Error error = samples->checkForNaN())
      return error;
    if (llvm::Error error = session.run(entry, *batch, observe).takeError())
      return error;
  }
  if (!sawValues)
    return llvm::createStringError("'" + paths[0] + "' holds no samples");
  return llvm::Error::success();
}

namespace {

struct CalibratePass : quantopt::impl::CalibratePassBase<CalibratePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  void runOnOperation() override {
    if (failed(calibrate(getOperation())))
      signalPassFailure();
  }

  LogicalResult calibrate(ModuleOp module) {
    SmallVector<CalibrateOp> ops = getActivations(module);
    if (ops.empty())
      return success();
    Location nowhere = UnknownLoc::get(&getContext());
    if (data.empty())
      return emitError(nowhere, "calibration needs samples; set the 'data' "
                                "option to a .npy or .npz file");
    FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
    if (failed(entry))
      return failure();
    FailureOr<Executable> executable = compileObserved(module);
    if (failed(executable))
      return failure();

    std::vector<Histogram> histograms(ops.size());
    if (llvm::Error error =
            collect(*executable, entry->getName(), data, histograms))
      return emitError(nowhere, toString(std::move(error)));
    for (auto [op, histogram] : llvm::zip_equal(ops, histograms)) {
      // The ops of other functions have not run.
      if (histogram.getCount() == 0 && !(*entry)->isAncestor(op))
        continue;
      if (HistogramAttr earlier = op.getHistogramAttr())
        histogram.merge(earlier.getValue());
      op.setHistogramAttr(HistogramAttr::get(&getContext(), histogram));
    }
    return success();
  }
};

} // namespace
