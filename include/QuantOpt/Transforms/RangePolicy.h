//===- RangePolicy.h - What the options ask of a tensor -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_RANGEPOLICY_H
#define QUANTOPT_TRANSFORMS_RANGEPOLICY_H

#include "QuantOpt/Analysis/Contraction.h"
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
};

/// Copies the options of `RangeOptions.td` from any struct or pass that has
/// them.
template <typename Source>
FoldQParamsPassOptions getRangeOptions(const Source &from) {
  return {from.method,
          from.weightMethod,
          from.activations,
          from.weights,
          from.symmetric,
          from.granularity,
          from.headroom,
          from.powerOfTwo,
          from.minScale,
          from.percentile,
          from.strict,
          from.tables,
          llvm::to_vector(from.overrides)};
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

private:
  FoldQParamsPassOptions options;
  Precision activations, weights;
  llvm::BitVector usedOverrides;
};

/// Follows a use of a mark, through padding and reshapes, to its contraction.
std::optional<Contraction> findReader(OpOperand &use);

/// The mark on an operand of a contraction, and the use that leads from it
/// there.
OpOperand *findMarkedUse(const Contraction::Operand &operand);

/// Whether the input of `layer` can have a scale for each row.
bool allowsPerToken(const Contraction &layer);

/// Rounds each row of `input`, which is laid out as that of `layer`, to int8
/// with a scale of its own.
Value buildPerTokenCast(OpBuilder &builder, Value input,
                        const Contraction &layer);

/// Reports a mark that has no histogram, and returns null.
ParamsAttr chooseActivationParams(CalibrateOp op, const RangeOptions &options);

/// What `--quantopt-fold-qparams` does to the marks that are left in `module`.
LogicalResult foldMarks(ModuleOp module, RangePolicy &policy);

/// Stores embedding tables in int8, with a scale for each row.
void quantizeTables(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_RANGEPOLICY_H
