//===- Variation.h - Error against how much a result varies ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_VARIATION_H
#define QUANTOPT_NUMERICS_VARIATION_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::quantopt {

/// One result of a model, for one sample.
struct ResultView {
  llvm::ArrayRef<float> values;
  llvm::ArrayRef<int64_t> shape;
};

/// Tells the values that a model computes from those that it fills in, such as
/// the -1e9 of a mask: huge, repeated, and far from all the others.
class Fills {
public:
  explicit Fills(llvm::ArrayRef<ResultView> exact);
  /// True of infinities and NaN too.
  bool contains(float value) const { return !(value > below && value < above); }

private:
  float below, above;
};

/// One way to cut a result into parts, each of which is judged by its own
/// variation about its median.
///
/// A *column* is what has a median and a spread. An *item* is one index of the
/// first axis, which is usually a sample. Neither a large column, a large item
/// nor a large element can hide the error in the others.
class Variation {
public:
  struct Cut {
    /// The columns are the indices of the axes from `begin` up to `end`.
    size_t begin = 0, end = 0;
    /// Whether all columns have one scale, and form one part.
    bool isPooled = false;
    /// Whether the mean of the columns is an offset too, as that of logits is.
    bool isContrast = false;
  };
  /// The sum of the items' errors, and their number, for each part.
  using Sums = std::vector<std::pair<double, double>>;

  /// The axes of the `cut` have the same sizes in all of `exact`, whose values
  /// have to outlive this.
  Variation(llvm::ArrayRef<ResultView> exact, Cut cut, Fills fills);

  /// Adds the error of `actual`, which stands for `exact[sample]`.
  void add(Sums &sums, size_t sample, llvm::ArrayRef<float> actual) const;
  /// The energy of the error over that of the variation, in the worst part.
  double getRatio(const Sums &sums) const;
  /// The same on average over the parts, times the number of items. It thus
  /// adds up over samples.
  double getTotal(const Sums &sums) const;
  /// Whether there is any variation to judge by.
  bool varies() const;

private:
  struct Column {
    float center = 0;
    /// Deviations and errors count in this unit, and deviations up to `limit`.
    float unit = 1, limit = 0;
    uint32_t part = 0;
    /// A column of nothing but huge values is a quantity, and no mask.
    bool isAllFills = false;
    /// The largest value, or infinity if any lies outside of 0 to 1.
    float topScore = 0;
    /// Whether the values are scores that approach 0 or 1 over orders of
    /// magnitude, as a sigmoid's do. Their spread then says nothing of a unit.
    bool saturates = false;
  };
  /// Sums over the elements of one item in one part.
  struct Energies {
    double signal = 0, error = 0, count = 0;
  };

  bool counts(const Column &column, double value) const;
  template <typename Visit>
  void walk(size_t sample, llvm::ArrayRef<float> actual, Visit visit) const;
  size_t countItems(size_t sample) const;
  std::vector<Energies> sumItems(size_t sample,
                                 llvm::ArrayRef<float> actual) const;
  std::vector<float> findSpreads();
  void formParts(std::vector<float> spreads);
  void poolScores();
  void shrinkLargeItems();
  void weighItems();

  std::vector<ResultView> exact;
  Cut cut;
  Fills fills;
  std::vector<Column> columns;
  size_t numParts = 0;
  /// For each item of each sample, a factor on its deviations and its errors.
  std::vector<std::vector<double>> shrinks;
  /// For each part: the least signal that an item is divided by, and the mean
  /// signal after that.
  std::vector<double> floors, signals;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_VARIATION_H
