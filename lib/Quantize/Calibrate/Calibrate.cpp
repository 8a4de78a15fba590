//===- Calibrate.cpp - Attaching histograms to marks ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Calibrator.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Support/Files.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_CALIBRATEPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static llvm::Error mergeFile(Statistics &total, StringRef path) {
  auto file = readFile(path);
  if (!file)
    return file.takeError();
  llvm::Expected<Statistics> shard =
      Statistics::parse((*file)->getBuffer(), path);
  return shard ? total.merge(*shard, path) : shard.takeError();
}

namespace {

struct CalibratePass
    : WithOptions<quantopt::impl::CalibratePassBase<CalibratePass>,
                  OptionGroup::Samples, OptionGroup::Function> {
  using WithOptions::WithOptions;
  explicit CalibratePass(CalibratePassOptions own) {
    keepSamples = own.keepSamples;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    StepScope scope(getOperation(), [this](OpPassManager &pm, Operation *op) {
      return runPipeline(pm, op);
    });
    const auto &[data, stats, target, function] = options.calibration;
    if (getActivations(module).empty() && stats.empty() && data.empty())
      return;
    Statistics statistics;
    if (failed(data.empty() ? read(statistics) : collect(statistics)) ||
        failed(check(attachStatistics(module, statistics))))
      return signalPassFailure();
    if (!data.empty() && !stats.empty() &&
        failed(check(writeFiles(OutputFile{stats[0], statistics.toJSON()}))))
      signalPassFailure();
  }

  void keep() { keepSamples = true; }

  LogicalResult check(llvm::Error error) {
    if (!error)
      return success();
    return emitError(getFileLocation(getOperation()),
                     toString(std::move(error)));
  }

  LogicalResult read(Statistics &statistics) {
    statistics = makeEmptyStatistics(getOperation());
    for (const std::string &path : options.calibration.stats)
      if (failed(check(mergeFile(statistics, path))))
        return failure();
    return success();
  }

  LogicalResult collect(Statistics &statistics) {
    const auto &[data, stats, target, function] = options.calibration;
    if (stats.size() > 1)
      return check(llvm::createStringError(
          "with 'data', 'stats' names the one file to write"));
    std::unique_ptr<Calibrator> calibrator =
        Calibrator::create(getOperation(), function, target);
    if (!calibrator || failed(check(calibrator->addFiles(data))))
      return failure();
    statistics = calibrator->takeStatistics();
    if (keepSamples)
      calibrator->getSamples().attach(getOperation());
    return success();
  }
};

} // namespace

std::unique_ptr<Pass>
quantopt::createCalibratePass(const QuantizeOptions &options) {
  auto pass = std::make_unique<CalibratePass>(options);
  pass->keep();
  return pass;
}
