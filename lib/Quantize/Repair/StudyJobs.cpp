//===- StudyJobs.cpp - Studying a block in another process ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Study.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// One argument of a block, for one sample.
struct Argument {
  void transfer(Archive &archive) { archive(shape, bytes); }

  std::vector<int64_t> shape;
  std::vector<char> bytes;
};

} // namespace

static InFlightDiagnostic reportMismatch(MLIRContext *context) {
  return emitError(UnknownLoc::get(context),
                   "the data of a block's job is damaged, or a worker has "
                   "another version of QuantOpt");
}

void Study::transferLayers(Archive &archive, size_t first, size_t count) {
  evidence.transfer(archive, first, count);
  MutableArrayRef<LayerTuner> own = MutableArrayRef(tuners).slice(first, count);
  for (auto [index, tuner] : llvm::enumerate(own))
    tuner.transfer(archive, own.take_front(index));
}

FailureOr<Planner::Job> Study::cutJob(LayerBlocks &blocks) {
  Planner::Job job;
  if (nextBlock + 1 >= blocks.size() || !repairs)
    return job;
  auto cut = [&](LayerBlock &block) {
    job.block = block.copy.module->clone();
    job.block.get()->removeAttr(QuantOptDialect::kSamplesAttr);
    // The same code as the job's gives the next block the same bits.
    FailureOr<ProbedBlock> started = startBlock(block, blocks.getCache());
    if (failed(started))
      return failure();
    Probe *probe = started->probe.get();

    std::vector<std::vector<Argument>> samples;
    for (auto [number, call] : llvm::enumerate(calls)) {
      samples.emplace_back();
      for (auto [tensor, port] :
           llvm::zip_equal(call.getArguments(),
                           probe->getRunner().getEntryPoint().inputs)) {
        StringRef bytes = getBytes(tensor, port);
        samples.back().push_back({tensor.shape, {bytes.begin(), bytes.end()}});
      }
      FailureOr<Results> results =
          probe->run(call, [](size_t, const HostTensor &) {});
      if (failed(results) ||
          failed(block.reportProgress(number + 1, calls.size())))
        return failure();
      call.advance(*results);
    }
    Archive archive;
    archive(block.number, block.count, samples);
    transferLayers(archive, block.firstLayer, block.layers.size());
    job.state = archive.take();
    jobs[block.number] = {block.firstLayer, block.layers.size()};
    return success();
  };
  if (failed(blocks.visitOne(nextBlock++, cut)))
    return failure();
  return job;
}

FailureOr<std::string> Study::runJob(func::FuncOp function, RangePolicy &policy,
                                     const QuantizeOptions &options,
                                     StringRef state) {
  // The job's function is one block, whatever its size.
  LayerBlocks blocks(function, INT64_MAX);
  size_t numLayers = blocks.getLayers().size(), number = 0, count = 0;
  Study study({}, Evidence(numLayers), /*repairs=*/true);
  for (const Layer &layer : blocks.getLayers()) {
    FailureOr<LayerTuner> tuner = LayerTuner::create(layer, policy, options);
    if (failed(tuner))
      return failure();
    study.tuners.push_back(std::move(*tuner));
  }
  Archive given(state);
  std::vector<std::vector<Argument>> samples;
  given(number, count, samples);
  study.transferLayers(given, 0, numLayers);
  if (!given.isReadWhole())
    return reportMismatch(function.getContext());
  for (ArrayRef<Argument> sample : samples)
    study.calls.emplace_back(
        llvm::map_to_vector(sample, [](const Argument &own) {
          return TensorRef{own.bytes.data(), own.shape};
        }));

  if (failed(blocks.visitOne(0, [&](LayerBlock &block) {
        block.number = number;
        block.count = count;
        return study.runBlock(block, blocks.getCache());
      })))
    return failure();
  Archive result;
  result(number);
  study.transferLayers(result, 0, numLayers);
  return result.take();
}

LogicalResult Study::addJobResult(MLIRContext *context, StringRef result) {
  Archive archive(result);
  size_t number = SIZE_MAX;
  archive(number);
  auto job = jobs.find(number);
  if (job == jobs.end())
    return reportMismatch(context);
  transferLayers(archive, job->second.first, job->second.second);
  if (!archive.isReadWhole())
    return reportMismatch(context);
  jobs.erase(job);
  return success();
}
