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
    : tuners(tuners), sets(findFusedLayers(tuners)), repairs(repairs),
      sparesConvs(sparesConvs) {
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
    struct Step {
      ArrayRef<size_t> layers;
      Level to;
      double saved = 0, cost = 1, lostInt8 = 0;
    };
    std::optional<Step> best;
    // Asked for no error at all, it also takes steps of no predicted gain.
    double bestRate = share == 0 ? -HUGE_VAL : 0;
    for (ArrayRef<size_t> layers : sets) {
      Level from = levels[layers.front()];
      for (Level to : listSteps(tuners[layers.front()], from, sparesConvs)) {
        Step step{layers, to};
        for (size_t layer : layers) {
          const LayerTuner &tuner = tuners[layer];
          step.saved += predictError(layer, from) - predictError(layer, to);
          step.cost += tuner.predictCost(to) - tuner.predictCost(from);
          step.lostInt8 += countInt8(tuner, from) - countInt8(tuner, to);
        }
        if (double rate = step.saved / step.cost;
            rate > bestRate && step.lostInt8 <= std::max(spare, 0.0)) {
          bestRate = rate;
          best = step;
        }
      }
    }
    if (!best)
      break;
    for (size_t layer : best->layers)
      levels[layer] = best->to;
    excess -= best->saved;
    spare -= best->lostInt8;
    changed = true;
  }
  return changed;
}
