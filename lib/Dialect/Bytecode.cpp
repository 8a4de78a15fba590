//===- Bytecode.cpp - The plan in bytecode --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Bytecode stores a dialect's attributes as text by default. A resource that is
// named in such a text loses its data, and a plan holds the rounded weights.

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// These numbers are part of the saved format.
enum class Code : uint8_t {
  /// Ends before `least_fill`.
  ShortLayerPlan = 0,
  Plan = 1,
  LayerPlan = 2,
  /// Goes on with `row_means`.
  LongLayerPlan = 3
};

struct QuantOptBytecodeInterface : BytecodeDialectInterface {
  explicit QuantOptBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  Attribute readAttribute(DialectBytecodeReader &reader) const override;
  LogicalResult writeAttribute(Attribute attr,
                               DialectBytecodeWriter &writer) const override;
};

} // namespace

/// Reads attributes that may be null.
template <typename... Attrs>
static bool readOptional(DialectBytecodeReader &reader, Attrs &...attrs) {
  return (succeeded(reader.readOptionalAttribute(attrs)) && ...);
}

Attribute
QuantOptBytecodeInterface::readAttribute(DialectBytecodeReader &reader) const {
  auto emitError = [&] { return reader.emitError(); };
  uint64_t code = 0;
  bool flag = false;
  if (failed(reader.readVarInt(code)) || failed(reader.readBool(flag)))
    return {};

  bool isShort = code == llvm::to_underlying(Code::ShortLayerPlan);
  bool isLong = code == llvm::to_underlying(Code::LongLayerPlan);
  if (isShort || isLong || code == llvm::to_underlying(Code::LayerPlan)) {
    LayerPlan plan = {};
    plan.sharesInput = flag;
    if (failed(reader.readAttribute(plan.name)) ||
        !readOptional(reader, plan.input, plan.weights, plan.shift, plan.factor,
                      plan.codes, plan.scales, plan.zeroPoints, plan.bias) ||
        failed(reader.readSignedVarInt(plan.rotation)) ||
        failed(reader.readBool(plan.isTied)))
      return {};
    if (!isShort && (!readOptional(reader, plan.leastFill) ||
                     failed(reader.readBool(plan.isPromoted))))
      return {};
    if (isLong && failed(reader.readAttribute(plan.rowMeans)))
      return {};
    return LayerPlanAttr::getChecked(emitError, plan);
  }
  if (code == llvm::to_underlying(Code::Plan)) {
    ArrayAttr layers;
    DictionaryAttr tensors;
    EncodingAttr tables;
    MeasurementAttr error;
    if (failed(reader.readAttribute(layers)) ||
        !readOptional(reader, tensors, tables, error))
      return {};
    return PlanAttr::getChecked(emitError, getContext(), layers, tensors, flag,
                                tables, error);
  }
  emitError() << "unknown code " << code << " for an attribute of QuantOpt";
  return {};
}

LogicalResult
QuantOptBytecodeInterface::writeAttribute(Attribute attr,
                                          DialectBytecodeWriter &writer) const {
  auto write = [&](Code code, bool flag, Attribute required,
                   ArrayRef<Attribute> optional) {
    writer.writeVarInt(llvm::to_underlying(code));
    writer.writeOwnedBool(flag);
    writer.writeAttribute(required);
    for (Attribute part : optional)
      writer.writeOptionalAttribute(part);
  };
  if (auto layer = dyn_cast<LayerPlanAttr>(attr)) {
    LayerPlan plan = layer.getValue();
    write(plan.rowMeans ? Code::LongLayerPlan : Code::LayerPlan,
          plan.sharesInput, plan.name,
          {plan.input, plan.weights, plan.shift, plan.factor, plan.codes,
           plan.scales, plan.zeroPoints, plan.bias});
    writer.writeSignedVarInt(plan.rotation);
    writer.writeOwnedBool(plan.isTied);
    writer.writeOptionalAttribute(plan.leastFill);
    writer.writeOwnedBool(plan.isPromoted);
    if (plan.rowMeans)
      writer.writeAttribute(plan.rowMeans);
    return success();
  }
  if (auto plan = dyn_cast<PlanAttr>(attr)) {
    write(Code::Plan, plan.getFloatTables(), plan.getLayers(),
          {plan.getTensors(), plan.getTables(), plan.getError()});
    return success();
  }
  return failure();
}

void QuantOptDialect::registerBytecodeInterface() {
  addInterfaces<QuantOptBytecodeInterface>();
}
