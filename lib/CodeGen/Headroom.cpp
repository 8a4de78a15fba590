//===- Headroom.cpp - Which layers sum bytes in 16 bits -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CPU/Strategy.h"
#include "Emit/Emitter.h"

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/CodeGen/Target.h"

using namespace mlir;
using namespace mlir::quantopt;

/// A smaller layer spends its time elsewhere.
static constexpr int64_t kMinWeights = 512;
/// A deeper layer needs 64-bit sums.
static constexpr int64_t kMaxDepth = INT32_MAX / (UINT8_MAX * 128);

/// Refers to `shape`, which is that of the layer's weights.
static LayerGeometry getGeometry(const Contraction &layer,
                                 ArrayRef<int64_t> shape) {
  return {.groups = layer.groups,
          .taps = shape.take_front(layer.strides.size()),
          .strides = layer.strides,
          .dilations = layer.dilations};
}

bool quantopt::needsHeadroom(const Contraction &layer) {
  SmallVector<int64_t> shape = layer.weights.getLayerShape();
  int64_t channels = layer.getGroupChannels();
  // Depthwise and Winograd layers multiply words.
  return channels > 1 && layer.getDepth() <= kMaxDepth &&
         llvm::product_of(shape) >= kMinWeights &&
         !cpu::favoursWinograd(getGeometry(layer, shape), channels,
                               layer.init.getLayerShape());
}

bool quantopt::canPairProducts(const Contraction &layer, int64_t columns) {
  SmallVector<int64_t> shape = layer.weights.getLayerShape();
  // A single row waits for the weights, and not for their products.
  SmallVector<int64_t> result = layer.init.getLayerShape();
  return estimateProduct(ArrayRef(result).drop_back()) > 1 &&
         cpu::favoursPairing(getGeometry(layer, shape),
                             layer.getGroupChannels(), columns);
}
