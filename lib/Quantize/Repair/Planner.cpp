//===- Planner.cpp - Planning by measuring --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/Planner.h"

#include "Repairer.h"

#include "Calibrate/ReachedPart.h"
#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace mlir::quantopt;

Planner::~Planner() = default;

/// What has arrived quantized, and has nothing left to quantize, would only be
/// compared with itself.
bool Planner::canMeasure(ModuleOp module) {
  auto samples =
      module->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr);
  if (!samples || samples.empty())
    return false;
  size_t numMarks = getActivations(module).size(), numUnreached = 0;
  for (func::FuncOp function : getModelFunctions(module))
    for (Operation *op : findUnreachedOps(function))
      numUnreached += getActivations(op).size();
  if (containsOp<CalibrateOp>(module))
    return numUnreached == 0 || numUnreached < numMarks;
  return !containsOp<LayerOpInterface, DequantizeOp>(module);
}

std::unique_ptr<Planner> Planner::create(ModuleOp module,
                                         const QuantizeOptions &options) {
  std::unique_ptr<Planner> planner(new Planner);
  FailureOr<func::FuncOp> entry =
      findEntryPoint(module, options.calibration.function);
  if (failed(entry))
    return nullptr;
  FailureOr<FunctionCopy> copy = copyReachedPart(*entry);
  if (failed(copy))
    return nullptr;
  FailureOr<RangePolicy> policy = RangePolicy::parse(options, *copy->module);
  if (failed(policy))
    return nullptr;
  returnFlagScores(copy->function);
  planner->copy = std::move(copy->module);
  planner->function = copy->function;
  planner->repairer =
      std::make_unique<Repairer>(copy->function, std::move(*policy), options);
  return planner;
}

FailureOr<Planner::Job> Planner::cutJob() { return repairer->cutJob(); }

FailureOr<std::string> Planner::runJob(ModuleOp block, StringRef state,
                                       const QuantizeOptions &options) {
  FailureOr<func::FuncOp> entry =
      findEntryPoint(block, options.calibration.function);
  FailureOr<RangePolicy> policy = RangePolicy::parse(options, block);
  if (failed(entry) || failed(policy))
    return failure();
  return Study::runJob(*entry, *policy, options, state);
}

LogicalResult Planner::addJobResult(StringRef result) {
  return repairer->addJobResult(result);
}

void Planner::aimAt(double sqnr) { repairer->aimAt(sqnr); }

FailureOr<PlanAttr> Planner::plan(ModuleOp module) {
  FailureOr<PlanAttr> plan = repairer->run();
  auto original = module.lookupSymbol<func::FuncOp>(function.getName());
  SetVector<Operation *> unreached = findUnreachedOps(original);
  SmallVector<CalibrateOp> marks;
  for (Operation &op : original.front())
    if (!unreached.contains(&op))
      marks.append(getActivations(&op));
  for (auto [mark, own] : llvm::zip_equal(marks, getActivations(function)))
    mark.setHistogramAttr(own.getHistogramAttr());
  for (auto global : copy->getOps<ml_program::GlobalOp>())
    module.lookupSymbol(global.getSymName())
        ->setDiscardableAttrs(global->getDiscardableAttrDictionary());
  return plan;
}
