//===- Effects.h - What each layer alone does to a model ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H

#include "Judge.h"
#include "LayerBlocks.h"

namespace mlir::quantopt {

/// The time of one core that planning may take to find the layers' effects.
inline constexpr double kSecondsForEffects = 12;

/// What quantizing a layer does to its own sums.
struct OwnEffect {
  /// The energy of the sums' error over the energy of the sums.
  double error = 0;
  /// What the layer is about to round.
  Histogram input;
};

/// Runs each sample once through the float function, with a quantized copy of
/// each layer beside it.
FailureOr<std::vector<OwnEffect>>
measureOwnEffects(LayerBlocks &blocks, ArrayRef<LayerPlanAttr> plans,
                  ArrayRef<Sample> samples);

/// What quantizing a layer, and no other, does to the worst result of the
/// model.
struct OutputEffect {
  /// The result's error ratio.
  double error = 0;
  /// Whether the error is the layer's share of a trial of several layers.
  bool isEstimated = false;
};

/// How many calls a function with state is judged over, if each takes so many
/// multiply-adds.
size_t getStreamLength(double products);

/// What `measureOutputEffects` is to measure.
struct EffectsRequest {
  /// The numbers of the layers that are quantized.
  ArrayRef<size_t> layers;
  /// Gives the plans of a block's layers. They may hold temporary resources.
  function_ref<FailureOr<SmallVector<LayerPlanAttr>>(const LayerBlock &)>
      getPlans;
  /// The layers' own effects, if the caller can tell them.
  function_ref<FailureOr<std::vector<OwnEffect>>()> getOwn = nullptr;
  Focus focus = Focus::Worst;
  /// The multiply-adds of one sample, and the time that a typical core may
  /// take.
  double products, seconds;
};

/// Runs the float function with some layers switched to their quantized forms.
/// If the time is too short to try each layer alone, it tries groups of
/// neighbours, and all layers of one kind, and fits the effects to both.
FailureOr<std::vector<OutputEffect>>
measureOutputEffects(LayerBlocks &blocks, const Judge &judge,
                     const EffectsRequest &request);

/// Measures the effects of the layers that `plans` quantize.
FailureOr<std::vector<OutputEffect>>
measureOutputEffects(LayerBlocks &blocks, const Judge &judge,
                     ArrayRef<LayerPlanAttr> plans, double products,
                     double seconds,
                     function_ref<FailureOr<std::vector<OwnEffect>>()> getOwn);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_EFFECTS_H
