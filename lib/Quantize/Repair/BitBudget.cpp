//===- BitBudget.cpp - Chooses formats within a number of bits ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BitBudget.h"

#include "Effects.h"
#include "FusedLayers.h"
#include "Plan/EmbeddingTables.h"
#include "QuantOpt/Support/Parallel.h"

#include "llvm/Support/FormatVariadic.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::quantopt;

/// A large error does more harm than its energy says, as GPTQ has fewer levels
/// to cancel it with.
static constexpr double kExcessHarm = 8;
static constexpr int64_t kUsualGroupSize = 64;

/// The effect of an embedding table is not measured, so large tables get about
/// the average number of bits.
double BitBudget::countTableBits(double &numWeights) {
  GroupFormat large{
      .type = {static_cast<unsigned>(std::clamp(options.bits - 0.5, 2.0, 8.0)),
               /*isSigned=*/true},
      .size = options.bits < 2.5 ? 256 : 32};
  tableEncoding = large.getEncoding(function.getContext(), large.size);
  double bits = 0;
  // Tables that have to stay in float would use up any budget, so they do not
  // count.
  if (!policy.getProfile().has(Features::tables))
    return bits;
  for (arith::ConstantOp table : findTables(function)) {
    if (llvm::any_of(tuners, [&](const LayerTuner &tuner) {
          return tuner.tiedTable == table && tuner.wantsGroups();
        }))
      continue;
    ArrayRef<int64_t> shape = cast<ShapedType>(table.getType()).getShape();
    auto rows = static_cast<double>(shape[0]),
         size = static_cast<double>(shape[1]);
    numWeights += rows * size;
    bits += rows * (!policy.quantizesTables() ? 32 * size
                    : isLargeTable(table)     ? large.countBits(shape[1])
                                              : 8 * size + 32);
  }
  return bits;
}

LogicalResult BitBudget::start(ArrayRef<Level> levels) {
  for (LayerTuner &tuner : tuners)
    tuner.setFormat();
  if (options.bits == 0)
    return success();

  double numWeights = 0, fixed = countTableBits(numWeights);
  DenseSet<Value> counted;
  DenseSet<std::pair<Value, Attribute>> stored;
  SmallVector<bool> paysForWeights;
  for (auto [index, tuner, level] : llvm::enumerate(tuners, levels)) {
    if (!tuner.layer.hasConstantWeights())
      continue;
    CalibrateOp mark = tuner.layer.getWeightMark();
    if (counted.insert(mark.getInput()).second)
      numWeights += tuner.layer.countWeights();
    // Layers that read the same weights the same way round store them once.
    bool isFirst =
        !tuner.sharesBudget() ||
        stored.insert({mark.getInput(), mark.getChannelAxesAttr()}).second;
    fixed += isFirst ? tuner.countFixedBits(level) : 0;
    if (tuner.sharesBudget()) {
      layers.push_back(index);
      paysForWeights.push_back(isFirst);
    }
  }
  offers.resize(layers.size());
  forEachInParallel(std::ssize(layers), [&](int64_t item) {
    offers[item] = tuners[layers[item]].makeOffers(formats);
    if (!paysForWeights[item])
      for (Offer &offer : offers[item])
        offer.cost = std::isfinite(offer.cost) ? 0 : offer.cost;
  });
  budget = options.bits * numWeights - fixed;
  if (double least = getLeastCost(offers); least > budget)
    return emitError(
        UnknownLoc::get(function.getContext()),
        llvm::formatv(
            "bits={0} cannot be met, as this model needs {1:F2} at least; only "
            "linear layers and embedding tables can go below 8",
            options.bits, std::ceil((fixed + least) / numWeights * 100) / 100)
            .str());

  // Below 3 bits, the effects of layers no longer add up.
  auto bits = static_cast<unsigned>(std::clamp(options.bits, 3.0, 6.0));
  for (auto [number, format] : llvm::enumerate(formats))
    if ((format.type.bits <= bits || formats[first].type.bits < 3) &&
        (options.groupSize > 0 || format.size == kUsualGroupSize))
      first = number;
  for (size_t layer : layers)
    tuners[layer].setFormat(formats[first]);
  return success();
}

LogicalResult BitBudget::measureAndSpend(LayerBlocks &blocks,
                                         const Judge &judge, double products) {
  // Each block's trial codes are dropped before the next block's are made.
  auto getPlans =
      [&](const LayerBlock &block) -> FailureOr<SmallVector<LayerPlanAttr>> {
    MutableArrayRef<LayerTuner> own =
        tuners.slice(block.firstLayer, block.layers.size());
    // The other layers would only blur the effects of those in groups.
    FailureOr<SmallVector<Attribute>> plans = writeLayerPlans(
        own, std::vector(own.size(), Level::Float), /*repairs=*/{});
    for (LayerTuner &tuner : own)
      tuner.forgetGroups();
    if (failed(plans))
      return failure();
    return llvm::map_to_vector(*plans, llvm::CastTo<LayerPlanAttr>);
  };
  FailureOr<std::vector<OutputEffect>> effects =
      measureOutputEffects(blocks, judge,
                           {.layers = layers,
                            .getPlans = getPlans,
                            .focus = Focus::Choices,
                            .products = products,
                            .seconds = kSecondsForEffects});
  if (failed(effects))
    return failure();
  spend(llvm::map_to_vector(*effects, std::mem_fn(&OutputEffect::error)));
  return success();
}

void BitBudget::spend(ArrayRef<double> effects) {
  auto getHarm = [](double error) { return error * (1 + kExcessHarm * error); };
  for (auto [layer, own] : llvm::zip_equal(layers, offers)) {
    double gain =
        effects.empty()
            ? tuners[layer].layer.countWeights()
            : effects[layer] / std::max(getHarm(own[first].error), DBL_EPSILON);
    for (Offer &offer : own)
      offer.error = gain * getHarm(offer.error);
  }

  // Fused layers make one offer for each format, which is the sum of theirs.
  std::vector<FusedLayers> sets;
  std::vector<std::vector<Offer>> sums;
  for (FusedLayers &set : findFusedLayers(tuners)) {
    llvm::erase_if(set,
                   [&](size_t layer) { return !tuners[layer].sharesBudget(); });
    if (set.empty())
      continue;
    sums.emplace_back(formats.size(), Offer{0, 0});
    for (size_t layer : set) {
      size_t item = llvm::lower_bound(layers, layer) - layers.begin();
      for (auto [sum, offer] : llvm::zip_equal(sums.back(), offers[item]))
        sum = {sum.cost + offer.cost, sum.error + offer.error};
    }
    sets.push_back(std::move(set));
  }
  for (auto [set, pick] : llvm::zip_equal(sets, pickOffers(sums, budget)))
    for (size_t layer : set)
      tuners[layer].setFormat(formats[pick]);
}
