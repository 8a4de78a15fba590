//===- PlanAttrs.cpp - What was decided for a function --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::quantopt;

using EmitErrorFn = function_ref<InFlightDiagnostic()>;

LayerPlanAttr LayerPlanAttr::get(const LayerPlan &plan) {
  return get(plan.name.getContext(), plan.name, plan.input, plan.weights,
             plan.shift, plan.factor, plan.rotation, plan.codes, plan.scales,
             plan.zeroPoints, plan.bias, plan.sharesInput, plan.isTied,
             plan.leastFill, plan.isPromoted, plan.rowMeans);
}

LayerPlanAttr LayerPlanAttr::getChecked(EmitErrorFn emitError,
                                        const LayerPlan &plan) {
  return getChecked(emitError, plan.name.getContext(), plan.name, plan.input,
                    plan.weights, plan.shift, plan.factor, plan.rotation,
                    plan.codes, plan.scales, plan.zeroPoints, plan.bias,
                    plan.sharesInput, plan.isTied, plan.leastFill,
                    plan.isPromoted, plan.rowMeans);
}

LayerPlan LayerPlanAttr::getValue() const {
  return {getName(),       getInput(),    getWeights(),     getShift(),
          getFactor(),     getRotation(), getCodes(),       getScales(),
          getZeroPoints(), getBias(),     getSharesInput(), getTied(),
          getLeastFill(),  getPromoted(), getRowMeans()};
}

/// The shapes depend on the layer, so applying the plan checks those.
static bool areGroups(EncodingAttr weights, ElementsAttr codes,
                      ElementsAttr scales, ElementsAttr zeroPoints) {
  auto isBytes = [](ElementsAttr values) {
    return values && values.getShapedType().getRank() == 2 &&
           values.getElementType().isInteger(8);
  };
  return weights && weights.hasScaleTensor() && isBytes(codes) && scales &&
         scales.getElementType() == weights.getScaleType() &&
         (weights.getBlockFormat().hasZeroPoints() ? isBytes(zeroPoints)
                                                   : !zeroPoints);
}

LogicalResult LayerPlanAttr::verify(EmitErrorFn emitError, StringAttr,
                                    EncodingAttr, EncodingAttr weights,
                                    ElementsAttr shift, ElementsAttr factor,
                                    int64_t rotation, ElementsAttr codes,
                                    ElementsAttr scales,
                                    ElementsAttr zeroPoints, ElementsAttr bias,
                                    bool, bool, FloatAttr leastFill, bool,
                                    ElementsAttr rowMeans) {
  // layer_plan_c1
  for (ElementsAttr vector : {shift, factor, bias, rowMeans})
    if (vector && (vector.getShapedType().getRank() != 1 ||
                   !vector.getElementType().isF32()))
      return emitError() << "expected a vector of f32, but got "
                         << vector.getType();
  if (shift && factor && shift.size() != factor.size())
    return emitError()
           << "expected a shift and a factor of one length, but got "
           << shift.size() << " and " << factor.size();
  // layer_plan_c3
  if (rotation != 0 && !RotateOp::isValidBlock(rotation))
    return emitError() << "cannot rotate blocks of " << rotation;
  // layer_plan_c4
  if (leastFill &&
      !(leastFill.getType().isF32() && leastFill.getValueAsDouble() >= 0 &&
        leastFill.getValueAsDouble() <= 1))
    return emitError() << "expected a least_fill that is an f32 from 0 to 1";
  // layer_plan_c2
  if (scales || zeroPoints)
    return areGroups(weights, codes, scales, zeroPoints)
               ? success()
               : emitError() << "expected a matrix of bytes, with the scales "
                                "and the zero points of its encoding";
  if (!codes)
    return success();
  int64_t last = codes.getShapedType().getRank() - 1;
  if (!weights ||
      !(weights.isPerTensor() || weights.getAxes() == ArrayRef(last)))
    return emitError() << "expected the codes to have an encoding, with one "
                          "scale or with scales along their last axis";
  return weights.verifyCodes(emitError, codes.getType());
}

LogicalResult MeasurementAttr::verify(EmitErrorFn emitError, FloatAttr,
                                      FloatAttr, uint64_t, ArrayAttr outputs,
                                      FloatAttr, FloatAttr, FloatAttr,
                                      FloatAttr, FloatAttr, FloatAttr) {
  // measurement_c1
  if (outputs && !llvm::all_of(outputs, llvm::IsaPred<StringAttr>))
    return emitError() << "expected outputs that are strings, but got "
                       << outputs;
  return success();
}

LogicalResult PlanAttr::verify(EmitErrorFn emitError, ArrayAttr layers,
                               DictionaryAttr tensors, bool,
                               EncodingAttr tables, MeasurementAttr) {
  // plan_c1
  llvm::StringSet<> names;
  for (Attribute attr : layers) {
    auto layer = dyn_cast<LayerPlanAttr>(attr);
    if (!layer || !names.insert(layer.getName()).second)
      return emitError() << "expected plans for layers, with distinct names";
  }
  // plan_c2
  if (tables && !tables.isForGroups({1, 2}))
    return emitError() << "expected tables in groups along axis 0";
  for (NamedAttribute tensor :
       tensors ? tensors.getValue() : ArrayRef<NamedAttribute>()) {
    auto encoding = dyn_cast<EncodingAttr>(tensor.getValue());
    if (!encoding || encoding.hasScaleTensor())
      return emitError() << "expected an encoding with listed scales for "
                         << tensor.getName();
  }
  return success();
}

PlanAttr PlanAttr::of(Operation *function) {
  return function->getAttrOfType<PlanAttr>(QuantOptDialect::kPlanAttr);
}

llvm::StringMap<LayerPlanAttr> PlanAttr::getLayersByName() const {
  llvm::StringMap<LayerPlanAttr> byName;
  for (auto layer : getLayers().getAsRange<LayerPlanAttr>())
    byName[layer.getName()] = layer;
  return byName;
}

LayerPlanAttr quantopt::describeLayer(LayerOpInterface layer) {
  EncodingAttr weights = layer.getWeightParamsAttr();
  ElementsAttr codes;
  if (weights && !weights.hasScaleTensor())
    matchPattern(layer.getWeights(), m_Constant(&codes));
  return LayerPlanAttr::get(
      {.name = StringAttr::get(layer.getContext(), layer.getName()),
       .input = layer.getInputParamsAttr(),
       .weights = weights,
       .codes = codes});
}
