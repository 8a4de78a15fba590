//===- FitOps.cpp - Ranges that follow each sample ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

static AffineMap selectAxes(ShapedType type, ArrayRef<int64_t> axes) {
  return AffineMap::getMultiDimMapWithTargets(
      type.getRank(), llvm::to_vector_of<unsigned>(axes), type.getContext());
}

static RankedTensorType getScaleType(RankedTensorType floats,
                                     ArrayRef<int64_t> axes) {
  return floats.clone(
      applyPermutationMap(selectAxes(floats, axes), floats.getShape()));
}

void FitOp::build(OpBuilder &builder, OperationState &state, Value floats,
                  EncodingAttr params, ArrayRef<int64_t> axes,
                  FloatAttr leastFill) {
  auto type = cast<RankedTensorType>(floats.getType());
  build(builder, state, type.clone(params.getStorageType()),
        getScaleType(type, axes), floats, params,
        builder.getDenseI64ArrayAttr(axes), leastFill);
}

AffineMap FitOp::getScaleMap() {
  return selectAxes(getFloats().getType(), getAxes());
}

EncodingAttr FitOp::getStepParams() {
  Grid grid = getParams().getGrid();
  grid.scale = 1;
  return EncodingAttr::get(getContext(), getParams().getCodeType(), grid);
}

LogicalResult FitOp::verify() {
  // fit_c2
  EncodingAttr params = getParams();
  if (failed(params.verifyCodes([&] { return emitOpError(); },
                                getCodes().getType())))
    return failure();
  if (Grid grid = params.getGrid();
      !params.isPerTensor() || grid.quantize(0) != grid.zeroPoint)
    return emitOpError("expected one scale, and a range that holds zero");
  // fit_c3
  RankedTensorType type = getFloats().getType();
  for (int64_t axis : getAxes())
    if (axis < 0 || axis >= type.getRank() || llvm::count(getAxes(), axis) > 1)
      return emitOpError("expected distinct axes of ")
             << type << ", but got [" << getAxes() << "]";
  if (Type expected = getScaleType(type, getAxes());
      expected != getScales().getType())
    return emitOpError("expected scales of ")
           << expected << ", but got " << getScales().getType();
  return success();
}

LogicalResult FitOp::reifyResultShapes(OpBuilder &builder,
                                       ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, getLoc(), getFloats());
  shapes.push_back(sizes);
  shapes.push_back(llvm::map_to_vector(
      getAxes(), [&](int64_t axis) { return sizes[axis]; }));
  return success();
}

LogicalResult GuessScalesOp::verify() {
  // guess_scales_c1
  if (getType().hasStaticShape() == static_cast<bool>(getSize()))
    return emitOpError("expected a size if and only if the axis is dynamic");
  return success();
}
