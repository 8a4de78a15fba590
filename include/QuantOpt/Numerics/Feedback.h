//===- Feedback.h - Passes rounding errors on, as in GPTQ -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_FEEDBACK_H
#define QUANTOPT_NUMERICS_FEEDBACK_H

#include "QuantOpt/Numerics/Lanes.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace mlir::quantopt {

/// The indices from `begin` up to, but without, `end`.
struct Interval {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

/// The layout of the upper triangle of a symmetric, block-diagonal matrix. Each
/// block is cut into strips of `kLanes` columns, and a strip holds the rows
/// from the top of its block down to the diagonal. Two blocks, of three strips
/// and of two:
///
///   0 1 2 . .
///     1 2 . .
///       2 . .
///         3 4
///           4
struct Triangle {
  struct Strip {
    Interval columns;
    /// The first row of the strip's block.
    int64_t top;
    /// The `Lanes` that all earlier strips take.
    int64_t offset;

    /// Where a row of the strip is stored.
    int64_t locate(int64_t row) const { return offset + row - top; }
  };

  void appendBlock(int64_t size);
  /// The strips of the block of `strip`, from the first up to `strip` itself.
  llvm::ArrayRef<Strip> getBlockUpTo(const Strip &strip) const;
  int64_t getSize() const {
    return strips.empty() ? 0 : strips.back().columns.end;
  }
  int64_t countLanes() const {
    return strips.empty() ? 0 : strips.back().locate(getSize());
  }

  std::vector<Strip> strips;
};

/// Rounds the weights of a column one after another, and has the remaining
/// weights make up for each error as far as their inputs are correlated with
/// its input. This is GPTQ (Frantar et al., 2022).
///
/// Errors `e = weights - rounded` cost `e^T H e`, where the Hessian `H` is the
/// covariance of the layer's inputs. With `H = U^T D U`, for a diagonal `D` and
/// an upper triangular `U` with ones on its diagonal, the cost is the sum of
///
///   D[i] * (target[i] - rounded[i])^2, where
///   target[i] = weights[i] + sum over j > i of U[i][j] * e[j].
///
/// So going from the last weight to the first, each is rounded to its target.
class Feedback {
public:
  /// For `size` uncorrelated inputs of one variance: plain rounding.
  explicit Feedback(int64_t size) : costs(size, 1) {}
  /// Factorizes `hessian`. Gives plain rounding if it is not positive definite.
  Feedback(Triangle layout, std::vector<Lanes> hessian);

  bool isPlain() const { return factor.empty(); }
  /// The diagonal of `D`: the variance of each input that the inputs before it
  /// in its block do not explain.
  llvm::ArrayRef<float> getCosts() const { return costs; }

  /// Sets `rounded` to the representable values for `target`, in row `row`.
  using Rounder = llvm::function_ref<void(int64_t row, const Lanes &target,
                                          Lanes &rounded)>;

  /// Rounds `rows` of `weights`, from the last to the first. On entry, their
  /// `targets` hold the weights plus what the rows beyond have passed on. On
  /// return they hold the errors.
  void sweep(Interval rows, llvm::ArrayRef<Lanes> weights,
             llvm::MutableArrayRef<Lanes> targets, Rounder round) const;
  /// Passes the errors that `sweep` left in the rows `from` of `targets` on to
  /// the earlier rows `to`.
  void passOn(Interval from, Interval to,
              llvm::MutableArrayRef<Lanes> targets) const;

private:
  Triangle layout;
  /// `U`, of which only the part above the diagonal is meaningful.
  std::vector<Lanes> factor;
  std::vector<float> costs;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_FEEDBACK_H
