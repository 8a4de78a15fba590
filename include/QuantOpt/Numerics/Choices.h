//===- Choices.h - Error in what scores choose ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_CHOICES_H
#define QUANTOPT_NUMERICS_CHOICES_H

#include "QuantOpt/Numerics/Variation.h"

namespace mlir::quantopt {

/// Compares rows of logits or of probabilities as the distributions that they
/// stand for. A row is the last axis.
class Choices {
public:
  /// Over rows. The divergence is Kullback and Leibler's, in nats.
  struct Sums {
    double divergence = 0, changes = 0, rows = 0, ratio = 0;
    /// The cross-entropies over the rows that have a target.
    double loss = 0, exactLoss = 0, targets = 0;
  };

  /// Whether each row is never negative, and adds up to 1.
  static bool areProbabilities(llvm::ArrayRef<ResultView> exact);

  /// All rows have one length. Their values have to outlive this.
  Choices(llvm::ArrayRef<ResultView> exact, bool areLogits);

  /// Adds the error of `actual`, which stands for `exact[sample]`. `targets`
  /// has the right column for each of the first rows, if that is known.
  void add(Sums &total, size_t sample, llvm::ArrayRef<float> actual,
           llvm::ArrayRef<float> targets = {}) const;

  /// Whether most rows have one score that stands out upwards. The outputs of a
  /// regression stray as far down as up.
  bool haveWinners() const;
  bool hasLogits() const { return areLogits; }
  /// False if the top choices lead by far.
  bool hasDivergence() const { return weight > 0; }
  /// Whether these are probabilities with so few close calls that they would
  /// hide any error in their logits. The ratio is then that of softer ones.
  bool areSoftened() const { return temperature > 1; }
  /// The mean divergence, over that of the exact rows from their mean. For
  /// scores that vary little, that is the energy of the error over theirs. No
  /// row counts for more than 1, or a single wild one would decide.
  static double getRatio(const Sums &sums);

private:
  std::vector<ResultView> exact;
  bool areLogits;
  /// Zero where the scores are too large to be meant for a softmax.
  double weight = 0;
  /// Divides the logarithms of probabilities.
  float temperature = 1;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_CHOICES_H
