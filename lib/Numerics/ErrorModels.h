//===- ErrorModels.h - What a grid costs on one side of zero --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_NUMERICS_ERRORMODELS_H
#define QUANTOPT_LIB_NUMERICS_ERRORMODELS_H

// The levels of a deployed grid are multiples of its scale, and the zero point
// only decides how many of them lie on each side of zero. So a grid's error is
// the sum of its two sides', and one pass over the levels of a scale scores all
// of its zero points.

#include "QuantOpt/Numerics/Histogram.h"

namespace mlir::quantopt {

/// The magnitudes on one side of zero, taken as uniform within each bin. Zeros
/// have no error, and belong to neither side.
class Side {
public:
  Side(llvm::ArrayRef<Histogram::Bin> bins, bool negative, float largest);

  double getLargest() const { return largest; }

  /// The sum of `(x - t)^Power` over the values beyond `t`.
  template <int Power>
  double getTail(double t) const {
    if (t >= largest)
      return 0;
    uint32_t key = Histogram::getKey(static_cast<float>(t));
    const Cell &cell = cells[std::max(key, firstKey) - firstKey];
    double inside = cell.end - t;
    double mass = inside * cell.density;
    if constexpr (Power == 0)
      return cell.count + mass;
    if constexpr (Power == 1)
      return cell.excess + inside * (cell.count + mass / 2);
    return cell.squaredExcess +
           inside * (2 * cell.excess + inside * (cell.count + mass / 3));
  }

private:
  /// A bin, with the moments about its end of all values from there on.
  struct Cell {
    double end = 0;
    double density = 0;
    double count = 0;
    double excess = 0;
    double squaredExcess = 0;
  };

  double largest = 0;
  /// The key of `cells[0]`, an empty cell that reaches down to zero.
  uint32_t firstKey = 0;
  std::vector<Cell> cells;
};

class ErrorModel {
public:
  virtual ~ErrorModel() = default;
  /// Sets `errors[n]` to the side's error with `n` levels besides zero.
  virtual void computeErrors(double scale,
                             llvm::MutableArrayRef<double> errors) const = 0;
  /// A lower bound on the error of any grid with that scale and number of
  /// levels. It grows as either shrinks.
  virtual double getClippingError(double scale, int64_t levels) const = 0;
  /// The p for which the error is the p-th power of a norm; 0 if it is none.
  virtual int getNormPower() const { return 0; }
};

/// The sum of `|error|^Power`, for a power of 1 or 2.
template <int Power>
class NormModel final : public ErrorModel {
public:
  explicit NormModel(const Side &side) : side(side) {}
  void computeErrors(double scale,
                     llvm::MutableArrayRef<double> errors) const override;
  double getClippingError(double scale, int64_t levels) const override {
    return side.getTail<Power>(scale * static_cast<double>(levels));
  }
  int getNormPower() const override { return Power; }

private:
  const Side &side;
};

/// The divergence of Q from P, in unnormalized counts. P is the side in equal
/// bins, with all that is clipped added to the last. Q spreads the unclipped
/// mass of each level evenly over those of its bins that P occupies.
class DivergenceModel final : public ErrorModel {
public:
  DivergenceModel(const Side &side, double binWidth);
  void computeErrors(double scale,
                     llvm::MutableArrayRef<double> errors) const override;
  double getClippingError(double scale, int64_t levels) const override;

private:
  /// Integrals from zero of the density p, of 1 where p > 0, and of p ln p.
  struct Sums {
    double mass = 0, support = 0, entropy = 0;
  };
  Sums getSums(double t) const;

  double binWidth;
  /// At each edge of the bins.
  std::vector<Sums> sums;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_NUMERICS_ERRORMODELS_H
