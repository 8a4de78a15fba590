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

  static FailureOr<Study> run(LayerBlocks &blocks, RangePolicy &policy,
                              const QuantizeOptions &options, WildValues wild);

  /// Whether a sample, kept or not, has a value far beyond the others'.
  bool findWildValues() const;

  std::vector<LayerTuner> tuners;
  Evidence evidence;
  Judge judge;
  WildValues wild;
  /// The multiply-adds of one sample.
  double products = 0;

private:
  Study(std::vector<LayerTuner> tuners, Evidence evidence, Judge judge,
        WildValues wild)
      : tuners(std::move(tuners)), evidence(std::move(evidence)),
        judge(std::move(judge)), wild(std::move(wild)) {}

  LogicalResult runBlock(LayerBlock &block, KernelCache &cache,
                         std::vector<BlockCall> &calls, bool repairs);
  LogicalResult survey(const LayerBlock &block, Probe &probe,
                       ArrayRef<BlockCall> calls, size_t count);
  LogicalResult gather(const LayerBlock &block, Probe &probe,
                       MutableArrayRef<BlockCall> calls, bool repairs);
  bool isTrusted(size_t sample) const {
    return wild.setAside.empty() || !wild.setAside[sample];
  }
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_STUDY_H
