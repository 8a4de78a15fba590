//===- RangePolicy.h - What the options ask of a tensor -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_RANGEPOLICY_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_RANGEPOLICY_H

#include "Plan/Groups.h"
#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Quantize/Options.h"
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
  /// For the weights of a linear layer, this takes the place of the `range`.
  std::optional<GroupFormat> groups = {};
  /// Whether the budget of bits is to choose that.
  bool sharesBudget = false;
};

/// What the method `auto` stands for. Only measuring can improve on `l2`.
struct AutomaticRange {
  RangeMethod method = RangeMethod::L2;
  double room = 1;
  bool extrapolates = false;

  RangeOptions resolve(const Precision &precision) const;
};

/// The options for ranges, checked, and combined with the deployment profile.
class RangePolicy {
public:
  /// The policy is for the marks that `module` has now.
  static FailureOr<RangePolicy> parse(const QuantizeOptions &options,
                                      ModuleOp module);

  /// What applies to a marked tensor where `layer`, which may be null, reads
  /// it.
  llvm::Expected<Precision> choose(CalibrateOp mark, const Contraction *layer);
  /// The axes along which marked weights have scales of their own.
  ArrayRef<int64_t> getScaleAxes(CalibrateOp mark) const;
  const DeploymentProfile &getProfile() const { return profile; }
  /// The bound that the weights of `layer` should keep, if any.
  std::optional<Runs> getWeightBound(const Contraction &layer,
                                     const Precision &input,
                                     const Precision &weights) const;
  /// Whether `layer` may narrow its codes to pair its products.
  bool offersPairs(const Contraction &layer, bool hasGroups) const;
  bool allowsScaling(const Contraction &layer) const {
    return profile.has(layer.isConv() ? Features::image_scaling
                                      : Features::input_scaling) &&
           !options.powerOfTwo;
  }
  /// Whether an activation's range may follow each input. The user must have
  /// left it open.
  bool mayFit(const Precision &precision) const {
    return profile.has(Features::fitted_ranges) && options.repair &&
           !options.integerOnly && precision.kind == Precision::Kind::Static &&
           precision.isAutomatic && !precision.isPinned && !options.symmetric &&
           options.minScale == 0;
  }
  /// Whether `mark` is on an argument that arrives as codes.
  bool isCodedPort(CalibrateOp mark) const {
    return options.integerIO && isa<BlockArgument>(mark.getInput());
  }
  bool quantizesTables() const {
    return options.tables && profile.has(Features::tables);
  }

  /// Reports an override that `choose` has never applied.
  llvm::Error checkOverrides() const;
  bool hasAutomaticRanges() const { return activations.isAutomatic; }

private:
  llvm::Error parseOptions();
  Precision getDefault(CalibrateOp mark, const Contraction *layer) const;

  QuantizeOptions options;
  DeploymentProfile profile;
  Precision activations, weights;
  /// Whether the model may run on a CPU that pairs products.
  bool mayPair = false;
  llvm::BitVector usedOverrides;
  /// The marks that lie beyond an opaque op, and have no histogram.
  DenseSet<Operation *> unreached;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_RANGEPOLICY_H
