//===- Outliers.cpp - Weights that are added on their own -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CPU/Outliers.h"

#include "QuantOpt/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;

static constexpr int64_t kFieldsPerEntry = 3;

Outliers::Outliers(Emitter &e, LayerOpInterface layer, const Strategy &strategy)
    : e(e) {
  if (!strategy.instruction.saturates())
    return;
  ConstantData panels = *ConstantData::get(layer.getWeights());
  PanelLayout layout{panels.getType(), layer.getGeometry().batchRank};
  int64_t width = layout.getWidth();
  int64_t numPanels = layout.type.getDimSize(layout.getPanelDim());
  int64_t panelSize = ShapedType::getNumElements(
      layout.type.getShape().drop_front(layout.getPanelDim() + 1));

  std::vector<char> dense(panels.getBytes());
  std::vector<int32_t> firsts = {0}, fields;
  std::vector<int8_t> weights(panelSize / width);
  for (int64_t panel = 0; panel * panelSize < panels.size(); ++panel) {
    for (int64_t column = 0; column < width; ++column) {
      auto at = [&](int64_t index) -> char & {
        int64_t step = index / Runs::kStepDepth;
        return dense[panel * panelSize +
                     (step * width + column) * Runs::kStepDepth +
                     index % Runs::kStepDepth];
      };
      for (int64_t index = 0; index < std::ssize(weights); ++index)
        weights[index] = static_cast<int8_t>(at(index));
      for (auto [index, weight] :
           strategy.runs.split(weights, strategy.denseBits)) {
        at(index) = 0;
        for (int64_t field :
             {index, panel % numPanels * width + column, int64_t{weight}})
          fields.push_back(static_cast<int32_t>(field));
      }
    }
    firsts.push_back(static_cast<int32_t>(fields.size()));
  }
  if (fields.empty())
    return;

  layer.getWeightsMutable().set(arith::ConstantOp::create(
      e, makeConstant(layout.type, [&](MutableArrayRef<char> bytes) {
        llvm::copy(dense, bytes.begin());
      })));
  starts = e.getTable(ArrayRef(firsts));
  entries = e.getTable(ArrayRef(fields));
}

Value Outliers::load(Value table, Value position) {
  return e.load(e.advance(table, e.getI32Type(), position), e.getI32Type(), 1);
}

void Outliers::forEach(Value begin, Value end,
                       function_ref<void(const Entry &)> body) {
  if (!starts)
    return;
  auto loadIndex = [&](Value table, Value position) -> Value {
    return arith::IndexCastUIOp::create(e, e.getIndexType(),
                                        load(table, position));
  };
  Value first = loadIndex(starts, begin);
  e.loop(first, loadIndex(starts, end), kFieldsPerEntry, [&](Value position) {
    body({loadIndex(entries, position), loadIndex(entries, e.add(position, 1)),
          load(entries, e.add(position, 2))});
  });
}
