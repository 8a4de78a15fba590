//===- OutputEffects.cpp - What each layer does to the results ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Effects.h"
#include "Switchboard.h"

#include "QuantOpt/Numerics/Quantile.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::quantopt;

/// What a typical core does in a second.
static constexpr double kWeightsPerSecond = 6e8, kProductsPerSecond = 4e10;
/// How often the whole model runs, however many layers it has.
static constexpr double kMinRuns = 64, kMaxRuns = 512;
/// A layer's best number of bits goes with the logarithm of its effect, so a
/// rough estimate will do.
static constexpr double kMinRunsForBits = 24;
/// The samples that one layer, or one group, is tried on.
static constexpr size_t kMinSamples = 2, kMaxSamples = 64;
/// One sample is enough if its results have this many values.
static constexpr size_t kValuesOfLargeSample = 1 << 20;
static constexpr double kMaxStreamCalls = 4096, kMaxStreamProducts = 4e9;
static constexpr int kFittingRounds = 4;

static double countWeights(ArrayRef<Layer> layers) {
  double weights = 1;
  for (const Layer &layer : layers)
    weights += layer.countWeights();
  return weights;
}

size_t quantopt::getStreamLength(double products) {
  return static_cast<size_t>(
      std::min(kMaxStreamCalls, kMaxStreamProducts / products));
}

namespace {

/// Some layers, by their numbers in rising order, and the error that they cause
/// together.
struct Trial {
  SmallVector<size_t> layers;
  double error = 0;
};

} // namespace

/// Cuts `layers` into `count` trials of neighbours.
static void split(ArrayRef<size_t> layers, size_t count,
                  std::vector<Trial> &trials) {
  for (size_t i = 0; i < count; ++i)
    trials.push_back({{layers.begin() + i * layers.size() / count,
                       layers.begin() + (i + 1) * layers.size() / count}});
}

/// Finds the layers that have the same place in repeated blocks, such as all
/// query projections. Their weights have one type, their inputs come from the
/// same kind of op, and as many layers read those inputs before them. At most
/// `limit` kinds are listed, those with the most layers first.
static std::vector<Trial> findKinds(ArrayRef<Layer> all,
                                    ArrayRef<size_t> layers, size_t limit) {
  llvm::MapVector<std::tuple<Type, StringRef, unsigned>, Trial> byStructure;
  DenseMap<Value, unsigned> readers;
  for (size_t layer : layers) {
    Value input = all[layer].getInputMark().getInput();
    Operation *producer = input.getDefiningOp();
    byStructure[{all[layer].contraction.weights.getType(),
                 producer ? producer->getName().getStringRef() : "",
                 readers[input]++}]
        .layers.push_back(layer);
  }
  std::vector<Trial> kinds;
  llvm::append_range(kinds, llvm::make_second_range(byStructure));
  llvm::sort(kinds, [](const Trial &a, const Trial &b) {
    return std::pair(b.layers.size(), a.layers.front()) <
           std::pair(a.layers.size(), b.layers.front());
  });
  kinds.resize(kinds.size() > 1 ? std::min(kinds.size(), limit) : 0);
  return kinds;
}

/// Takes all `trials` through the blocks together. Up to the block of its first
/// layer, a trial shares the float model's calls.
static LogicalResult runTrials(LayerBlocks &blocks, const Judge &judge,
                               const EffectsRequest &request, size_t numSamples,
                               MutableArrayRef<Trial> trials) {
  ArrayRef<Sample> samples = judge.getSamples();
  std::vector<BlockCall> exact;
  std::vector<std::vector<BlockCall>> calls(trials.size());
  return blocks.forEach([&](LayerBlock &block) {
    FailureOr<SmallVector<LayerPlanAttr>> plans = request.getPlans(block);
    std::unique_ptr<Switchboard> board =
        succeeded(plans) ? Switchboard::create(block, *plans, blocks.getCache())
                         : nullptr;
    if (!board)
      return failure();
    if (board->getRunner().isStream())
      numSamples = std::max(numSamples,
                            getStreamLength(countWeights(blocks.getLayers())));
    if (exact.empty())
      for (const Sample &sample : samples.take_front(numSamples))
        exact.emplace_back(sample);

    auto run = [&](MutableArrayRef<BlockCall> own, ArrayRef<size_t> quantized,
                   Judge::Sums &sums) {
      board->getRunner().restart();
      for (auto [number, call] : llvm::enumerate(own)) {
        FailureOr<Results> results = board->run(call, quantized);
        if (failed(results) ||
            (block.isLast() &&
             failed(judge.compare(sums, number, *results, request.focus))))
          return failure();
        if (!block.isLast())
          call.advance(*results);
      }
      return success();
    };
    Judge::Sums sums;
    for (auto [number, trial, own] : llvm::enumerate(trials, calls)) {
      SmallVector<size_t> quantized;
      for (size_t layer : trial.layers)
        if (layer - block.firstLayer < block.layers.size())
          quantized.push_back(layer - block.firstLayer);
      if (own.empty() && !quantized.empty())
        own = exact;
      sums.clear();
      if (failed(run(own, quantized, sums)) ||
          failed(block.reportProgress(number + 1, trials.size())))
        return failure();
      trial.error = judge.getRatio(sums);
    }
    return block.isLast() ? success() : run(exact, {}, sums);
  });
}

