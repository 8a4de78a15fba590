//===- DeploymentProfile.h - What a runtime allows, and at what cost ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PROFILE_DEPLOYMENTPROFILE_H
#define QUANTOPT_LIB_QUANTIZE_PROFILE_DEPLOYMENTPROFILE_H

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Runs.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// The precision of a layer. Both the accuracy and the cost rise in this order.
enum class Level : int8_t {
  /// Operands of 7 bits, whose products some CPUs can pair.
  Paired = -1,
  /// Bytes, with weights that keep the profile's bound.
  Headroom,
  /// Bytes, with weights that use all their codes.
  FullRange,
  /// An input of more than 8 bits.
  Wide,
  Float
};

/// What a layer does over some samples.
struct Workload {
  double products = 0, weightsRead = 0;
};

/// `linear`, `conv`, `depthwise` or `matmul`.
Operators getOperatorKind(const Contraction &layer);

/// A profile, and what follows from it for a layer.
struct DeploymentProfile : ProfileAttr {
  static SmallVector<StringRef> listBuiltIn();
  /// `deploy` names a built-in profile or a file. Reports a mistake in the
  /// file.
  static FailureOr<DeploymentProfile> read(StringRef deploy,
                                           MLIRContext *context);
  /// The profile that `deploy` names, unless that is `native` or a file, and
  /// `module` has its own.
  static FailureOr<DeploymentProfile> get(StringRef deploy, ModuleOp module);

  DeploymentProfile without(Features features, bool dropsWordSums) const;
  bool allowsGroups(bool areIntegers, CodeType type, int64_t size) const;
  /// The type of the input at `Level::Wide`, if the layer has that level.
  std::optional<CodeType> getWideType(const Contraction &layer) const;
  /// How far the steps of a column's weights may add up on either side of zero,
  /// so that no input overflows the accumulator.
  int64_t getMaxWeightSum(CodeType input) const;
  /// The same check for a product of two activations, of any values.
  bool canSum(int64_t depth, CodeType input, CodeType weights) const;
  /// The longest runs of weights whose sum the layer's fastest kernel needs
  /// bounded; nothing if it needs no bound.
  std::optional<Runs> getWeightBound(const Contraction &layer, CodeType input,
                                     CodeType weights) const;
  double predictCost(const Contraction &layer, Level level,
                     Workload work) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PROFILE_DEPLOYMENTPROFILE_H
