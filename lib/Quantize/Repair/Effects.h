//===- Effects.h - What each layer alone does to a model ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H

#include "Judge.h"
#include "Plan/Layer.h"

namespace mlir::quantopt {

/// What quantizing a layer does to its own sums.
struct OwnEffect {
  /// The ratio of their error to their signal.
  double error = 0;
  /// What the layer is about to round.
  Histogram input;
};

/// Runs each sample once through the float function, with a quantized copy of
/// each layer beside it.
FailureOr<std::vector<OwnEffect>>
measureOwnEffects(func::FuncOp annotated, ArrayRef<LayerPlanAttr> plans,
                  ArrayRef<Sample> samples, KernelCache &cache);

/// What quantizing a layer, and no other, does to the worst result of the
/// model.
struct OutputEffect {
  /// The ratio of its error to its signal.
  double error = 0;
  /// Whether that is the layer's share of what it and some neighbours do
  /// together.
  bool isEstimated = false;
};

/// How many calls a function with state is judged over, if each takes so many
/// multiply-adds.
size_t getStreamLength(double products);

/// How many times the whole model may run: as often as `seconds` allow on a
/// typical core, but from 64 to 512 times however many layers it has.
size_t countAffordableRuns(ArrayRef<LayerPlanAttr> plans, double products,
                           double seconds);

/// Runs the float function with some layers switched to their quantized forms,
/// `numRuns` times in all. If that is too few to try each layer alone, it tries
/// groups, and goes on to halve those that do the most harm. It shares the harm
/// within a group out by what `getOwn` gives, if anything, and by trials of all
/// layers of one kind.
FailureOr<std::vector<OutputEffect>>
measureOutputEffects(func::FuncOp annotated, ArrayRef<LayerPlanAttr> plans,
                     const Judge &judge, Focus focus, size_t numRuns,
                     KernelCache &cache,
                     function_ref<FailureOr<std::vector<OwnEffect>>()> getOwn);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H
