//===- LayerTuner.h - Chooses the recipe for one layer --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_REPAIR_LAYERTUNER_H
#define QUANTOPT_LIB_REPAIR_LAYERTUNER_H

#include "Probe.h"

#include "QuantOpt/Numerics/Rounding.h"

namespace mlir::quantopt {

/// Rising precision, and rising cost.
enum class Level : uint8_t { Headroom, FullRange, Wide, Float };

struct Repairs {
  /// Scale the input's channels, or give each token a range.
  bool scales = false;
  /// Correct the bias, and let the weights cancel their own errors.
  bool compensates = false;
};

/// Watches a layer's input over two passes of the samples, and then writes its
/// recipe for any level and any repairs.
class LayerTuner {
public:
  static FailureOr<LayerTuner> create(const Layer &layer, RangePolicy &policy);

  /// The first pass takes `share` of its rows from each sample.
  void survey(const HostTensor &input, size_t sample, double share,
              bool isEarly);
  /// Chooses a scaling from what that has shown.
  LogicalResult plan();
  /// The second pass gathers what the plan needs. Samples that are held out for
  /// measuring have no `share`, and only add to the range.
  void study(const HostTensor &input, size_t sample, double share);

  bool wantsScaling() const {
    return !scaling.isIdentity() || scaling.isPerToken;
  }
  FailureOr<Recipe> write(Repairs repairs) const;

  /// The levels that the layer can rise to.
  SmallVector<Level> listPromotions() const;
  /// Comparable between the levels of this layer.
  double predictNoise(Level at, Repairs repairs) const;
  /// Comparable between all layers.
  double predictCost(Level at) const;

  Layer layer;
  Level level = Level::Headroom;

private:
  explicit LayerTuner(const Layer &layer) : layer(layer) {}
  bool isTunable() const;
  unsigned getWideBits() const;
  double getTotal(Noise noise, Level at) const;
  LogicalResult writeInput(Recipe &recipe, Repairs repairs) const;
  LogicalResult writeWeights(Recipe &recipe, Repairs repairs) const;

  Precision input, weights;
  SmallVector<int64_t> scaleAxes;
  bool mayScale = false;
  double products = 0;

  InputSample sample;
  std::vector<float> means;
  InputScaling scaling;
  Noise plainNoise, scaledNoise;
  /// Of the scaled input.
  Histogram histogram;
  std::optional<Covariance> covariance;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_REPAIR_LAYERTUNER_H