/// Takes the most harmful groups out of `groups`, and cuts them into at most
/// `count` smaller trials in all.
static std::vector<Trial> splitWorst(std::vector<Trial> &groups, size_t count) {
  llvm::sort(groups, [](const Trial &a, const Trial &b) {
    return std::tuple(a.layers.size() > 1, a.error, a.layers.front()) <
           std::tuple(b.layers.size() > 1, b.error, b.layers.front());
  });
  std::vector<Trial> parts;
  for (; !groups.empty() && groups.back().layers.size() > 1 &&
         parts.size() + 1 < count;
       groups.pop_back())
    split(groups.back().layers,
          std::min(groups.back().layers.size(), count - parts.size()), parts);
  return parts;
}

/// Scales the effects of a trial's layers so that they add up to its error.
static void shareOut(MutableArrayRef<OutputEffect> effects,
                     const Trial &trial) {
  double total = 0;
  for (size_t layer : trial.layers)
    total += effects[layer].error;
  for (size_t layer : trial.layers)
    effects[layer].error =
        boundRatio(effects[layer].error * trial.error / total);
}

FailureOr<std::vector<OutputEffect>>
quantopt::measureOutputEffects(LayerBlocks &blocks, const Judge &judge,
                               const EffectsRequest &request) {
  ArrayRef<size_t> layers = request.layers;
  std::vector<OutputEffect> effects(blocks.getLayers().size(), {boundRatio(0)});
  if (layers.empty())
    return effects;
  double secondsPerRun =
      std::max(countWeights(blocks.getLayers()) / kWeightsPerSecond,
               request.products / kProductsPerSecond);
  auto numRuns = static_cast<size_t>(std::clamp(
      request.seconds / secondsPerRun,
      request.focus == Focus::Worst ? kMinRuns : kMinRunsForBits, kMaxRuns));
  bool areLarge =
      judge.countValues() >= kValuesOfLargeSample * judge.getSamples().size();
  size_t numSamples =
      std::min(judge.getSamples().size(),
               std::clamp(numRuns / layers.size(), areLarge ? 1 : kMinSamples,
                          kMaxSamples));
  size_t numTrials = std::min(numRuns / numSamples, layers.size());

  // A budget of error needs the few most harmful layers found exactly, so half
  // of the trials are kept for a second round. A budget of bits needs them all.
  std::vector<Trial> trials;
  if (numTrials < layers.size())
    trials = findKinds(blocks.getLayers(), layers, numTrials / 3);
  size_t numKinds = trials.size(), numSpare = 0;
  if (numTrials < layers.size() && request.focus == Focus::Worst)
    numSpare = (numTrials - numKinds) / 2;
  split(layers, numTrials - numKinds - numSpare, trials);
  if (failed(runTrials(blocks, judge, request, numSamples, trials)))
    return failure();
  std::vector<Trial> groups(trials.begin() + static_cast<int64_t>(numKinds),
                            trials.end());
  std::vector<Trial> parts = splitWorst(groups, numSpare);
  if (!parts.empty() &&
      failed(runTrials(blocks, judge, request, numSamples, parts)))
    return failure();
  llvm::append_range(groups, parts);

  if (groups.size() < layers.size() && request.getOwn) {
    FailureOr<std::vector<OwnEffect>> own = request.getOwn();
    if (failed(own))
      return failure();
    // A small error of its own says little, as a few huge sums can make it so.
    std::vector<double> errors;
    for (size_t layer : layers)
      errors.push_back((*own)[layer].error);
    double median = getQuantile(errors, 0.5);
    for (auto [layer, error] : llvm::zip_equal(layers, errors))
      effects[layer].error = std::max(error, median);
  }

  // Fitting the two sets of sums in turn converges on effects that have both.
  for (int round = 0; round < kFittingRounds; ++round)
    for (const Trial &trial : llvm::concat<const Trial>(
             ArrayRef(trials).take_front(numKinds), groups))
      shareOut(effects, trial);
  for (const Trial &group : groups)
    for (size_t layer : group.layers)
      effects[layer].isEstimated = group.layers.size() > 1;
  return effects;
}

FailureOr<std::vector<OutputEffect>> quantopt::measureOutputEffects(
    LayerBlocks &blocks, const Judge &judge, ArrayRef<LayerPlanAttr> plans,
    double products, double seconds,
    function_ref<FailureOr<std::vector<OwnEffect>>()> getOwn) {
  auto layers =
      llvm::filter_to_vector(llvm::seq(plans.size()), [&](size_t layer) {
        return plans[layer].getInput() || plans[layer].getWeights();
      });
  auto getPlans = [&](const LayerBlock &block) {
    return llvm::to_vector(plans.slice(block.firstLayer, block.layers.size()));
  };
  return measureOutputEffects(
      blocks, judge,
      {layers, getPlans, getOwn, Focus::Worst, products, seconds});
}
