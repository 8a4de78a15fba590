//===- SkipHistograms.cpp - Calibrating only what planning reads ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerTuner.h"

#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Analysis/Statistics.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SKIPHISTOGRAMSPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static void flagMarks(func::FuncOp function, ArrayRef<LayerTuner> tuners,
                      bool isForExport) {
  DenseSet<OpOperand *> withoutHistogram;
  for (const LayerTuner &tuner : tuners) {
    // A file without scales for rows has a fixed range for all that it rounds.
    if (tuner.needsHistograms() || tuner.layer.isHidden() ||
        (isForExport && !tuner.getProfile().has(Features::row_scales) &&
         tuner.getInputPrecision().kind != Precision::Kind::Float))
      continue;
    withoutHistogram.insert_range(
        ArrayRef{tuner.layer.input, tuner.layer.weights});
    // A skip connection reads the convolution's own codes.
    for (OpOperand &use : tuner.layer.getInputMark()->getUses())
      if (tuner.layer.contraction.isConv() && !findReader(use))
        withoutHistogram.insert(&use);
  }
  for (CalibrateOp mark : getActivations(function))
    if (llvm::all_of(mark->getUses(), [&](OpOperand &use) {
          return withoutHistogram.contains(&use);
        }))
      mark->setAttr(QuantOptDialect::kUnobservedAttr,
                    UnitAttr::get(mark.getContext()));
}

namespace {

struct SkipHistogramsPass
    : WithOptions<quantopt::impl::SkipHistogramsPassBase<SkipHistogramsPass>,
                  OptionGroup::Repair, OptionGroup::Ranges> {
  using WithOptions::WithOptions;

  void runOnOperation() override {
    FailureOr<RangePolicy> policy = RangePolicy::parse(options, getOperation());
    if (failed(policy))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (getActivations(function).empty())
        continue;
      FailureOr<std::vector<LayerTuner>> tuners =
          createTuners(function, *policy, options);
      if (failed(tuners))
        return signalPassFailure();
      flagMarks(function, *tuners, options.isForExport());
    }
  }
};

} // namespace

std::unique_ptr<Pass>
quantopt::createSkipHistogramsPass(const QuantizeOptions &options) {
  return std::make_unique<SkipHistogramsPass>(options);
}
