//===- Rounding.h - Weights that cancel their own errors ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_ROUNDING_H
#define QUANTOPT_NUMERICS_ROUNDING_H

#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/GroupRounding.h"
#include "QuantOpt/Numerics/LayerNoise.h"
#include "QuantOpt/Numerics/Runs.h"

#include <memory>
#include <optional>

namespace mlir::quantopt {

class Storage;

/// The covariance of the inputs of a layer with one group, which is the Hessian
/// for GPTQ. Only blocks along the diagonal are kept, each for all taps of some
/// channels, so time and memory are linear in the layer's channels.
///
/// All methods use all cores, and give the same bits on any number of them.
class Covariance {
public:
  /// `means` has one value for each element of a row. Where the samples
  /// `areAlike`, only the strongest correlations are believed.
  Covariance(int64_t taps, int64_t channels, llvm::ArrayRef<float> means,
             bool areAlike);

  /// Takes rows as `InputSample` holds them.
  void add(llvm::ArrayRef<float> rows);
  /// Halves the size of the covariance and moves it to `Storage`, for a caller
  /// that keeps many. No rows can be added afterwards.
  void finish();

  /// Rounds `matrix` with GPTQ, and returns the codes in the order of the
  /// weights. `matrix` is for inputs that have been through `scaling`. There is
  /// a grid for each column, or for each of some equal parts. With `runs`, the
  /// codes keep the bound of those runs.
  std::vector<int32_t> round(const LayerMatrix &matrix,
                             const InputScaling &scaling,
                             llvm::ArrayRef<Grid> grids,
                             std::optional<Runs> runs) const;
  /// Rounds a linear layer's `matrix` with GPTQ into the groups of `rounder`.
  void round(const LayerMatrix &matrix, const InputScaling &scaling,
             GroupRounder &rounder) const;

  /// For an archive to read a finished covariance into.
  Covariance() = default;
  template <typename Archive>
  void transfer(Archive &archive) {
    archive(channels, blockSize, layout.strips, elements, means, areAlike,
            numRows, roots, correlations);
  }

private:
  /// The covariance of the scaled inputs, over its largest element.
  std::vector<Lanes> getScaled(const InputScaling &scaling) const;
  /// Estimates the covariance of new inputs, and factorizes it.
  Feedback factorize(const InputScaling &scaling) const;

  int64_t channels = 0, blockSize = 0;
  Triangle layout;
  /// For each row of the covariance, its input's position in a row of samples.
  std::vector<int64_t> elements;
  std::vector<float> means;
  bool areAlike = false;
  int64_t numRows = 0;
  /// The sums of the products of the centered inputs, until `finish`.
  std::vector<Lanes> sums;
  /// After `finish`: the roots of the diagonal of the sums, and the sums over
  /// the roots of their row and column, as 16-bit fractions.
  std::vector<float> roots;
  std::shared_ptr<const Storage> correlations;
};

/// Rounds equal parts of `weights` to the nearest codes of `grids`.
std::vector<int32_t> roundToNearest(llvm::ArrayRef<float> weights,
                                    llvm::ArrayRef<Grid> grids);

/// The energy of the error of `roundToNearest`, over the energy of the weights.
double measureRounding(llvm::ArrayRef<float> weights,
                       llvm::ArrayRef<Grid> grids);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_ROUNDING_H
