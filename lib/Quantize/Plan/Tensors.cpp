//===- Tensors.cpp - Plans the tensors between layers ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/Tensors.h"

#include "Plan/Weights.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::quantopt;

bool quantopt::isFloatTensor(Value value) {
  auto type = dyn_cast<TensorType>(value.getType());
  return type && isa<FloatType>(type.getElementType());
}

SmallVector<CalibrateOp> quantopt::listStoredWeights(func::FuncOp function) {
  DenseSet<Operation *> ofLayers;
  for (const Layer &layer : Layer::find(function))
    ofLayers.insert(layer.getWeightMark());
  return llvm::filter_to_vector(
      function.getOps<CalibrateOp>(), [&](CalibrateOp mark) {
        return mark.getChannelAxes() && !ofLayers.contains(mark);
      });
}

static LogicalResult planStoredWeights(func::FuncOp function,
                                       RangePolicy &policy,
                                       NamedAttrList &tensors) {
  for (CalibrateOp mark : listStoredWeights(function)) {
    Precision precision;
    if (llvm::errorToBool(policy.choose(mark, nullptr).moveInto(precision)) ||
        precision.kind != Precision::Kind::Static)
      continue;
    precision.range.type = {8, /*isSigned=*/true};
    ArrayRef<int64_t> axes = *mark.getChannelAxes();
    FailureOr<std::vector<float>> weights = readWeights(mark, axes);
    if (failed(weights))
      return failure();
    SmallVector<Grid> grids = chooseWeightGrids(
        *weights, countChannels(mark.getType(), axes), precision.range);
    tensors.set(mark.getNameAttr(),
                EncodingAttr::get(function.getContext(), precision.range.type,
                                  grids, axes));
  }
  return success();
}

/// Names the marks that follow a layer into float.
///
/// A tensor is rounded only for the sake of the integer kernel that writes it.
/// So the results of a float layer stay in float as far as the next integer
/// layer. Its input stays in float too, as ONNX Runtime rounds the weights of
/// any layer that it finds between two casts.
static llvm::StringSet<> findFloatTensors(func::FuncOp function,
                                          ArrayRef<Layer> layers,
                                          ArrayRef<Attribute> plans) {
  llvm::StringSet<> floatLayers, names;
  for (auto plan : llvm::map_range(plans, llvm::CastTo<LayerPlanAttr>))
    if (!plan.getInput() || !plan.getWeights() || plan.getInput().getBits() > 8)
      floatLayers.insert(plan.getName());
  DenseMap<Operation *, bool> isFloatLayer;
  for (const Layer &layer : layers) {
    bool isFloat = floatLayers.contains(layer.getName());
    isFloatLayer[layer.contraction.op] = isFloat;
    if (isFloat)
      for (CalibrateOp mark : {layer.getInputMark(), layer.getWeightMark()})
        names.insert(mark.getName());
  }

  DenseSet<Value> unrounded;
  for (Operation &op : function.front()) {
    bool staysFloat = llvm::any_of(op.getOperands(), [&](Value operand) {
      return isFloatTensor(operand) && unrounded.contains(operand);
    });
    if (auto layer = isFloatLayer.find(&op); layer != isFloatLayer.end())
      staysFloat = layer->second;
    if (auto mark = dyn_cast<CalibrateOp>(op)) {
      staysFloat |= names.contains(mark.getName());
      if (staysFloat)
        names.insert(mark.getName());
    }
    if (staysFloat)
      unrounded.insert_range(op.getResults());
  }
  return names;
}

FailureOr<DictionaryAttr>
quantopt::planTensors(func::FuncOp function, ArrayRef<Attribute> layerPlans,
                      RangePolicy &policy, const QuantizeOptions &options,
                      bool hasTables, AutomaticRange range) {
  SmallVector<Layer, 0> layers = Layer::find(function);
  DenseSet<OpOperand *> layerUses;
  for (const Layer &layer : layers)
    layerUses.insert_range(ArrayRef{layer.input, layer.weights});
  // Under TFLite's rules every operator takes codes, and not only the layers.
  llvm::StringSet<> skipped;
  if (options.isForExport() && !options.strict)
    skipped = findFloatTensors(function, layers, layerPlans);
  skipped.insert("");

  NamedAttrList tensors;
  if (options.isForExport() && hasTables &&
      failed(planStoredWeights(function, policy, tensors)))
    return failure();
  for (CalibrateOp mark : getActivations(function)) {
    Precision precision;
    if (skipped.contains(mark.getName()) || !isObserved(mark) ||
        llvm::errorToBool(policy.choose(mark, nullptr).moveInto(precision)) ||
        precision.kind != Precision::Kind::Static)
      continue;
    bool isOnlyForLayers = llvm::all_of(mark->getUses(), [&](OpOperand &use) {
      return layerUses.contains(&use);
    });
    if (!options.isForExport() && (isOnlyForLayers || !precision.isAutomatic))
      continue;
    EncodingAttr encoding =
        chooseActivationParams(mark, range.resolve(precision));
    if (!encoding)
      return failure();
    tensors.set(mark.getNameAttr(), encoding);
  }
  return tensors.empty() ? DictionaryAttr()
                         : tensors.getDictionary(function.getContext());
}
