//===- Promoter.cpp - Chooses the layers that get more precision ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Promoter.h"

#include "QuantOpt/Numerics/Allocation.h"
#include "QuantOpt/Numerics/OutputError.h"

using namespace mlir;
using namespace mlir::quantopt;

/// A few samples can miss a layer's effect, so each is taken to have at least
/// this share of the mean.
static constexpr double kMinEffect = 0.01;

Promoter::Promoter(ArrayRef<LayerTuner> tuners, Repairs repairs,
                   ArrayRef<Level> levels, ArrayRef<double> effects)
    : tuners(tuners), sets(findFusedLayers(tuners)), repairs(repairs) {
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
                       double minInt8, bool sparesConvs) const {
  double excess = 0, spare = 0;
  for (auto [layer, tuner, level] : llvm::enumerate(tuners, levels)) {
    excess += (1 - share) * predictError(layer, level);
    spare +=
        countInt8(tuner, level) - minInt8 * countInt8(tuner, Level::Headroom);
  }

  // Each set of layers offers the level that it has, and those above.
  std::vector<SmallVector<Level>> steps;
  std::vector<std::vector<Offer>> offers;
  for (ArrayRef<size_t> layers : sets) {
    Level from = levels[layers.front()];
    steps.push_back({from});
    steps.back().append(listSteps(tuners[layers.front()], from, sparesConvs));
    offers.emplace_back();
    for (Level to : steps.back()) {
      Offer &offer = offers.back().emplace_back(Offer{0, 0});
      for (size_t layer : layers) {
        offer.cost += tuners[layer].predictCost(to);
        // Asked for no error at all, it also takes steps of no predicted gain.
        offer.error += predictError(layer, to) +
                       (share == 0 ? -boundRatio(0) * static_cast<int>(to) : 0);
      }
    }
  }

  bool changed = false;
  std::vector<size_t> picks(sets.size());
  takeBetterOffers(offers, picks, [&](size_t set, size_t offer) {
    double lostInt8 = 0;
    for (size_t layer : sets[set])
      lostInt8 += countInt8(tuners[layer], levels[layer]) -
                  countInt8(tuners[layer], steps[set][offer]);
    if ((excess <= 0 && share > 0) || lostInt8 > std::max(spare, 0.0))
      return false;
    excess -= offers[set][picks[set]].error - offers[set][offer].error;
    spare -= lostInt8;
    for (size_t layer : sets[set])
      levels[layer] = steps[set][offer];
    return changed = true;
  });
  return changed;
}
