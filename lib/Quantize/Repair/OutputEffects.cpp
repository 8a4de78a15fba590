//===- OutputEffects.cpp - What quantizing a layer does to the results ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Effects.h"
#include "Switchboard.h"

#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Numerics/Quantile.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::quantopt;

/// What a typical core does in a second.
static constexpr double kWeightsPerSecond = 6e8, kProductsPerSecond = 4e10;
static constexpr double kMinRuns = 64, kMaxRuns = 512;
/// The samples that one layer, or one group, is tried on.
static constexpr size_t kMinSamples = 2, kMaxSamples = 64;
/// One sample is enough if its results have this many values.
static constexpr size_t kValuesOfLargeSample = 1 << 20;
static constexpr double kMaxStreamCalls = 4096, kMaxStreamProducts = 4e9;
static constexpr int kFittingRounds = 4;

static double countWeights(ArrayRef<LayerPlanAttr> plans) {
  double weights = 1;
  for (LayerPlanAttr plan : plans)
    weights +=
        plan.getCodes() ? static_cast<double>(plan.getCodes().size()) : 0;
  return weights;
}

size_t quantopt::getStreamLength(double products) {
  return static_cast<size_t>(
      std::min(kMaxStreamCalls, kMaxStreamProducts / products));
}

size_t quantopt::countAffordableRuns(ArrayRef<LayerPlanAttr> plans,
                                     double products, double seconds) {
  double weights = countWeights(plans);
  double secondsPerRun =
      std::max(weights / kWeightsPerSecond, products / kProductsPerSecond);
  return static_cast<size_t>(
      std::clamp(seconds / secondsPerRun, kMinRuns, kMaxRuns));
}

namespace {

/// Neighbouring layers, by their numbers, and the error that they cause
/// together.
struct Group {
  ArrayRef<size_t> layers;
  double error = 0;
};

} // namespace

/// Tries at most `numTrials` groups, and returns some that cover the `layers`.
static FailureOr<std::vector<Group>>
findHarmfulGroups(ArrayRef<size_t> layers, size_t numTrials,
                  function_ref<LogicalResult(Group &)> measure) {
  // Unless each layer can have one, half of the trials are kept for halving.
  size_t count = layers.size() <= numTrials ? layers.size() : numTrials / 2;
  std::vector<Group> groups;
  for (size_t i = 0; i < count; ++i) {
    size_t begin = i * layers.size() / count,
           end = (i + 1) * layers.size() / count;
    if (failed(measure(
            groups.emplace_back(Group{layers.slice(begin, end - begin)}))))
      return failure();
  }
  for (size_t used = count; count < layers.size() && used + 2 <= numTrials;
       used += 2) {
    Group &worst =
        *llvm::max_element(groups, [](const Group &a, const Group &b) {
          return std::pair(a.layers.size() > 1, a.error) <
                 std::pair(b.layers.size() > 1, b.error);
        });
    Group second{worst.layers.drop_front(worst.layers.size() / 2)};
    worst.layers = worst.layers.drop_back(second.layers.size());
    if (failed(measure(worst)) || failed(measure(second)))
      return failure();
    groups.push_back(second);
  }
  return groups;
}

/// The layers of repeated blocks, whose names differ only in their numbers. At
/// most `limit` kinds are listed, those with the most layers first.
static std::vector<SmallVector<size_t>> findKinds(ArrayRef<LayerPlanAttr> plans,
                                                  ArrayRef<size_t> layers,
                                                  size_t limit) {
  llvm::MapVector<std::pair<StringAttr, Type>, SmallVector<size_t>> byName;
  for (size_t layer : layers) {
    std::string name = plans[layer].getName().str();
    llvm::erase_if(name, llvm::isDigit);
    ElementsAttr codes = plans[layer].getCodes();
    byName[{StringAttr::get(plans[layer].getContext(), name),
            codes ? codes.getType() : Type()}]
        .push_back(layer);
  }
  std::vector<SmallVector<size_t>> kinds(
      llvm::make_second_range(byName).begin(),
      llvm::make_second_range(byName).end());
  llvm::sort(kinds, [](ArrayRef<size_t> a, ArrayRef<size_t> b) {
    return std::pair(b.size(), a.front()) < std::pair(a.size(), b.front());
  });
  kinds.resize(kinds.size() > 1 ? std::min(kinds.size(), limit) : 0);
  return kinds;
}

