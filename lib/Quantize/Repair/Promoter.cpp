//===- Promoter.cpp - Chooses the layers that get more precision ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Promoter.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// A few samples can miss a layer's effect, so each is taken to have at least
/// this share of the mean.
static constexpr double kMinEffect = 0.01;

Promoter::Promoter(ArrayRef<LayerTuner> tuners, Repairs repairs,
                   ArrayRef<Level> levels, ArrayRef<double> effects,
                   bool sparesConvs)
    : tuners(tuners), repairs(repairs), sparesConvs(sparesConvs) {
  double floor =
      kMinEffect * llvm::sum_of(effects) / static_cast<double>(effects.size());
  for (auto [tuner, level, effect] : llvm::zip_equal(tuners, levels, effects)) {
    double noise = tuner.predictNoise(level, repairs);
    gains.push_back(noise > 0 ? std::max(effect, floor) / noise : 0);
  }
}

SmallVector<Level> Promoter::listSteps(const LayerTuner &tuner, Level from,
                                       bool sparesConvs) {
  return sparesConvs && tuner.layer.contraction.isConv()
             ? SmallVector<Level>()
             : tuner.listPromotions(from);
}

double Promoter::predictError(size_t layer, Level level) const {
  return gains[layer] * tuners[layer].predictNoise(level, repairs);
}

/// The multiply-adds with constant weights that a layer has in int8.
static double countInt8(const LayerTuner &tuner, Level level) {
  return tuner.layer.hasConstantWeights() && level < Level::Wide
             ? tuner.getProducts()
             : 0;
}

bool Promoter::promote(MutableArrayRef<Level> levels, double share,
                       double minInt8) const {
  double excess = 0, spare = 0;
  for (auto [layer, tuner, level] : llvm::enumerate(tuners, levels)) {
    excess += (1 - share) * predictError(layer, level);
    spare +=
        countInt8(tuner, level) - minInt8 * countInt8(tuner, Level::Headroom);
  }

  bool changed = false;
  while (excess > 0 || share == 0) {
    std::optional<std::pair<size_t, Level>> step;
    // Asked for no error at all, it also takes steps of no predicted gain.
    double bestRate = share == 0 ? -HUGE_VAL : 0;
    for (auto [layer, tuner, from] : llvm::enumerate(tuners, levels)) {
      for (Level to : listSteps(tuner, from, sparesConvs)) {
        if (countInt8(tuner, from) - countInt8(tuner, to) >
            std::max(spare, 0.0))
          continue;
        double saved = predictError(layer, from) - predictError(layer, to);
        double cost = tuner.predictCost(to) - tuner.predictCost(from);
        if (double rate = saved / (cost + 1); rate > bestRate) {
          bestRate = rate;
          step = {layer, to};
        }
      }
    }
    if (!step)
      break;
    auto [layer, to] = *step;
    Level from = std::exchange(levels[layer], to);
    excess -= predictError(layer, from) - predictError(layer, to);
    spare -= countInt8(tuners[layer], from) - countInt8(tuners[layer], to);
    changed = true;
  }
  return changed;
}
