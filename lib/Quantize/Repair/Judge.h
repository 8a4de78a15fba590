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
  /// The same without the worst twentieth of the rows that each sample has.
  double bulkError = 0;
  /// For the scores or labels that change most, if the model has any: the share
  /// that change, and for scores their mean divergence.
  std::optional<double> changedChoices = {}, divergence = {};
  /// The geometric mean of the results' mean squared errors, in which the rare
  /// large values have their full weight.
  double energy = 1;
  /// The error ratios of the median and of the worst sample that was held out.
  std::optional<double> typicalError = {}, worstError = {};
  /// Those of a language model and of its float form.
  std::optional<double> perplexity = {}, floatPerplexity = {};
};

/// Keeps the float results of some samples, and compares others with them.
class Judge {
public:
  using Sums = std::vector<OutputError::Sums>;

  /// Looks at the results of `function` that `outputs` name, or else at all.
  static FailureOr<Judge> create(func::FuncOp function, ArrayRef<Port> ports,
                                 ArrayRef<std::string> outputs);

  /// Whether it has memory left for another sample.
  bool hasRoom() const;
  /// Those that are held out come first.
  void addSample(const Sample &sample, ArrayRef<HostTensor> exact,
                 bool isHeldOut);
  /// Goes between the last sample and the first comparison.
  void prepare(ArrayRef<Port> inputs);
  ArrayRef<Sample> getSamples() const { return samples; }
  size_t countValues() const { return numValues; }

  /// Adds the error in `actual`, which are the results for a sample. The `bulk`
  /// gets that of all but the worst rows.
  LogicalResult compare(Sums &sums, size_t sample, ArrayRef<HostTensor> actual,
                        Focus focus, Sums *bulk = nullptr) const;
  double getRatio(const Sums &sums) const;
  /// Runs all samples. The error is the larger of theirs, and that of those
  /// that are held out.
  FailureOr<Verdict> judge(const Blocks &blocks, KernelCache &cache) const;

private:
  struct Output {
    size_t index;
    Port port;
    ResultKind kind;
    /// For each sample.
    std::vector<std::vector<float>> values = {};
    std::vector<RankedTensorType> types = {};
    /// The shapes of the `values`. Of a long sequence, only the last rows are
    /// kept.
    std::vector<SmallVector<int64_t>> shapes = {};
    std::optional<OutputError> error = {};
    bool makesChoices = false;
  };

  void describeSamples(Verdict &verdict, const Sums &sums,
                       ArrayRef<std::vector<double>> totals) const;

  std::vector<Output> outputs;
  std::vector<Sample> samples;
  size_t numHeldOut = 0, numValues = 0;
};

/// Has `function` also return the scores that its flags are comparisons of. A
/// rare flag may be the same in all samples, however far off its score is.
void returnFlagScores(func::FuncOp function);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_JUDGE_H
