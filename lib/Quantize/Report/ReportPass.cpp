//===- ReportPass.cpp - Writing a report to a file ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_REPORTPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct ReportPass : WithOptions<quantopt::impl::ReportPassBase<ReportPass>,
                                OptionGroup::Samples, OptionGroup::Function> {
  using WithOptions::WithOptions;
  explicit ReportPass(const ReportPassOptions &own) {
    original = own.original;
    output = own.output;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
    // No dialect can be loaded once passes run, and the float module may need
    // any that a front end writes.
    registry.insert<quant::QuantDialect, tosa::TosaDialect>();
  }

  LogicalResult initialize(MLIRContext *context) override {
    flags.applyTo(options);
    if (original.empty() || output.empty() || options.calibration.data.empty())
      return emitError(UnknownLoc::get(context),
                       "a report needs 'original', 'data' and 'output'");
    if (!options.calibration.stats.empty())
      return emitError(UnknownLoc::get(context),
                       "option 'stats' does not apply to a report");
    return success();
  }

  void runOnOperation() override {
    StepScope scope(getOperation(), [this](OpPassManager &pm, Operation *op) {
      return runPipeline(pm, op);
    });
    OwningOpRef<ModuleOp> annotated = loadOriginal();
    if (!annotated)
      return signalPassFailure();
    FailureOr<std::string> text =
        makeReport(getOperation(), *annotated, options.calibration.function,
                   options.calibration.target);
    if (failed(text) ||
        failed(diagnose(writeFiles(OutputFile{output, *text}), &getContext())))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }

  /// Gives the float module, with its marks and its samples.
  OwningOpRef<ModuleOp> loadOriginal() {
    std::unique_ptr<llvm::MemoryBuffer> file;
    if (failed(diagnose(readFile(original).moveInto(file), &getContext())))
      return {};
    llvm::SourceMgr sources;
    sources.AddNewSourceBuffer(std::move(file), SMLoc());
    OwningOpRef<ModuleOp> module =
        parseSourceFile<ModuleOp>(sources, &getContext());

    QuantizeOptions onHost;
    onHost.calibration.data = options.calibration.data;
    onHost.calibration.function = options.calibration.function;
    auto annotate = [&](OpPassManager &pm) {
      pm.addPass(createMakeRunnablePass());
      buildPrepare(pm);
      buildNormalize(pm);
      pm.addPass(
          createMarkLayersPass({onHost.calibration.function, /*layers=*/{}}));
      pm.addPass(createCalibratePass(onHost));
    };
    if (!module || failed(StepScope::runPasses(*module, annotate)))
      return {};
    return module;
  }
};

} // namespace
