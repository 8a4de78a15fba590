//===- Plan.cpp - A plan as arrays, for exporters -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Quantize/Equalization.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Hands the fields of one layer or tensor to the callback.
struct Record {
  template <typename T>
  void give(const Twine &field, const char *type, ArrayRef<T> values,
            ArrayRef<int64_t> shape) const {
    std::string name = field.str();
    QuantOptPlanField own{
        isLayer,      owner.c_str(), name.c_str(),  type,
        shape.size(), shape.data(),  values.data(), values.size() * sizeof(T)};
    callback(&own, userData);
  }
  void give(const Twine &field, ArrayRef<int64_t> values) const {
    give(field, "int64", values, std::ssize(values));
  }
  void give(const Twine &field, const char *type, ElementsAttr values) const {
    if (std::optional<ConstantData> data = ConstantData::get(values))
      give(field, type, data->getBytes(), data->getType().getShape());
  }
  void give(const Twine &field, FloatAttr value) const {
    if (value)
      give(field, "float64", ArrayRef(value.getValueAsDouble()), {});
  }

  void giveEncoding(StringRef operand, EncodingAttr encoding) const;
  void giveGroups(LayerPlanAttr plan, int64_t depth) const;

  bool isLayer;
  std::string owner;
  QuantOptPlanCallback callback;
  void *userData;
};

} // namespace

void Record::giveEncoding(StringRef operand, EncodingAttr encoding) const {
  if (!encoding)
    return;
  give(operand + ".type", {encoding.getBits(), encoding.getIsSigned()});
  give(operand + ".kind", llvm::to_underlying(encoding.getKind()));
  give(operand + ".range", {encoding.getMin(), encoding.getMax()});
  give(operand + ".axes", encoding.getAxes());
  give(operand + ".block", encoding.getBlock());
  if (encoding.hasScaleTensor())
    return;
  std::vector<float> scales;
  for (const Grid &grid : encoding.getGrids())
    scales.push_back(static_cast<float>(grid.scale));
  give(operand + ".scale", "float32", ArrayRef(scales), std::ssize(scales));
  give(operand + ".zero_point", encoding.getZeroPoints());
}

void Record::giveGroups(LayerPlanAttr plan, int64_t depth) const {
  EncodingAttr encoding = plan.getWeights();
  ConstantData packed = *ConstantData::get(plan.getCodes()),
               stored = *ConstantData::get(plan.getScales());
  SmallVector<int64_t> shape = {depth, packed.getType().getDimSize(1)};
  give("codes", encoding.getIsSigned() ? "int8" : "uint8",
       ArrayRef(unpackCodes(encoding, packed, depth)), shape);
  give("group_size", encoding.getBlockShape(shape).front());
  BlockFormat format = encoding.getBlockFormat();
  std::vector<float> scales(stored.size());
  for (auto [index, scale] : llvm::enumerate(scales))
    scale = format.decodeScale(
        stored.getInteger(static_cast<int64_t>(index), /*isSigned=*/false));
  give("weights.scale", "float32", ArrayRef(scales),
       stored.getType().getShape());
  give("weights.zero_point", "uint8", plan.getZeroPoints());
}

static void giveLayer(const Record &record, LayerPlanAttr plan) {
  record.give("shares_input", plan.getSharesInput());
  record.give("tied", plan.getTied());
  record.give("promoted", plan.getPromoted());
  record.give("rotation", plan.getRotation());
  record.give("least_fill", plan.getLeastFill());
  record.giveEncoding("input", plan.getInput());
  record.giveEncoding("weights", plan.getWeights());
  record.give("shift", "float32", plan.getShift());
  record.give("factor", "float32", plan.getFactor());
  record.give("bias", "float32", plan.getBias());
  record.give("row_means", "float32", plan.getRowMeans());
  if (!plan.getCodes())
    return;
  if (plan.isFP8()) {
    record.give("weights.scale", "float32", plan.getScales());
    return record.give("codes", "uint8", plan.getCodes());
  }
  if (plan.isGrouped())
    return record.giveGroups(plan,
                             plan.getCodes().getShapedType().getDimSize(0) * 8 /
                                 plan.getWeights().getBits());
  CodeType type = plan.getWeights().getCodeType();
  std::string name =
      (type.isSigned ? "int" : "uint") + std::to_string(type.storageBits());
  record.give("codes", name.c_str(), plan.getCodes());
}

static void giveFunction(const Record &record, PlanAttr plan) {
  record.give("float_tables", plan.getFloatTables());
  record.giveEncoding("tables", plan.getTables());
  MeasurementAttr error = plan.getError();
  if (!error)
    return;
  record.give("error.samples", static_cast<int64_t>(error.getSamples()));
  record.give("error.sqnr", error.getSqnr());
  record.give("error.min_sqnr", error.getMinSqnr());
  record.give("error.changed_choices", error.getChangedChoices());
  record.give("error.divergence", error.getDivergence());
  record.give("error.typical_sqnr", error.getTypicalSqnr());
  record.give("error.worst_sqnr", error.getWorstSqnr());
  record.give("error.perplexity", error.getPerplexity());
  record.give("error.float_perplexity", error.getFloatPerplexity());
}

QuantOptError *quantoptModuleReadPlan(const QuantOptModule *module,
                                      const char *function,
                                      QuantOptPlanCallback callback,
                                      void *userData) {
  return module->workspace->run([&]() -> LogicalResult {
    FailureOr<func::FuncOp> entry = findEntryPoint(module->get(), function);
    if (failed(entry))
      return failure();
    PlanAttr plan = PlanAttr::of(*entry);
    if (!plan)
      return emitError(entry->getLoc(), "the function has no plan");
    giveFunction({/*isLayer=*/false, "", callback, userData}, plan);
    for (auto layer : plan.getLayers().getAsRange<LayerPlanAttr>())
      giveLayer({/*isLayer=*/true, layer.getName().str(), callback, userData},
                layer);
    for (NamedAttribute tensor : plan.getTensors()
                                     ? plan.getTensors().getValue()
                                     : ArrayRef<NamedAttribute>())
      Record{/*isLayer=*/false, tensor.getName().str(), callback, userData}
          .giveEncoding("values", cast<EncodingAttr>(tensor.getValue()));
    return success();
  });
}

QuantOptError *quantoptModulePlanEqualization(const QuantOptModule *marked,
                                              const char *function,
                                              QuantOptPlanCallback callback,
                                              void *userData) {
  return marked->workspace->run([&]() -> LogicalResult {
    FailureOr<func::FuncOp> entry = findEntryPoint(marked->get(), function);
    if (failed(entry))
      return failure();
    FailureOr<std::vector<ChannelFactors>> changes = planEqualization(*entry);
    if (failed(changes))
      return failure();
    for (const auto &[layer, areForInput, factors] : *changes)
      Record{/*isLayer=*/true, layer, callback, userData}.give(
          areForInput ? "input_factor" : "output_factor", "float32",
          ArrayRef(factors), std::ssize(factors));
    return success();
  });
}
