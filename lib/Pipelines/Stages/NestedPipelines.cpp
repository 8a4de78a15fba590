//===- NestedPipelines.cpp - Passes that run a pipeline -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "QuantOpt/Transforms/ForeignParts.h"
#include "mlir/Pass/Pass.h"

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
  return [file](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()) || isa<UnknownLoc>(file))
      return failure();
    file.getContext()->getDiagEngine().emit(file, diagnostic.getSeverity())
        << diagnostic.str();
    return success();
  };
}

static LogicalResult runAsGuest(ModuleOp module, RunFn run) {
  ScopedDiagnosticHandler locate(module.getContext(),
                                 reportUnlocatedAt(getFileLocation(module)));
  ForeignParts hidden(module);
  return run();
}

void quantopt::buildAsGuest(OpPassManager &pm, BuildPassesFn build) {
  pm.addPass(
      std::make_unique<NestedPipeline>("WithoutForeignOps", runAsGuest, build));
}
