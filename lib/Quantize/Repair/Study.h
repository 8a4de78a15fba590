//===- Study.h - What the float model does on the samples -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_STUDY_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_STUDY_H

#include "Evidence.h"
#include "Judge.h"
#include "LayerTuner.h"

#include "QuantOpt/Quantize/Planner.h"

namespace mlir::quantopt {

/// Runs the samples through the float model, one block at a time, and keeps all
/// that planning needs of them: a tuner for each layer, and the exact results.
class Study {
public:
  /// What an earlier study has found out about wild values.
  struct WildValues {
    bool exist = false;
    /// The samples that only judge, and shape no layer's plan.
    llvm::BitVector setAside = {};
  };

  static FailureOr<Study> create(LayerBlocks &blocks, RangePolicy &policy,
                                 const QuantizeOptions &options,
                                 WildValues wild);
  /// Studies the blocks that have not gone out as jobs.
  LogicalResult finish(LayerBlocks &blocks);

  /// Takes the samples through the next block, and leaves the rest of its study
  /// to a job. The last block has the results to keep, and so is never a job.
  FailureOr<Planner::Job> cutJob(LayerBlocks &blocks);
  static FailureOr<std::string> runJob(func::FuncOp block, RangePolicy &policy,
                                       const QuantizeOptions &options,
                                       StringRef state);
  LogicalResult addJobResult(MLIRContext *context, StringRef result);

  /// Whether a sample, kept or not, has a value far beyond the others'.
  bool findWildValues() const;

  std::vector<LayerTuner> tuners;
  Evidence evidence;
  Judge judge;
  WildValues wild;
  /// The multiply-adds of one sample.
  double products = 0;

private:
  Study(std::vector<LayerTuner> tuners, Evidence evidence, bool repairs)
      : tuners(std::move(tuners)), evidence(std::move(evidence)),
        repairs(repairs) {}

  /// A compiled block, and its multiply-adds for one sample.
  struct ProbedBlock {
    std::unique_ptr<Probe> probe;
    double products;
  };

  /// Compiles the block, and adds its multiply-adds to the model's.
  FailureOr<ProbedBlock> startBlock(LayerBlock &block, KernelCache &cache);
  LogicalResult runBlock(LayerBlock &block, KernelCache &cache);
  LogicalResult survey(const LayerBlock &block, Probe &probe, size_t count);
  LogicalResult gather(const LayerBlock &block, Probe &probe);
  void transferLayers(Archive &archive, size_t first, size_t count);
  bool isTrusted(size_t sample) const {
    return wild.setAside.empty() || !wild.setAside[sample];
  }

  bool repairs;
  std::vector<Port> inputs;
  /// Each sample, ready for the next block.
  std::vector<BlockCall> calls;
  size_t nextBlock = 0;
  /// The layers of each job that is under way, as the first and their count.
  std::map<size_t, std::pair<size_t, size_t>> jobs;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_STUDY_H
