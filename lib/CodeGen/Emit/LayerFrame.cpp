//===- LayerFrame.cpp - A packed layer as a matrix product in memory ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerFrame.h"
#include "Destinations.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

LayerFrame::LayerFrame(Emitter &e, LayerOpInterface layer,
                       bool needsContiguousResult)
    : e(e), layer(layer), geometry(layer.getGeometry()),
      layout{layer.getWeights().getType(), geometry.batchRank},
      sumType(layer.getAccumulatorType()) {
  RankedTensorType type = layer.getOutput().getType();
  SmallVector<OpFoldResult> mixedSizes = layer.buildOutputSizes(e);
  result = needsContiguousResult
               ? e.allocate(type, mixedSizes)
               : allocateResult(e, layer.getOutput(), mixedSizes);
  Values sizes = getValueOrCreateConstantIndexOp(e, e.getLoc(), mixedSizes);
  groupColumns = e.ceilDiv(sizes.pop_back_val(), geometry.groups);
  numPanels = e.ceilDiv(groupColumns, layout.getWidth());
  batchSizes.assign(ArrayRef(sizes).take_front(geometry.batchRank));
  rowSizes.assign(ArrayRef(sizes).drop_front(geometry.batchRank));
  numRows = e.product(rowSizes);

  output = e.getView(result);
  auto biasAxes = llvm::to_vector(llvm::seq<unsigned>(geometry.batchRank));
  biasAxes.push_back(type.getRank() - 1);
  auto addEpilogueInput = [&](Value tensor, AffineMap map) {
    if (std::optional<View> view = e.getView(e.getBuffer(tensor), map))
      epilogueInputs.push_back(*view);
  };
  addEpilogueInput(
      layer.getBias(),
      e.getMultiDimIdentityMap(type.getRank()).getSubMap(biasAxes));
  for (auto [extra, map] :
       llvm::zip_equal(layer.getExtras(), layer.getExtraIndexingMaps()))
    addEpilogueInput(extra, map);
  planReduction();
}

void LayerFrame::planReduction() {
  Value panelBuffer = e.getBuffer(layer.getWeights());
  panels = e.getView(panelBuffer);
  input = e.getView(e.getBuffer(layer.getInput()));
  Value numSteps = e.getSizes(panelBuffer)[layout.getStepDim()];
  groupChannels = e.mul(numSteps, layout.getDepth());

  for (int64_t dim = 0; dim < geometry.getSpatialRank(); ++dim) {
    // From here on, the input's strides go from one window to the next.
    Value &stride = input.strides[dim + 1];
    depthSizes.push_back(e.index(geometry.taps[dim]));
    inputSteps.push_back(e.mul(stride, geometry.dilations[dim]));
    panelSteps.push_back(panels.strides[layout.getPanelDim() + 1 + dim]);
    stride = e.mul(stride, geometry.strides[dim]);
  }
  // The channels of neighbouring taps often follow each other in memory.
  if (!depthSizes.empty() &&
      isEqualConstantIntOrValue(inputSteps.back(), groupChannels)) {
    numSteps = e.mul(numSteps, depthSizes.pop_back_val());
    inputSteps.pop_back();
    panelSteps.pop_back();
  }
  depthSizes.push_back(numSteps);
  inputSteps.push_back(e.index(layout.getDepth()));
  panelSteps.push_back(e.index(layout.getWidth() * layout.getDepth()));
}

bool LayerFrame::isInputSigned() {
  EncodingAttr params = layer.getInputParamsAttr();
  return params && params.isInteger() && params.getIsSigned();
}

Value LayerFrame::getSliceNumber(const Slice &slice) {
  Value number = e.index(0);
  for (auto [index, size] : llvm::zip_equal(slice.batch, batchSizes))
    number = e.add(e.mul(number, size), index);
  return e.add(e.mul(number, geometry.groups), slice.group);
}

Value LayerFrame::getRowPointer(const Slice &slice, Value row) {
  Values indices = slice.batch;
  llvm::append_range(indices, e.delinearize(row, rowSizes));
  indices.push_back(e.mul(slice.group, groupChannels));
  return e.getAddress(input, indices);
}

Value LayerFrame::getPanelPointer(const Slice &slice, Value panel) {
  Values indices = slice.batch;
  indices.append({slice.group, panel});
  return e.getAddress(panels, indices);
}

Values LayerFrame::getIndices(const Slice &slice, Value row, Value column) {
  Values indices = slice.batch;
  llvm::append_range(indices, e.delinearize(row, rowSizes));
  indices.push_back(e.add(e.mul(slice.group, groupColumns), column));
  return indices;
}

Values LayerFrame::loadEpilogueInputs(ArrayRef<Value> indices, int64_t count) {
  return llvm::map_to_vector(epilogueInputs, [&](const View &view) {
    return e.load(view, indices, {indices.size() - 1, count});
  });
}

void LayerFrame::finish(Value sums, Values epilogueValues,
                        ArrayRef<Value> indices, int64_t count) {
  Lanes columns{indices.size() - 1, count};
  Value &first = epilogueValues.front();
  first = sumType.isF32() ? arith::AddFOp::create(e, sums, first)
                          : e.add(sums, first);
  Values values =
      e.emitBody(layer.getEpilogue().front(), epilogueValues, indices, columns);
  e.store(values[0], output, indices, columns);
}

void LayerFrame::replaceLayer() {
  IRRewriter(layer).replaceOp(layer, e.getTensor(result));
}
