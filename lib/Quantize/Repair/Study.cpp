//===- Study.cpp - What the float model does on the samples ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Study.h"

#include "Effects.h"
#include "QuantOpt/Support/Parallel.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The multiply-adds that surveying the layers may take, and judging a candidate
/// beyond the held-out samples.
static constexpr double kMaxSurveyProducts = 5e10, kMaxJudgedProducts = 1e11;
static constexpr size_t kMinSurveyed = 2;

FailureOr<Study> Study::run(LayerBlocks &blocks, RangePolicy &policy,
                            const QuantizeOptions &options, WildValues wild) {
  auto module = blocks.function->getParentOfType<ModuleOp>();
  FailureOr<Interface> interface = Interface::get(module, "model");
  if (failed(interface))
    return failure();
  const EntryPoint &entry = interface->getEntryPoint(blocks.function.getName());
  FailureOr<std::vector<LayerTuner>> tuners =
      createTuners(blocks.function, policy, options);
  FailureOr<Judge> judge =
      Judge::create(blocks.function, entry.results, options.outputs);
  FailureOr<std::vector<Sample>> kept = KeptSamples::read(module, entry.inputs);
  if (failed(tuners) || failed(judge) || failed(kept))
    return failure();

  Evidence evidence(*kept, entry.inputs, tuners->size() + entry.results.size(),
                    interface->carriesState());
  Study study(std::move(*tuners), std::move(evidence), std::move(*judge),
              std::move(wild));
  std::vector<BlockCall> calls;
  if (failed(blocks.forEach([&](LayerBlock &block) {
        return study.runBlock(block, blocks.getCache(), calls, options.repair);
      })))
    return failure();
  study.judge.prepare(entry.inputs);
  return study;
}

LogicalResult Study::runBlock(LayerBlock &block, KernelCache &cache,
                              std::vector<BlockCall> &calls, bool repairs) {
  std::unique_ptr<Probe> probe = Probe::create(block, cache);
  if (!probe)
    return failure();
  auto own =
      MutableArrayRef(tuners).slice(block.firstLayer, block.layers.size());
  std::vector<double> work(own.size());
  if (failed(probe->run(
          calls.empty() ? BlockCall(evidence.getSamples().front()) : calls[0],
          [&](size_t layer, const HostTensor &input) {
            work[layer] = InputView(own[layer].layer, input).countProducts();
          })))
    return failure();
  double blockProducts = llvm::sum_of(work, 1.0);
  products += blockProducts;
  if (probe->getRunner().isStream())
    evidence.lengthen(getStreamLength(products));
  if (calls.empty())
    for (const Sample &sample : evidence.getSamples())
      calls.emplace_back(sample);

  auto affordable = static_cast<size_t>(
      kMaxSurveyProducts / (blockProducts * static_cast<double>(block.count)));
  if (repairs &&
      failed(survey(block, *probe, calls, std::max(affordable, kMinSurveyed))))
    return failure();
  return gather(block, *probe, calls, repairs);
}

/// Shows the layers at most `count` samples, by which they choose a scaling.
LogicalResult Study::survey(const LayerBlock &block, Probe &probe,
                            ArrayRef<BlockCall> calls, size_t count) {
  auto own =
      MutableArrayRef(tuners).slice(block.firstLayer, block.layers.size());
  auto surveyed =
      llvm::filter_to_vector(llvm::seq(calls.size()), [&](size_t sample) {
        return isTrusted(sample) && !evidence.isHeldOut(sample);
      });
  count = std::min(count, surveyed.size());
  probe.getRunner().restart();
  for (size_t sample = 0, done = 0; done < count; ++sample) {
    bool counts = sample == surveyed[done];
    // A stream needs every sample for its state.
    if (!counts && !probe.getRunner().isStream())
      continue;
    auto visit = [&](size_t layer, const HostTensor &input) {
      if (counts)
        own[layer].survey(input, sample, 1.0 / static_cast<double>(count),
                          /*isEarly=*/2 * done < count);
    };
    if (failed(probe.run(calls[sample], visit)) ||
        failed(block.reportProgress(0, calls.size())))
      return failure();
    done += counts;
  }

  forEachInParallel(std::ssize(own), [&](int64_t layer) {
    own[layer].plan({evidence.getRoom(), evidence.areAlike(), wild.exist});
  });
  DenseMap<size_t, LayerTuner *> firstReaders;
  for (auto [layer, tuner] : llvm::enumerate(own))
    if (auto [first, isNew] =
            firstReaders.try_emplace(probe.getInputNumber(layer), &tuner);
        !isNew)
      tuner.shareCovariance(*first->second);
  return success();
}

/// Takes all samples through the block, for the layers' ranges and covariances.
LogicalResult Study::gather(const LayerBlock &block, Probe &probe,
                            MutableArrayRef<BlockCall> calls, bool repairs) {
  probe.getRunner().restart();
  double share =
      1.0 / static_cast<double>(calls.size() - evidence.countHeldOut());
  for (auto [sample, call] : llvm::enumerate(calls)) {
    bool isHeldOut = evidence.isHeldOut(sample);
    bool judges =
        block.isLast() && judge.hasRoom() &&
        (isHeldOut || static_cast<double>(sample) * products < kMaxJudgedProducts);
    if (!repairs && block.isLast() && !judges)
      break;
    FailureOr<Results> results =
        probe.run(call, [&](size_t index, const HostTensor &input) {
          size_t layer = block.firstLayer + index;
          // A layer with weights in groups has no range that a sample could
          // spoil.
          if (!tuners[layer].wantsGroups())
            evidence.addPeak(layer, sample, getFloats(input));
          if (repairs && isTrusted(sample))
            tuners[layer].study(input, sample, isHeldOut ? 0 : share);
        });
    if (failed(results) ||
        failed(block.reportProgress(sample + 1, calls.size())))
      return failure();
    if (!block.isLast()) {
      call.advance(*results);
      continue;
    }
    for (auto [index, result] : llvm::enumerate(*results))
      if (result.type.getElementType().isF32())
        evidence.addPeak(tuners.size() + index, sample, getFloats(result));
    if (judges)
      judge.addSample(evidence.getSamples()[sample], *results, isHeldOut);
  }
  return success();
}

bool Study::findWildValues() const {
  // The histograms also count the samples that were not kept.
  auto hasWildHistogram = [&](size_t layer) {
    HistogramAttr attr = tuners[layer].layer.getInputMark().getHistogramAttr();
    if (!attr || !tuners[layer].needsHistograms() ||
        !tuners[layer].layer.hasConstantWeights())
      return false;
    Histogram values = attr.getValue();
    return std::max(-values.getMin(), values.getMax()) >
           evidence.getWildLimit(layer);
  };
  return !evidence.findTame().all() ||
         llvm::any_of(llvm::seq(tuners.size()), hasWildHistogram);
}
