//===- Judge.h - Compares a model's results with float's ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_JUDGE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_JUDGE_H

#include "Measure.h"

#include "QuantOpt/Numerics/OutputError.h"

namespace mlir::quantopt {

/// How far a model is from float.
struct Verdict {
  /// The error ratio of the worst result.
  double error = 0;
  /// The worst result's error ratio without the worst twentieth of each
  /// sample's rows.
  double bulkError = 0;
  /// For the scores or labels that change most, if the model has any: the share
  /// that change, and for scores their mean divergence.
  std::optional<double> changedChoices = {}, divergence = {};
  /// The geometric mean of the results' mean squared errors, in which the rare
  /// large values have their full weight.
  double energy = 1;
  /// Each sample's part of the worst result's error, in any unit.
  std::vector<double> sampleErrors = {};
  /// The error ratios of the median and of the worst sample that was held out.
  std::optional<double> typicalError = {}, worstError = {};
  /// The perplexities of a language model, and of its float form.
  std::optional<double> perplexity = {}, floatPerplexity = {};
};

/// Keeps the float results of some samples, and compares others with them.
class Judge {
public:
  using Sums = std::vector<OutputError::Sums>;

  /// Looks at the results of `function` that `outputs` name, or else at all.
  static FailureOr<Judge> create(func::FuncOp function, ArrayRef<Port> ports,
                                 ArrayRef<std::string> outputs);

  /// Whether memory is left for another sample's results.
  bool hasRoom() const;
  /// The held-out samples come first.
  void addSample(const Sample &sample, ArrayRef<HostTensor> exact,
                 bool isHeldOut);
  /// Must be called after the last `addSample`, and before any comparison.
  void prepare(ArrayRef<Port> inputs);
  ArrayRef<Sample> getSamples() const { return samples; }
  size_t countValues() const { return numValues; }

  /// Adds the error of one sample's `actual` results to `sums`. `bulk` gets the
  /// error of all but the worst rows.
  LogicalResult compare(Sums &sums, size_t sample, ArrayRef<HostTensor> actual,
                        Focus focus, Sums *bulk = nullptr) const;
  double getRatio(const Sums &sums) const;
  /// Runs all samples. The verdict has their error, or the held-out samples'
  /// error if that is larger.
  FailureOr<Verdict> judge(const Blocks &blocks, KernelCache &cache) const;

private:
  struct Output {
    size_t index;
    Port port;
    ResultKind kind;
    /// The float result for each sample.
    std::vector<std::vector<float>> values = {};
    std::vector<RankedTensorType> types = {};
    /// The shapes of the `values`. Of a long sequence, only the last rows are
    /// kept.
    std::vector<SmallVector<int64_t>> shapes = {};
    std::optional<OutputError> error = {};
    bool makesChoices = false;
  };

  std::vector<double>
  getSampleErrors(const Sums &sums, ArrayRef<std::vector<double>> totals) const;

  std::vector<Output> outputs;
  std::vector<Sample> samples;
  size_t numHeldOut = 0, numValues = 0;
};

/// Has `function` also return the scores that its flags are comparisons of. A
/// rare flag may be the same in all samples, however far off its score is.
void returnFlagScores(func::FuncOp function);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_JUDGE_H
