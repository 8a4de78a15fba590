//===- DeploymentProfile.h - What a runtime allows, and at what cost ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_DEPLOYMENTPROFILE_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_DEPLOYMENTPROFILE_H

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/Runs.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {

/// The precision of a layer. Both the accuracy and the cost rise in this order.
enum class Level : uint8_t {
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

/// Which neighbouring weights a runtime sums in 16 bits, where their products
/// could saturate.
enum class WordSums : uint8_t { None, Pairs, NativeRuns };

/// The formats that weights in groups may have. An empty list allows any value.
struct GroupRules {
  bool areAllowed = false, areIntegers = true, areSigned = false;
  SmallVector<unsigned> bits = {};
  SmallVector<int64_t> sizes = {};
};

/// The time of a multiply-add, in any unit.
struct Costs {
  /// At each `Level`, for a linear layer, a convolution, and a product of two
  /// activations.
  std::array<double, 4> linear, convolution, activations;
  /// Reading a weight from memory takes as long as this many multiply-adds.
  double productsPerWeight = 0;
};

/// All that the planner knows of where a model will run.
struct DeploymentProfile {
  /// Takes a value of the option `deploy`.
  static llvm::Expected<DeploymentProfile> get(StringRef name);

  bool allowsGroups(bool areIntegers, CodeType type, int64_t size) const;
  /// The bits of an input at `Level::Wide`; 8 if there is no such level.
  unsigned getWideBits(const Contraction &layer) const;
  /// The longest runs of weights whose sum the layer's fastest kernel needs
  /// bounded; nothing if it needs no bound.
  std::optional<Runs> getWeightBound(const Contraction &layer, CodeType input,
                                     CodeType weights) const;
  double predictCost(const Contraction &layer, Level level,
                     Workload work) const;

  /// Whether the input of a linear layer, and that of a convolution, may be
  /// shifted and scaled, channel by channel.
  bool transformsInputs = false, transformsImages = false;
  /// Whether an input may have a scale for each token.
  bool hasRowScales = false;
  /// Whether an input's range may follow each sample, through `quantopt.fit`.
  bool fitsRanges = false;
  /// Whether embedding tables may be quantized.
  bool hasTables = false;
  /// Whether a layer may get a bias that it did not have.
  bool addsBias = false;
  /// Whether a layer with weights in groups rounds its input too.
  bool roundsGroupInputs = false;
  /// Whether a layer that rises to float still reads rounded input, because the
  /// operator before it writes codes.
  bool roundsFloatInputs = false;
  /// Whether the layers of one module that read the same input run as one
  /// product, and so need one level and one format.
  bool fusesSiblings = false;
  /// Whether a convolution may rise from its first level for a budget that the
  /// user has not set.
  bool promotesConvs = true;

  /// The most bits that an input may have, and that the sums of such an input's
  /// products may have.
  unsigned maxInputBits = 8, sumBits = 64;
  WordSums wordSums = WordSums::None;
  GroupRules groups = {};
  Costs costs = {};
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_DEPLOYMENTPROFILE_H
