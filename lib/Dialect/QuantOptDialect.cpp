//===- QuantOptDialect.cpp - Registration of the quantopt dialect ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

#include "QuantOpt/Dialect/QuantOptDialect.cpp.inc"
#include "QuantOpt/Dialect/QuantOptInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "QuantOpt/Dialect/QuantOptOps.cpp.inc"

namespace {

struct QuantOptInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

} // namespace

void QuantOptDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "QuantOpt/Dialect/QuantOptOps.cpp.inc"
      >();
  addInterfaces<QuantOptInlinerInterface>();
}

Operation *QuantOptDialect::materializeConstant(OpBuilder &builder,
                                                Attribute value, Type type,
                                                Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

void QuantOptDialect::stampFormat(Operation *module) {
  module->setAttr(kFormatAttr,
                  FormatAttr::get(module->getContext(), FormatAttr::kCurrent));
}

static LogicalResult verifyPortAttribute(Operation *op, NamedAttribute attr) {
  Attribute value = attr.getValue();
  if (StringSwitch<bool>(attr.getName())
          .Case(QuantOptDialect::kNameAttr, isa<StringAttr>(value))
          .Case(QuantOptDialect::kUnsignedAttr, isa<UnitAttr>(value))
          .Case(QuantOptDialect::kParamsAttr, isa<ParamsAttr>(value))
          .Default(false))
    return success();
  return op->emitOpError(
             "expected a string 'quantopt.name', a unit 'quantopt.unsigned' or "
             "'quantopt.params' on a port, but got ")
         << attr.getName() << " = " << value;
}

LogicalResult QuantOptDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                        unsigned,
                                                        NamedAttribute attr) {
  return verifyPortAttribute(op, attr);
}

LogicalResult
QuantOptDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                             NamedAttribute attr) {
  return verifyPortAttribute(op, attr);
}
