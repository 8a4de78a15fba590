//===- Interface.cpp - The C interface of a compiled module ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/CodeGen/Interface.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::quantopt;

std::string quantopt::toIdentifier(StringRef name) {
  std::string identifier = name.empty() || !llvm::isAlpha(name[0]) ? "m" : "";
  for (char c : name)
    identifier += llvm::isAlnum(c) ? c : '_';
  return identifier;
}

std::string quantopt::getSymbolPrefix(StringRef modelName) {
  // The runtime's own symbols start with this.
  return modelName == "quantopt" ? "quantopt_model" : toIdentifier(modelName);
}

bool quantopt::isPortElement(Type type) {
  return getElementSize(type) > (isa<FloatType>(type) ? 1 : 0);
}

static FailureOr<Port> getPort(func::FuncOp function, std::string name,
                               Type type, DictionaryAttr attrs) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  Type element = tensor ? tensor.getElementType() : type;
  if (!isPortElement(element) || (tensor && tensor.getEncoding()))
    return emitError(function.getLoc(), "cannot lower '")
           << function.getName() << "': " << name << " has type " << type
           << ", not a ranked tensor of integers of 1, 8, 16, 32 or 64 bits, "
              "or of floats of 16, 32 or 64";
  Port port{std::move(name), tensor ? tensor : RankedTensorType::get({}, type),
            element.isUnsignedInteger()};
  if (!attrs)
    return port;
  port.isUnsigned |= attrs.contains(QuantOptDialect::kUnsignedAttr);
  if (auto params = attrs.getAs<EncodingAttr>(QuantOptDialect::kParamsAttr);
      params && params.isPerTensor()) {
    port.scale = params.getGrid().scale;
    port.zeroPoint = params.getGrid().zeroPoint;
  }
  return port;
}

static LogicalResult addPorts(func::FuncOp function, EntryPoint &entry) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    FailureOr<Port> port = getPort(function, getArgumentName(function, index),
                                   type, function.getArgAttrDict(index));
    if (failed(port))
      return failure();

    entry.inputs.push_back(*port);
  }
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    auto name = function.getResultAttrOfType<StringAttr>(
        index, QuantOptDialect::kNameAttr);
    FailureOr<Port> port =
        getPort(function, name ? name.str() : "result" + std::to_string(index),
                type, function.getResultAttrDict(index));
    if (failed(port))
      return failure();

    entry.results.push_back(*port);
  }
  return success();
}

const EntryPoint &Interface::getEntryPoint(StringRef name) const {
  const auto *entry = llvm::find_if(
      entryPoints, [&](const EntryPoint &other) { return other.name == name; });
  assert(entry != entryPoints.end() && "no such entry point");
  return *entry;
}

FailureOr<Interface> Interface::get(ModuleOp module, StringRef modelName) {
  Interface interface{getSymbolPrefix(modelName), {}};
  llvm::StringSet<> taken = {"create", "destroy", "error", "context",
                             "set_stream"};
  for (auto global : module.getOps<ml_program::GlobalOp>()) {
    interface.hasState = true;
    interface.hasCaches |= isCache(global);
    taken.insert_range(
        ArrayRef<StringRef>{"reset", "truncate", "fork", "copy_state"});
  }
  auto claim = [&](std::string name) {
    auto getBatchName = [&] {
      return interface.hasCaches ? name + kBatchSuffix.str() : name;
    };
    while (taken.contains(name) || taken.contains(getBatchName()))
      name += "_fn";
    taken.insert_range(ArrayRef{name, getBatchName()});
    return interface.prefix + "_" + name;
  };

  for (func::FuncOp function : getEntryPoints(module)) {
    EntryPoint &entry = interface.entryPoints.emplace_back();
    entry.name = function.getName();
    if (failed(addPorts(function, entry)))
      return failure();
    entry.symbol = claim(toIdentifier(entry.name));
    if (interface.hasCaches)
      entry.batchSymbol = entry.symbol + kBatchSuffix.str();
    if (llvm::any_of(entry.results, [](const Port &result) {
          return !result.type.hasStaticShape();
        }))
      entry.sizesSymbol = claim(toIdentifier(entry.name) + "_sizes");
  }
  if (interface.entryPoints.empty())
    return emitError(module.getLoc(), "the module has no public function");
  return interface;
}
