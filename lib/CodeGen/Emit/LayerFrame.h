//===- LayerFrame.h - A packed layer as a matrix product in memory --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_LAYERFRAME_H
#define QUANTOPT_LIB_CODEGEN_EMIT_LAYERFRAME_H

#include "Emitter.h"

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::quantopt {

/// What the kernels for a layer have in common. A layer is a matrix product
/// whose rows are the result's positions, read in place from the padded input:
/// there is no im2col buffer.
class LayerFrame {
protected:
  using Values = Emitter::Values;

  /// One matrix product of the layer.
  struct Slice {
    Values batch;
    Value group;
  };

  /// Allocates the result, or takes its destination, which may be strided.
  LayerFrame(Emitter &e, LayerOpInterface layer,
             bool needsContiguousResult = false);

  bool isInputSigned();
  /// Counts the slices in the order in which their panels lie.
  Value getSliceNumber(const Slice &slice);

  Value getRowPointer(const Slice &slice, Value row);
  Value getPanelPointer(const Slice &slice, Value panel);
  /// The indices of an element of the result.
  Values getIndices(const Slice &slice, Value row, Value column);

  /// Loads what the epilogue needs for `count` columns.
  Values loadEpilogueInputs(ArrayRef<Value> indices, int64_t count);
  /// Adds the offsets to `sums`, runs the epilogue and stores its result.
  void finish(Value sums, Values epilogueValues, ArrayRef<Value> indices,
              int64_t count);
  /// Replaces the layer with the buffer that the kernel has filled.
  void replaceLayer();

  Emitter &e;
  LayerOpInterface layer;
  LayerGeometry geometry;
  PanelLayout layout;
  Type sumType;

  View input, panels, output;
  /// The offsets that the sums start from, and then the extras.
  SmallVector<View> epilogueInputs;
  Values batchSizes, rowSizes;
  Value numRows, numPanels, groupChannels, groupColumns;
  /// The loops over the depth, and how each moves the input and the panel. The
  /// innermost one takes `layout.getDepth()` channels at a time.
  Values depthSizes, inputSteps, panelSteps;

private:
  void planReduction();

  Value result;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_LAYERFRAME_H
