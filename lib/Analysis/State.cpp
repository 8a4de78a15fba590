//===- State.cpp - Tensors that last between calls ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/State.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

bool quantopt::isStateAccess(Operation *op) {
  return isa_and_present<ml_program::GlobalLoadOp, ml_program::GlobalStoreOp,
                         AppendOp>(op);
}

TypedAttr quantopt::getConstantValue(Operation *user, SymbolRefAttr name) {
  Operation *symbol = SymbolTable::lookupNearestSymbolFrom(user, name);
  if (auto global = dyn_cast_if_present<memref::GlobalOp>(symbol))
    return global.getConstantInitValue();
  auto global = dyn_cast_if_present<ml_program::GlobalOp>(symbol);
  Attribute value =
      global && !global.getIsMutable() ? global.getValueAttr() : Attribute();
  return isa_and_present<ElementsAttr>(value) ? cast<TypedAttr>(value)
                                              : TypedAttr();
}

bool quantopt::isCache(ml_program::GlobalOp global) {
  auto type = dyn_cast<ShapedType>(global.getType());
  return type && !type.hasStaticShape();
}

bool quantopt::readsState(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (isStateAccess(op))
      return true;
    if (auto loop = dyn_cast<scf::ForOp>(op))
      tensor = loop.getTiedLoopInit(cast<OpResult>(tensor))->get();
    else if (auto insert = dyn_cast<tensor::InsertSliceOp>(op))
      tensor = insert.getDest();
    else if (movesData(op) || isa<DecodeOp, tensor::CastOp>(op) ||
             (generic && isElementwise(generic) &&
              generic.getNumDpsInputs() > 0 &&
              llvm::all_of(generic.getInputs().drop_front(), readsState)))
      tensor = op->getOperand(0);
    else
      break;
  }
  return false;
}
