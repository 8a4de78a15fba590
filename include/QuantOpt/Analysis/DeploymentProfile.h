//===- DeploymentProfile.h - What a runtime allows, and at what cost ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_DEPLOYMENTPROFILE_H
#define QUANTOPT_ANALYSIS_DEPLOYMENTPROFILE_H

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/Runs.h"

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

/// All that the quantizer knows of where a model will run. A back end or an
/// exporter supplies it.
struct DeploymentProfile {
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

  /// Whether weights with such elements can be in groups of `size`.
  bool (*allowsGroups)(bool areIntegers, CodeType type, int64_t size);

  /// The bits of an input at `Level::Wide`; 8 if there is no such level.
  unsigned (*getWideBits)(const Contraction &layer);
  /// The longest runs of weights whose sum the layer's fastest kernel needs
  /// bounded; nothing if it needs no bound.
  std::optional<Runs> (*getWeightBound)(const Contraction &layer,
                                        CodeType input, CodeType weights);
  /// The time that a layer takes, in any unit that is the same for all.
  double (*predictCost)(const Contraction &layer, Level level, Workload work);
};

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_DEPLOYMENTPROFILE_H
