//===- Pairing.cpp - Two products from one multiplication -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pairing.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;
using cpu::Pairing;

Pairing::Pairing(LayerOpInterface layer) {
  EncodingAttr input = layer.getInputParamsAttr();
  // Padding holds the zero point, which need not be within the range.
  int64_t low = std::min(input.getMin(), input.getZeroPoints()[0]);
  int64_t high = std::max(input.getMax(), input.getZeroPoints()[0]);
  int64_t spare = UINT8_MAX - (high - low);
  highestWeight = layer.isGrouped() ? spare : spare / 2;
  lowestWeight = highestWeight - spare;
  unsignedOffset = -(low + lowestWeight);
}

int64_t Pairing::getOffset(int64_t step) const {
  switch (step % kPeriod) {
  case 0:
    return unsignedOffset + INT8_MIN;
  case 1:
    return unsignedOffset;
  default:
    return 0;
  }
}

Value Pairing::getRowTerms(Emitter &e, Value codes, bool areSigned) const {
  int64_t count = cast<VectorType>(codes.getType()).getNumElements() / kPeriod;
  auto select = [&](int64_t step) {
    auto mask = llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
      return i / kStepChannels * kPeriodChannels + step * kStepChannels +
             i % kStepChannels;
    });
    return e.resize(vector::ShuffleOp::create(e, codes, codes, mask),
                    e.getI32Type(), areSigned);
  };
  Value first = select(0), second = select(1);
  Value c = e.constantLike(first, getOffset(1)),
        d = e.constantLike(first, getOffset(0));
  Value product = e.mul(first, e.add(second, d));
  return e.add(product, e.mul(second, c));
}

void cpu::subtractColumnTerms(LayerOpInterface layer) {
  Pairing pairing(layer);
  ConstantData panels = *ConstantData::get(layer.getWeights()),
               bias = *ConstantData::get(layer.getBias());
  PanelLayout layout{layer.getWeights().getType(), /*batchRank=*/0};
  int64_t width = layout.getWidth(), stepSize = width * Pairing::kStepChannels;
  int64_t panelSize =
      panels.size() / layout.type.getDimSize(layout.getPanelDim());
  auto fill = [&](MutableArrayRef<char> bytes) {
    for (int64_t column = 0; column < bias.size(); ++column) {
      int64_t term = 0;
      const auto *weights =
          reinterpret_cast<const int8_t *>(panels.getBytes().data()) +
          column / width * panelSize + column % width * Pairing::kStepChannels;
      for (int64_t first = 0; first < panelSize;
           first += Pairing::kPeriod * stepSize)
        for (int64_t i = first; i < first + Pairing::kStepChannels; ++i)
          term += (weights[i] + pairing.getOffset(0)) *
                  (weights[i + stepSize] + pairing.getOffset(1));
      // The sums wrap around, so the bias may too.
      setInteger(bytes, layer.getAccumulatorType(), column,
                 bias.getInteger(column) - term);
    }
  };
  Emitter e(layer);
  layer.getBiasMutable().assign(arith::ConstantOp::create(
      e, cast<TypedAttr>(makeConstant(bias.getType(), fill))));
}
