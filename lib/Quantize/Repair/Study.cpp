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

/// The multiply-adds that surveying the layers may take, and judging a
/// candidate beyond the held-out samples.
static constexpr double kMaxSurveyProducts = 5e10, kMaxJudgedProducts = 1e11;
static constexpr size_t kMinSurveyed = 2, kMinJudged = 4;

FailureOr<Study> Study::create(LayerBlocks &blocks, RangePolicy &policy,
                               const QuantizeOptions &options,
                               WildValues wild) {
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

  for (const LayerTuner &tuner : *tuners)
    if (failed(tuner.checkWeights()))
      return failure();
  Evidence evidence(*kept, entry.inputs, tuners->size() + entry.results.size(),
                    interface->carriesState());
  Study study(std::move(*tuners), std::move(evidence), options.repair);
  study.judge = std::move(*judge);
  study.wild = std::move(wild);
  study.inputs.assign(entry.inputs.begin(), entry.inputs.end());
  for (const Sample &sample : study.evidence.getSamples())
    study.calls.emplace_back(sample);
  return study;
}

LogicalResult Study::finish(LayerBlocks &blocks) {
  if (!jobs.empty())
    return emitError(blocks.function.getLoc(), "a block's job has no result");
  for (; nextBlock < blocks.size(); ++nextBlock)
    if (failed(blocks.visitOne(nextBlock, [&](LayerBlock &block) {
          return runBlock(block, blocks.getCache());
        })))
      return failure();
  calls.clear();
  judge.prepare(inputs);
  return success();
}

FailureOr<Study::ProbedBlock> Study::startBlock(LayerBlock &block,
                                                KernelCache &cache) {
  std::unique_ptr<Probe> probe = Probe::create(block, cache);
  std::vector<double> work(block.layers.size());
  auto count = [&](size_t layer, const HostTensor &input) {
    work[layer] = InputView(tuners[block.firstLayer + layer].layer, input)
                      .countProducts();
  };
  if (!probe || failed(probe->run(calls.front(), count)))
    return failure();
  double blockProducts = llvm::sum_of(work, 1.0);
  products += blockProducts;
  return ProbedBlock{std::move(probe), blockProducts};
}

LogicalResult Study::runBlock(LayerBlock &block, KernelCache &cache) {
  FailureOr<ProbedBlock> started = startBlock(block, cache);
  if (failed(started))
    return failure();
  auto &[probe, blockProducts] = *started;
  if (probe->getRunner().isStream()) {
    evidence.lengthen(getStreamLength(products));
    calls = std::vector<BlockCall>(evidence.getSamples().begin(),
                                   evidence.getSamples().end());
  }

  auto affordable = static_cast<size_t>(
      kMaxSurveyProducts / (blockProducts * static_cast<double>(block.count)));
  if (repairs &&
      failed(survey(block, *probe, std::max(affordable, kMinSurveyed))))
    return failure();
  return gather(block, *probe);
}

/// Shows the layers at most `count` samples, by which they choose a scaling.
LogicalResult Study::survey(const LayerBlock &block, Probe &probe,
                            size_t count) {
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
    if (std::optional<size_t> input = probe.getInputNumber(layer))
      if (auto [first, isNew] = firstReaders.try_emplace(*input, &tuner);
          !isNew)
        tuner.shareCovariance(*first->second);
  return success();
}

/// Takes all samples through the block, for the layers' ranges and covariances.
LogicalResult Study::gather(const LayerBlock &block, Probe &probe) {
  probe.getRunner().restart();
  double share =
      1.0 / static_cast<double>(calls.size() - evidence.countHeldOut());
  for (auto [sample, call] : llvm::enumerate(calls)) {
    bool isHeldOut = evidence.isHeldOut(sample);
    bool judges = block.isLast() && judge.hasRoom() &&
                  (isHeldOut || sample < kMinJudged ||
                   static_cast<double>(sample) * products < kMaxJudgedProducts);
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
  forEachInParallel(std::ssize(block.layers), [&](int64_t layer) {
    tuners[block.firstLayer + layer].finishStudy();
  });
  return success();
}

bool Study::findWildValues() const {
  // The histograms also count the samples that were not kept.
  auto hasWildHistogram = [&](size_t layer) {
    HistogramAttr attr = tuners[layer].layer.getInputMark().getHistogramAttr();
    if (!attr || !tuners[layer].needsHistograms() ||
        !tuners[layer].layer.hasConstantWeights() ||
        tuners[layer].layer.isHidden())
      return false;
    Histogram values = attr.getValue();
    return std::max(-values.getMin(), values.getMax()) >
           evidence.getWildLimit(layer);
  };
  return !evidence.findTame().all() ||
         llvm::any_of(llvm::seq(tuners.size()), hasWildHistogram);
}
