//===- Repair.cpp - Measures a model's error, and repairs it --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Repairer.h"
#include "WildTails.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Repair/Passes.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_REPAIRPASS
#include "QuantOpt/Repair/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Leaves on `module` what the summary and a report need.
static void record(ModuleOp module, Verdict verdict, size_t numSamples,
                   const RepairPassOptions &options) {
  if (auto earlier =
          module->getAttrOfType<FloatAttr>(QuantOptDialect::kSQNRAttr))
    verdict.error += toErrorRatio(earlier.getValueAsDouble());
  Builder builder(module);
  auto set = [&](StringRef name, std::optional<double> value) {
    if (value)
      module->setAttr(name, builder.getF64FloatAttr(*value));
  };
  set(QuantOptDialect::kSQNRAttr, toDecibels(verdict.error));
  set(QuantOptDialect::kMinSQNRAttr, options.minSQNR);
  set(QuantOptDialect::kChangedChoicesAttr, verdict.changedChoices);
  set(QuantOptDialect::kDivergenceAttr, verdict.divergence);
  module->setAttr(QuantOptDialect::kNumSamplesAttr,
                  builder.getI64IntegerAttr(static_cast<int64_t>(numSamples)));
  if (!options.outputs.empty())
    module->setAttr(QuantOptDialect::kOutputsAttr,
                    builder.getStrArrayAttr(
                        llvm::to_vector_of<StringRef>(options.outputs)));
}

namespace {

struct RepairPass : quantopt::impl::RepairPassBase<RepairPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  /// A mistyped option is reported before any pass has run.
  LogicalResult initialize(MLIRContext *context) override {
    if (!(minInt8 >= 0 && minInt8 <= 1))
      return emitError(UnknownLoc::get(context),
                       "expected a min-int8 from 0 to 1, but got ")
             << llvm::formatv("{0}", minInt8.getValue());
    return diagnose(RangePolicy::parse(getRangeOptions(*this)).moveInto(policy),
                    context);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    RepairPassOptions options;
    options.repair = repair;
    options.minSQNR = minSQNR;
    options.minInt8 = minInt8;
    options.outputs = llvm::to_vector(outputs);
    options.integerIO = integerIO;
    options.integerOnly = integerOnly;
    auto samples =
        module->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr);
    // What has arrived quantized, and has nothing left to quantize, would only
    // be compared with itself.
    if (!samples || samples.empty() ||
        (containsOp<LayerOpInterface, DequantizeOp>(module) &&
         !containsOp<CalibrateOp>(module))) {
      if (!outputs.empty()) {
        emitError(UnknownLoc::get(&getContext()),
                  "'outputs' needs samples, and a float model to run them on");
        return signalPassFailure();
      }
      if ((repair && failed(tameWildTails(module, policy, options))) ||
          failed(foldMarks(module, policy)))
        return signalPassFailure();
      if (policy.quantizesTables())
        quantizeTables(module);
      return;
    }
    FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
    if (failed(entry))
      return signalPassFailure();
    Repairer repairer(*entry, policy, options);
    FailureOr<Verdict> verdict = repairer.run();
    if (failed(verdict))
      return signalPassFailure();
    record(module, *verdict, repairer.countSamples(), options);
  }

  template <typename Pass>
  friend FoldQParamsPassOptions quantopt::getRangeOptions(const Pass &);

  RangePolicy policy;
};

} // namespace
