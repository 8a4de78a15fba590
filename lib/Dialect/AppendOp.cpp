//===- AppendOp.cpp - Adding to a cache -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Dialect/Shapes.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace mlir::quantopt;

int64_t AppendOp::getAxis(ShapedType type) {
  return llvm::find(type.getShape(), ShapedType::kDynamic) -
         type.getShape().begin();
}

LogicalResult AppendOp::verify() {
  // append_c1
  RankedTensorType input = getInput().getType();
  if (getType().getNumDynamicDims() != 1 ||
      input.getRank() != getType().getRank() ||
      getType() != withSize(input, getAxis(getType()), ShapedType::kDynamic))
    return emitOpError("expected a result with one dynamic axis that is "
                       "otherwise like ")
           << input << ", but got " << getType();
  return success();
}

LogicalResult AppendOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // append_c2
  auto global = symbols.lookupNearestSymbolFrom<ml_program::GlobalOp>(
      *this, getCacheAttr());
  if (!global || !global.getIsMutable() || global.getType() != getType())
    return emitOpError("expected ")
           << getCacheAttr() << " to be a mutable global of " << getType();
  return success();
}
