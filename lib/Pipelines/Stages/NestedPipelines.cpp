//===- NestedPipelines.cpp - Passes that run a pipeline -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "QuantOpt/Transforms/ForeignParts.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::quantopt;

using RunFn = function_ref<LogicalResult()>;

namespace {

/// A pipeline can neither branch nor keep anything between its passes, so this
/// runs one from within a pass.
struct NestedPipeline : PassWrapper<NestedPipeline, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(NestedPipeline)

  using DriverFn = std::function<LogicalResult(ModuleOp, RunFn)>;

  NestedPipeline(StringRef name, DriverFn drive, BuildPassesFn build)
      : name(name), drive(std::move(drive)) {
    OpPassManager pm(ModuleOp::getOperationName());
    build(pm);
    passes.addValue(pm);
  }
  NestedPipeline(const NestedPipeline &other)
      : PassWrapper(other), name(other.name), drive(other.drive) {}

  StringRef getName() const override { return name; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<func::FuncDialect>();
    passes[0].getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(drive(getOperation(),
                     [&] { return runPipeline(passes[0], getOperation()); })))
      signalPassFailure();
  }

  StringRef name;
  DriverFn drive;
  /// As the one element of an option, the passes show in
  /// `--dump-pass-pipeline`.
  ListOption<OpPassManager> passes{*this, "passes"};
};

} // namespace

void quantopt::buildIf(OpPassManager &pm, StringRef name,
                       bool (*condition)(ModuleOp), BuildPassesFn build) {
  auto drive = [condition](ModuleOp module, RunFn run) {
    return condition(module) ? run() : success();
  };
  pm.addPass(std::make_unique<NestedPipeline>(name, drive, build));
}

DiagnosticEngine::HandlerTy quantopt::reportUnlocatedAt(Location file) {
  auto lacksFile = [file](const Diagnostic &diagnostic) {
    Location own = diagnostic.getLocation();
    return own != file && !own->findInstanceOf<FileLineColLoc>();
  };
  return [=](Diagnostic &diagnostic) {
    if (!lacksFile(diagnostic))
      return failure();
    InFlightDiagnostic moved =
        file.getContext()->getDiagEngine().emit(file, diagnostic.getSeverity());
    if (!isa<UnknownLoc>(diagnostic.getLocation()))
      moved << llvm::formatv("{0}: ", diagnostic.getLocation()).str();
    moved << diagnostic.str();
    for (Diagnostic &note : diagnostic.getNotes())
      moved.attachNote(lacksFile(note) ? file : note.getLocation())
          << note.str();
    return success();
  };
}

static LogicalResult runAsGuest(ModuleOp module, RunFn run) {
  // The host's handler may have a use for a location that is only a name.
  auto report = reportUnlocatedAt(getFileLocation(module));
  ScopedDiagnosticHandler locate(module.getContext(), [&](Diagnostic &each) {
    return isa<UnknownLoc>(each.getLocation()) ? report(each) : failure();
  });
  ForeignParts hidden(module);
  return run();
}

void quantopt::buildAsGuest(OpPassManager &pm, BuildPassesFn build) {
  pm.addPass(
      std::make_unique<NestedPipeline>("WithoutForeignOps", runAsGuest, build));
}
