//===- NativeProfile.cpp - What QuantOpt's own kernels ask for ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CPU/Strategy.h"

#include "QuantOpt/Analysis/DeploymentProfile.h"
#include "QuantOpt/CodeGen/Target.h"

using namespace mlir;
using namespace mlir::quantopt;

/// A smaller layer spends its time elsewhere.
static constexpr int64_t kMinWeightsForBound = 512;
/// A deeper one needs 64-bit sums.
static constexpr int64_t kMaxDepthForBound = INT32_MAX / (UINT8_MAX * 128);

/// Reading a weight from memory takes as long as this many multiply-adds.
static constexpr double kProductsPerWeight = 8;
/// The time of a multiply-add at each level, and a charge for leaving int8.
static constexpr double kCosts[] = {1, 1.5, 4, 6};
/// A float convolution also keeps its layout, and turns the images around it
/// into floats.
static constexpr double kFloatConvCost = 24;

/// As many as 32-bit sums are sure to hold, in the 16-bit signed operands that
/// the instructions take.
static unsigned getWideBits(const Contraction &layer) {
  int64_t largestProduct = INT32_MAX / layer.getDepth();
  return std::clamp<int>(llvm::Log2_64(largestProduct + 1) - 8, 8, 15);
}

/// Only the kernel that multiplies bytes has one. Depthwise and Winograd layers
/// multiply words.
static std::optional<Runs> getWeightBound(const Contraction &layer,
                                          CodeType input, CodeType weights) {
  SmallVector<int64_t> shape = layer.weights.getLayerShape();
  LayerGeometry geometry{.groups = layer.groups,
                         .taps =
                             ArrayRef(shape).take_front(layer.strides.size()),
                         .strides = layer.strides,
                         .dilations = layer.dilations};
  int64_t channels = layer.getGroupChannels();
  if (input.bits > 8 || weights.bits > 8 || !weights.isSigned ||
      channels <= 1 || layer.getDepth() > kMaxDepthForBound ||
      llvm::product_of(shape) < kMinWeightsForBound ||
      cpu::favoursWinograd(geometry, channels, layer.init.getLayerShape()))
    return std::nullopt;
  return Runs::getLongest(channels);
}

static double predictCost(const Contraction &layer, Level level,
                          Workload work) {
  // A product of two activations saves no memory, and is slow to pack.
  if (work.weightsRead == 0)
    return work.products * (level == Level::Float ? 3 : 2);
  bool isFloatConv = level == Level::Float && layer.isConv();
  return (work.products + kProductsPerWeight * work.weightsRead) *
         (isFloatConv ? kFloatConvCost : kCosts[static_cast<int>(level)]);
}

DeploymentProfile quantopt::getNativeProfile() {
  return {.transformsInputs = true,
          .transformsImages = true,
          .hasRowScales = true,
          .fitsRanges = true,
          .hasTables = true,
          .addsBias = true,
          .roundsGroupInputs = true,
          .allowsGroups = [](bool, CodeType, int64_t) { return true; },
          .getWideBits = getWideBits,
          .getWeightBound = getWeightBound,
          .predictCost = predictCost};
}