namespace {

struct Trials {
  /// These cover all layers.
  std::vector<Group> neighbours;
  /// These cut across them, and so tell the layers within one apart.
  std::vector<SmallVector<size_t>> kinds;
  std::vector<double> kindErrors;
};

} // namespace

static FailureOr<Trials> runTrials(func::FuncOp annotated,
                                   ArrayRef<LayerPlanAttr> plans,
                                   ArrayRef<size_t> layers, const Judge &judge,
                                   Focus focus, size_t numRuns,
                                   KernelCache &cache) {
  TemporaryResources resources;
  std::unique_ptr<Switchboard> board =
      Switchboard::create(annotated, plans, cache);
  if (!board)
    return failure();
  bool areLarge =
      judge.countValues() >= kValuesOfLargeSample * judge.getSamples().size();
  ArrayRef<Sample> samples = judge.getSamples().take_front(std::clamp(
      numRuns / layers.size(), areLarge ? 1 : kMinSamples, kMaxSamples));
  size_t numTrials = std::min(numRuns / samples.size(), layers.size()),
         done = 0;
  if (board->getRunner().isStream())
    samples = judge.getSamples().take_front(
        std::max(samples.size(), getStreamLength(countWeights(plans))));
  auto measure = [&](Group &group) {
    Judge::Sums sums;
    board->getRunner().restart();
    for (auto [number, sample] : llvm::enumerate(samples)) {
      FailureOr<Results> results = board->run(sample, group.layers);
      if (failed(results) ||
          failed(judge.compare(sums, number, *results, focus)))
        return failure();
    }
    group.error = judge.getRatio(sums);
    return reportProgress(annotated.getContext(), ++done, numTrials);
  };

  Trials trials;
  if (numTrials < layers.size())
    trials.kinds = findKinds(plans, layers, numTrials / 4);
  for (ArrayRef<size_t> kind : trials.kinds) {
    Group group{kind};
    if (failed(measure(group)))
      return failure();
    trials.kindErrors.push_back(group.error);
  }
  FailureOr<std::vector<Group>> groups =
      findHarmfulGroups(layers, numTrials - trials.kinds.size(), measure);
  if (failed(groups))
    return failure();
  trials.neighbours = std::move(*groups);
  return trials;
}

/// Scales the effects of some `layers` so that they add up to `error`.
static void shareOut(MutableArrayRef<OutputEffect> effects,
                     ArrayRef<size_t> layers, double error) {
  double total = 0;
  for (size_t layer : layers)
    total += effects[layer].error;
  for (size_t layer : layers)
    effects[layer].error = boundRatio(effects[layer].error * error / total);
}

FailureOr<std::vector<OutputEffect>> quantopt::measureOutputEffects(
    func::FuncOp annotated, ArrayRef<LayerPlanAttr> plans, const Judge &judge,
    Focus focus, size_t numRuns, KernelCache &cache,
    function_ref<FailureOr<std::vector<OwnEffect>>()> getOwn) {
  std::vector<OutputEffect> effects(plans.size(), {boundRatio(0)});
  auto layers =
      llvm::filter_to_vector(llvm::seq(plans.size()), [&](size_t layer) {
        return plans[layer].getInput() || plans[layer].getWeights();
      });
  if (layers.empty())
    return effects;
  FailureOr<Trials> trials =
      runTrials(annotated, plans, layers, judge, focus, numRuns, cache);
  if (failed(trials))
    return failure();
  if (trials->neighbours.size() < layers.size()) {
    FailureOr<std::vector<OwnEffect>> own = getOwn();
    if (failed(own))
      return failure();
    // A small error of its own says little, as a few huge sums can make it so.
    std::vector<double> errors;
    for (size_t layer : layers)
      errors.push_back(own->empty() ? 1 : (*own)[layer].error);
    double median = getQuantile(errors, 0.5);
    for (auto [layer, error] : llvm::zip_equal(layers, errors))
      effects[layer].error = std::max(error, median);
  }

  // Fitting the two sets of sums in turn converges on effects that have both.
  for (int round = 0; round < kFittingRounds; ++round) {
    for (auto [kind, error] :
         llvm::zip_equal(trials->kinds, trials->kindErrors))
      shareOut(effects, kind, error);
    for (auto [members, error] : trials->neighbours)
      shareOut(effects, members, error);
  }
  for (const Group &group : trials->neighbours)
    for (size_t layer : group.layers)
      effects[layer].isEstimated = group.layers.size() > 1;
  return effects;
}
