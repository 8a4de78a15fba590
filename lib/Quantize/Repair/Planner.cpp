//===- Planner.cpp - Planning by measuring --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/Planner.h"

#include "Repairer.h"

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
  return samples && !samples.empty() &&
         (containsOp<CalibrateOp>(module) ||
          !containsOp<LayerOpInterface, DequantizeOp>(module));
}

std::unique_ptr<Planner> Planner::create(ModuleOp module,
                                         const QuantizeOptions &options) {
  std::unique_ptr<Planner> planner(new Planner);
  planner->copy = module.clone();
  FailureOr<func::FuncOp> entry =
      findEntryPoint(*planner->copy, options.calibration.function);
  RangePolicy policy;
  if (failed(entry) ||
      failed(diagnose(RangePolicy::parse(options).moveInto(policy),
                      module.getContext())))
    return nullptr;
  returnFlagScores(*entry);
  planner->repairer =
      std::make_unique<Repairer>(*entry, std::move(policy), options);
  return planner;
}

FailureOr<Planner::Job> Planner::cutJob() { return repairer->cutJob(); }

FailureOr<std::string> Planner::runJob(ModuleOp block, StringRef state,
                                       const QuantizeOptions &options) {
  FailureOr<func::FuncOp> entry =
      findEntryPoint(block, options.calibration.function);
  RangePolicy policy;
  if (failed(entry) ||
      failed(diagnose(RangePolicy::parse(options).moveInto(policy),
                      block.getContext())))
    return failure();
  return Study::runJob(*entry, policy, options, state);
}

LogicalResult Planner::addJobResult(StringRef result) {
  return repairer->addJobResult(result);
}

void Planner::aimAt(double sqnr) { repairer->aimAt(sqnr); }

FailureOr<PlanAttr> Planner::plan(ModuleOp module) {
  FailureOr<PlanAttr> plan = repairer->run();
  for (auto [mark, own] :
       llvm::zip_equal(getActivations(module), getActivations(*copy)))
    mark.setHistogramAttr(own.getHistogramAttr());
  for (auto [global, own] :
       llvm::zip_equal(module.getOps<ml_program::GlobalOp>(),
                       copy->getOps<ml_program::GlobalOp>()))
    global->setDiscardableAttrs(own->getDiscardableAttrDictionary());
  return plan;
}
