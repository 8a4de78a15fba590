//===- ExportProfiles.cpp - What other runtimes can run -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/ExportProfiles.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The time of a multiply-add at each level. A wide layer runs in float, but
/// counts for less as its weights keep a quarter of their size.
static constexpr double kCosts[] = {1, 1.5, 2.25, 3};
/// A float convolution also changes the layout of its images, and keeps its
/// neighbours from being fused.
static constexpr double kFloatConvFactor = 4;

/// Bytes with static ranges, and nothing else.
static DeploymentProfile getPlainProfile() {
  return {.allowsGroups = [](bool, CodeType, int64_t) { return false; },
          .getWideBits = [](const Contraction &) { return 8u; },
          .getWeightBound = [](const Contraction &, CodeType,
                               CodeType) { return std::optional<Runs>(); },
          .predictCost =
              [](const Contraction &layer, Level level, Workload work) {
                bool isFloatConv = level >= Level::Wide && layer.isConv();
                return work.products * kCosts[static_cast<int>(level)] *
                       (isFloatConv ? kFloatConvFactor : 1);
              }};
}

/// On AVX2, ONNX Runtime sums the products of each two neighbouring weights in
/// 16 bits, except in depthwise layers.
static std::optional<Runs> getONNXBound(const Contraction &layer, CodeType,
                                        CodeType weights) {
  bool isDepthwise = layer.groups == layer.weights.getLayerShape().back() &&
                     layer.groups > 1 && layer.getGroupChannels() == 1;
  if (!weights.isSigned || isDepthwise)
    return std::nullopt;
  // Runtimes differ in what they pair with a tap's odd channel.
  return Runs{.steps = 1, .isUnordered = layer.getGroupChannels() % 2 == 1};
}

llvm::Expected<DeploymentProfile> quantopt::getExportProfile(StringRef name) {
  DeploymentProfile profile = getPlainProfile();
  if (name == "onnx") {
    profile.transformsInputs = profile.addsBias = profile.roundsGroupInputs =
        true;
    profile.getWeightBound = getONNXBound;
    // The exporter leaves such an input in float, which 16 bits stand for.
    profile.getWideBits = [](const Contraction &) { return 16u; };
    // Most of the error is in the images between the layers, which stay codes.
    profile.promotesConvs = false;
    // Those of `MatMulNBits`.
    profile.allowsGroups = [](bool areIntegers, CodeType type, int64_t size) {
      return areIntegers && llvm::is_contained({2u, 4u, 8u}, type.bits) &&
             llvm::is_contained({16, 32, 64, 128, 256}, size);
    };
  } else if (name == "tflite") {
    profile.addsBias = profile.roundsFloatInputs = true;
  } else if (name == "safetensors") {
    profile.hasRowScales = profile.fusesSiblings = true;
    // The kernels that serve such models take no others.
    profile.allowsGroups = [](bool areIntegers, CodeType type, int64_t size) {
      return areIntegers && type.isSigned &&
             llvm::is_contained({4u, 8u}, type.bits) &&
             llvm::is_contained({32, 64, 128}, size);
    };
  } else {
    return llvm::createStringError(
        "unknown deploy '" + name +
        "'; expected native, onnx, tflite or safetensors");
  }
  return profile;
}
