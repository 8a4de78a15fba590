//===- DeploymentProfile.cpp - What a runtime allows, and at what cost ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeploymentProfile.h"

#include "QuantOpt/CodeGen/Target.h"

using namespace mlir;
using namespace mlir::quantopt;

llvm::Expected<DeploymentProfile> DeploymentProfile::get(StringRef name) {
  // A saved module runs on every target, so these are the rules and the costs
  // of the most demanding, which is AVX2. A float convolution also turns the
  // images around it into floats, and a product of activations is slow to pack.
  if (name == "native")
    return DeploymentProfile{
        .transformsInputs = true,
        .transformsImages = true,
        .hasRowScales = true,
        .fitsRanges = true,
        .hasTables = true,
        .addsBias = true,
        .roundsGroupInputs = true,
        .maxInputBits = 15,
        .sumBits = 32,
        .wordSums = WordSums::NativeRuns,
        .groups = {.areAllowed = true, .areIntegers = false},
        .costs = {.linear = {1, 1.5, 4, 6},
                  .convolution = {1, 1.5, 4, 24},
                  .activations = {2, 2, 2, 3},
                  .productsPerWeight = 8}};

  // A wide layer runs in float, but its weights keep a quarter of their size. A
  // float convolution also keeps its neighbours from being fused.
  constexpr Costs kExported = {.linear = {1, 1.5, 2.25, 3},
                               .convolution = {1, 1.5, 9, 12},
                               .activations = {1, 1.5, 2.25, 3}};
  // An input of 16 bits stands for one in float. Most of a CNN's error is in
  // the images between its layers, which stay codes. The groups are
  // `MatMulNBits`'s.
  if (name == "onnx")
    return DeploymentProfile{.transformsInputs = true,
                             .addsBias = true,
                             .roundsGroupInputs = true,
                             .promotesConvs = false,
                             .maxInputBits = 16,
                             .wordSums = WordSums::Pairs,
                             .groups = {.areAllowed = true,
                                        .bits = {2, 4, 8},
                                        .sizes = {16, 32, 64, 128, 256}},
                             .costs = kExported};
  if (name == "tflite")
    return DeploymentProfile{
        .addsBias = true, .roundsFloatInputs = true, .costs = kExported};
  if (name == "safetensors")
    return DeploymentProfile{.hasRowScales = true,
                             .fusesSiblings = true,
                             .groups = {.areAllowed = true,
                                        .areSigned = true,
                                        .bits = {4, 8},
                                        .sizes = {32, 64, 128}},
                             .costs = kExported};
  return llvm::createStringError(
      "unknown deploy '" + name +
      "'; expected native, onnx, tflite or safetensors");
}

bool DeploymentProfile::allowsGroups(bool areIntegers, CodeType type,
                                     int64_t size) const {
  auto allows = [](const auto &values, auto value) {
    return values.empty() || llvm::is_contained(values, value);
  };
  return groups.areAllowed && (areIntegers || !groups.areIntegers) &&
         (type.isSigned || !groups.areSigned) &&
         allows(groups.bits, type.bits) && allows(groups.sizes, size);
}

unsigned DeploymentProfile::getWideBits(const Contraction &layer) const {
  // The weights take 8 of a product's bits.
  int64_t largestProduct = llvm::maxIntN(sumBits) / layer.getDepth();
  return std::clamp(llvm::Log2_64(static_cast<uint64_t>(largestProduct) + 1),
                    16u, maxInputBits + 8) -
         8;
}

std::optional<Runs> DeploymentProfile::getWeightBound(const Contraction &layer,
                                                      CodeType input,
                                                      CodeType weights) const {
  if (wordSums == WordSums::None || !weights.isSigned)
    return std::nullopt;
  int64_t channels = layer.getGroupChannels();
  if (wordSums == WordSums::NativeRuns)
    return input.bits <= 8 && weights.bits <= 8 && needsHeadroom(layer)
               ? std::optional(Runs::getLongest(channels))
               : std::nullopt;
  // On AVX2, ONNX Runtime sums pairs in all but depthwise layers.
  if (layer.groups > 1 && channels == 1 &&
      layer.groups == layer.weights.getLayerShape().back())
    return std::nullopt;
  // Runtimes differ in what they pair with a tap's odd channel.
  return Runs{.steps = 1, .isUnordered = channels % 2 == 1};
}

double DeploymentProfile::predictCost(const Contraction &layer, Level level,
                                      Workload work) const {
  ArrayRef<double> byLevel = work.weightsRead == 0 ? costs.activations
                             : layer.isConv()      ? costs.convolution
                                                   : costs.linear;
  return (work.products + costs.productsPerWeight * work.weightsRead) *
         byLevel[static_cast<int>(level)];
}
