//===- Planner.cpp - Planning in steps ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Quantize/Planner.h"
#include "mlir/Pass/PassManager.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

struct QuantOptPlanner {
  std::shared_ptr<Workspace> workspace;
  QuantizeOptions options;
  OwningOpRef<ModuleOp> module = {};
  /// Null if there is nothing to measure.
  std::unique_ptr<Planner> planner = {};
};

/// Outside of a pass, nothing else loads the dialects that a planner builds
/// with.
static void loadDialects(MLIRContext &context) {
  DialectRegistry registry;
  addCompilerDialects(registry);
  context.appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context.getOrLoadDialect(name);
}

QuantOptError *quantoptPlannerCreate(const QuantOptModule *module,
                                     const char *options,
                                     QuantOptPlanner **result) {
  llvm::Expected<QuantizeOptions> parsed = QuantizeOptions::parse(options);
  if (!parsed)
    return wrapError(parsed.takeError());
  return module->workspace->run([&] {
    loadDialects(module->workspace->context);
    auto handle = std::make_unique<QuantOptPlanner>(
        QuantOptPlanner{module->workspace, *parsed, module->get().clone()});
    if (Planner::canMeasure(module->get())) {
      handle->planner = Planner::create(module->get(), *parsed);
      if (!handle->planner)
        return failure();
    }
    ++module->workspace->numPlanners;
    *result = handle.release();
    return success();
  });
}

void quantoptPlannerDestroy(QuantOptPlanner *planner) {
  if (!planner)
    return;
  std::shared_ptr<Workspace> workspace = planner->workspace;
  delete workspace->run([&] {
    delete planner;
    --workspace->numPlanners;
    return success();
  });
}

QuantOptError *quantoptPlannerConvert(QuantOptPlanner *planner, double sqnr,
                                      QuantOptModule **result) {
  auto convert = [&]() -> OwningOpRef<ModuleOp> {
    QuantizeOptions options = planner->options;
    if (planner->planner && !std::isnan(sqnr)) {
      planner->planner->aimAt(sqnr);
      options.bestEffort = true;
    }
    auto pm = PassManager::on<ModuleOp>(&planner->workspace->context);
    buildConvertWith(pm, options, planner->planner.get());
    OwningOpRef<ModuleOp> copy = planner->module->clone();
    return succeeded(pm.run(*copy)) ? std::move(copy) : nullptr;
  };
  return QuantOptModule::create(planner->workspace, convert, result);
}

QuantOptError *quantoptPlannerCutJob(QuantOptPlanner *planner,
                                     QuantOptModule **block,
                                     QuantOptTextCallback state,
                                     void *userData) {
  *block = nullptr;
  FailureOr<Planner::Job> job = Planner::Job();
  QuantOptError *error = planner->workspace->run([&]() -> LogicalResult {
    if (planner->planner)
      job = planner->planner->cutJob();
    return job;
  });
  if (error || !job->block)
    return error;
  state(job->state.data(), job->state.size(), userData);
  return QuantOptModule::create(
      planner->workspace, [&] { return std::move(job->block); }, block);
}

QuantOptError *quantoptRunJob(const QuantOptModule *block, const char *options,
                              const char *state, size_t size,
                              QuantOptTextCallback result, void *userData) {
  llvm::Expected<QuantizeOptions> parsed = QuantizeOptions::parse(options);
  if (!parsed)
    return wrapError(parsed.takeError());
  FailureOr<std::string> bytes;
  QuantOptError *error = block->workspace->run([&]() -> LogicalResult {
    loadDialects(block->workspace->context);
    bytes = Planner::runJob(block->get(), {state, size}, *parsed);
    return bytes;
  });
  if (!error)
    result(bytes->data(), bytes->size(), userData);
  return error;
}

QuantOptError *quantoptPlannerAddJobResult(QuantOptPlanner *planner,
                                           const char *result, size_t size) {
  if (!planner->planner)
    return new QuantOptError{"the planner has cut no job"};
  return planner->workspace->run(
      [&] { return planner->planner->addJobResult({result, size}); });
}
