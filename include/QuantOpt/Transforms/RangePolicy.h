//===- RangePolicy.h - What the options ask of a tensor -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_RANGEPOLICY_H
#define QUANTOPT_TRANSFORMS_RANGEPOLICY_H

#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Transforms/Passes.h"
#include "llvm/ADT/BitVector.h"

namespace mlir::quantopt {

/// How one layer takes one operand.
struct Precision {
  enum class Kind : uint8_t { Static, PerToken, Float };

  Kind kind = Kind::Static;
  RangeOptions range = {};
  /// Whether the user chose more than its method.
  bool isPinned = false;
  /// Whether its method is `auto`.
  bool isAutomatic = false;
};

/// What the method `auto` stands for. Only measuring can improve on `l2`.
struct AutomaticRange {
  RangeMethod method = RangeMethod::L2;
  double room = 1;
  bool extrapolates = false;

  RangeOptions resolve(const Precision &precision) const;
};

/// Copies the options of `RangeOptions.td` from any struct or pass that has
/// them.
template <typename Source>
FoldQParamsPassOptions getRangeOptions(const Source &from) {
  return {.method = from.method,
          .weightMethod = from.weightMethod,
          .activations = from.activations,
          .weights = from.weights,
          .symmetric = from.symmetric,
          .granularity = from.granularity,
          .headroom = from.headroom,
          .powerOfTwo = from.powerOfTwo,
          .minScale = from.minScale,
          .percentile = from.percentile,
          .strict = from.strict,
          .tables = from.tables,
          .overrides = llvm::to_vector(from.overrides)};
}

/// The options of `--quantopt-fold-qparams`, checked.
class RangePolicy {
public:
  static llvm::Expected<RangePolicy>
  parse(const FoldQParamsPassOptions &options);

  /// What applies to a marked tensor where `layer`, which may be null, reads
  /// it.
  llvm::Expected<Precision> choose(CalibrateOp mark, const Contraction *layer);
  /// The axes along which marked weights have scales of their own.
  ArrayRef<int64_t> getScaleAxes(CalibrateOp mark) const;
  bool allowsHeadroom() const { return options.headroom == "auto"; }
  bool allowsScaling() const { return !options.strict && !options.powerOfTwo; }
  bool quantizesTables() const { return options.tables && !options.strict; }
  /// Reports an override that `choose` has never applied.
  llvm::Error checkOverrides() const;
  bool hasAutomaticRanges() const { return activations.isAutomatic; }

private:
  FoldQParamsPassOptions options;
  Precision activations, weights;
  llvm::BitVector usedOverrides;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_RANGEPOLICY_H
