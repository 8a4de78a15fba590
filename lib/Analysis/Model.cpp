//===- Model.cpp - Entry points, names and constants ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

SmallVector<func::FuncOp> quantopt::getEntryPoints(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function.isPublic() && !function.isExternal();
      });
}

SmallVector<func::FuncOp> quantopt::getModelFunctions(ModuleOp module) {
  SmallVector<func::FuncOp> all = getEntryPoints(module);
  auto models = llvm::filter_to_vector(all, [](func::FuncOp function) {
    return llvm::none_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                                  function.getResultTypes()),
                         llvm::IsaPred<BaseMemRefType>);
  });
  return models.empty() ? all : SmallVector<func::FuncOp>(std::move(models));
}

static FailureOr<func::FuncOp> chooseEntryPoint(ModuleOp module,
                                                StringRef name) {
  SmallVector<func::FuncOp> functions = getModelFunctions(module);
  if (functions.empty())
    return emitError(
        module.getLoc(),
        "the module has no public function; one in a nested module needs the "
        "pipeline nested too, as in builtin.module(builtin.module(...))");
  if (name.empty() && functions.size() == 1)
    return functions.front();
  SmallVector<StringRef> names;
  for (func::FuncOp function : functions) {
    if (function.getName() == (name.empty() ? "main" : name))
      return function;
    names.push_back(function.getName());
  }
  if (name.empty())
    return emitError(module.getLoc(), "set the 'function' option to one of: ")
           << names;
  return emitError(module.getLoc(), "no public function is called '")
         << name << "'; the module has: " << names;
}

FailureOr<func::FuncOp> quantopt::findEntryPoint(ModuleOp module,
                                                 StringRef name) {
  FailureOr<func::FuncOp> function = chooseEntryPoint(module, name);
  if (succeeded(function) && (!function->getBody().hasOneBlock() ||
                              !isa<func::ReturnOp>(function->front().back())))
    return emitError(
        function->getLoc(),
        "expected one block that returns; write branches and loops with scf");
  return function;
}

Location quantopt::getFileLocation(ModuleOp module) {
  auto place = module.getLoc()->findInstanceOf<FileLineColLoc>();
  return place ? FileLineColLoc::get(place.getFilename(), 0, 0)
               : module.getLoc();
}

std::string quantopt::getArgumentName(func::FuncOp function, unsigned index) {
  if (auto name = function.getArgAttrOfType<StringAttr>(
          index, QuantOptDialect::kNameAttr))
    return name.str();
  return "arg" + std::to_string(index);
}

StringRef quantopt::getLayerName(Operation *op) {
  if (auto name = op->getAttrOfType<StringAttr>(QuantOptDialect::kNameAttr))
    return name;
  if (auto loc = op->getLoc()->findInstanceOf<NameLoc>())
    return loc.getName();
  return {};
}

MeasurementAttr quantopt::findWorstMeasurement(ModuleOp module) {
  MeasurementAttr worst;
  for (auto function : module.getOps<func::FuncOp>()) {
    PlanAttr plan = PlanAttr::of(function);
    MeasurementAttr own = plan ? plan.getError() : MeasurementAttr();
    if (own && (!worst || own.getSqnr().getValueAsDouble() <
                              worst.getSqnr().getValueAsDouble()))
      worst = own;
  }
  return worst;
}

int64_t quantopt::countConstantBytes(ModuleOp module) {
  int64_t bytes = 0;
  DenseSet<Attribute> counted;
  module.walk([&](arith::ConstantOp op) {
    if (auto elements = dyn_cast<ElementsAttr>(op.getValue());
        elements && !elements.isSplat() && counted.insert(elements).second)
      bytes += elements.getNumElements() *
               static_cast<int64_t>(getElementSize(elements.getElementType()));
  });
  return bytes;
}

bool quantopt::isEvaluable(Operation *op) {
  return isMemoryEffectFree(op) && !op->hasTrait<OpTrait::IsTerminator>();
}

SetVector<Value> quantopt::getDependencies(Operation *op) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  return values;
}

/// Whether a bounded search finds that only ops that `accept` lead to `value`.
static bool derivesFromConstants(Value value,
                                 function_ref<bool(Operation *)> accept) {
  // Keeps a query on an activation from walking the whole model.
  constexpr size_t kMaxValues = 256;
  SetVector<Value> values;
  values.insert(value);
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *op = values[i].getDefiningOp();
    if (!op || !isEvaluable(op) || !accept(op) || i > kMaxValues)
      return false;
    values.insert_range(getDependencies(op));
  }
  return true;
}

bool quantopt::isKnownAtCompileTime(Value value) {
  return derivesFromConstants(value, [](Operation *) { return true; });
}

bool quantopt::isPlainConstant(Value value) {
  return derivesFromConstants(value, [](Operation *op) {
    return !isa_and_present<QuantOptDialect>(op->getDialect());
  });
}
