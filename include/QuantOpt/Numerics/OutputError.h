//===- OutputError.h - How far a result is from the exact one -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_OUTPUTERROR_H
#define QUANTOPT_NUMERICS_OUTPUTERROR_H

#include "QuantOpt/Numerics/Choices.h"

#include <optional>

namespace mlir::quantopt {

/// What is known of a result before its values are.
enum class ResultKind : uint8_t {
  /// These may still turn out to be probabilities.
  Quantities,
  /// Those of a layer, which may be logits or a regression's outputs.
  Sums,
  Logits,
  /// Class numbers, indices or flags, which are either the same or wrong.
  Labels
};

/// What counts of a result.
enum class Focus : uint8_t {
  /// The worst of all ways to look at it, which is what a budget has to bound.
  Worst,
  /// Its divergence, if it has one. That is what is best made least.
  Choices
};

/// Judges approximations of one result of a model. It looks at the result in
/// several ways, and the worst counts.
class OutputError {
public:
  /// The error over some of the samples.
  struct Sums {
    std::vector<Variation::Sums> variations;
    /// For labels, each is a row.
    Choices::Sums choices;
    /// The energy of the error, and the elements that it is from.
    double energy = 0, count = 0;
    /// Of labels: how many are not zero in the exact result.
    double raised = 0;
  };

  /// Takes the result for each sample. The values have to outlive this.
  OutputError(llvm::ArrayRef<ResultView> exact, ResultKind kind);

  /// Adds the error of `actual`, which stands for `exact[sample]`.
  void add(Sums &sums, size_t sample, llvm::ArrayRef<float> actual,
           Focus focus = Focus::Worst) const;
  /// The error's energy over the signal's, between 1e-20 and 1e20.
  double getRatio(const Sums &sums) const;
  /// A measure of the error that adds up over samples, and so tells their
  /// shares.
  double getTotal(const Sums &sums) const;
  /// Whether the result is for choosing among classes.
  bool makesChoices() const;
  /// Gives the tokens that each sample's rows follow. If they are the right
  /// columns for the rows before them, `add` then sums the cross-entropies.
  void setTokens(std::vector<std::vector<float>> given);

private:
  std::vector<ResultView> exact;
  ResultKind kind;
  std::vector<Variation> variations;
  std::optional<Choices> choices;
  /// The mean square of the values that are no fills.
  double power = 0;
  Fills fills;
  /// Whether all labels are 0 or 1.
  bool areFlags = false;
  std::vector<std::vector<float>> tokens;
};

/// Keeps a ratio between 1e-20 and 1e20, and takes NaN for the worst.
double boundRatio(double errorRatio);

/// The signal-to-quantization-noise ratio in decibels, and back.
double toDecibels(double errorRatio);
double toErrorRatio(double decibels);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_OUTPUTERROR_H
