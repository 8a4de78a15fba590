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
