//===- ForeignOps.cpp - Ops of other compilers ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/ForeignOps.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

/// torch-mlir writes scans, scatters and sorts as loops over local buffers.
static bool isLocalBufferOp(Operation *op) {
  if (isa<memref::AllocOp>(op))
    return isa<func::FuncOp>(op->getParentOp());
  return isa<bufferization::ToBufferOp, bufferization::ToTensorOp,
             memref::CastOp, memref::CopyOp, memref::DimOp, memref::LoadOp,
             memref::StoreOp>(op);
}

bool quantopt::isLowerable(Operation *op) {
  return isa<UnrealizedConversionCastOp, ml_program::GlobalOp>(op) ||
         isLocalBufferOp(op) || isStateAccess(op) ||
         (op->isRegistered() &&
          llvm::is_contained({"affine", "arith", "cf", "func", "index",
                              "linalg", "math", "quantopt", "scf", "tensor",
                              "ub"},
                             op->getName().getDialectNamespace()));
}

/// Whether the front end turns `op` into ops that can be lowered.
static bool isImportable(Operation *op) {
  if (auto load = dyn_cast<memref::GetGlobalOp>(op))
    return getConstantValue(op, load.getNameAttr()) &&
           llvm::all_of(op->getUsers(),
                        llvm::IsaPred<bufferization::ToTensorOp>);
  if (auto load = dyn_cast<ml_program::GlobalLoadConstOp>(op))
    return getConstantValue(op, load.getGlobal()) != nullptr;
  StringRef dialect = op->getName().getDialectNamespace();
  return isa<bufferization::AllocTensorOp, linalg::AggregatedOpInterface>(op) ||
         dialect == "quant" || (dialect == "tosa" && !isa<tosa::CustomOp>(op));
}

bool quantopt::isOpaque(Operation *op) {
  if (getReference(op))
    return false;
  if (auto call = dyn_cast<func::CallOp>(op)) {
    auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
        op, call.getCalleeAttr());
    return !callee || callee.isExternal();
  }
  return !isLowerable(op) && !isImportable(op);
}

FlatSymbolRefAttr quantopt::getReference(Operation *op) {
  return dyn_cast_if_present<FlatSymbolRefAttr>(
      op->getDiscardableAttr(QuantOptDialect::kReferenceAttr));
}

SmallVector<Value> quantopt::getReferenceOperands(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  SmallVector<Value> operands = op->getOperands();
  llvm::append_range(operands, captured);
  return operands;
}

Operation *quantopt::findOpaque(Operation *op) {
  Operation *opaque = nullptr;
  op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    if (getReference(nested))
      return WalkResult::skip();
    if (isOpaque(nested)) {
      opaque = nested;
      return WalkResult::interrupt();
    }
    // The regions of such an op may end in a terminator of its own dialect.
    return isa<linalg::AggregatedOpInterface>(nested) ? WalkResult::skip()
                                                      : WalkResult::advance();
  });
  return opaque;
}

SetVector<Operation *> quantopt::findUnreachedOps(func::FuncOp function) {
  SetVector<Operation *> unreached;
  DenseSet<Value> unknown;
  for (Operation &op : function.front().without_terminator()) {
    if (unreached.empty() && !findOpaque(&op))
      continue;
    SetVector<Value> dependencies = getDependencies(&op);
    if (!findOpaque(&op) && llvm::none_of(dependencies, [&](Value value) {
          return unknown.contains(value);
        }))
      continue;
    unreached.insert(&op);
    unknown.insert_range(op.getResults());
    // The op may write to any buffer that it takes.
    for (Value value : dependencies)
      if (isa<BaseMemRefType>(value.getType()))
        unknown.insert(value);
  }
  return unreached;
}

StringRef quantopt::getForeignName(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  return call ? call.getCallee().split(kStandInSeparator).first
              : op->getName().getStringRef();
}

SetVector<Operation *> quantopt::findUsedSymbols(ModuleOp module,
                                                 ArrayRef<Operation *> roots) {
  // `SymbolTable::getSymbolUses` gives up at an unregistered op with a region.
  SymbolTable symbols(module);
  SetVector<Operation *> used(roots.begin(), roots.end());
  AttrTypeWalker walker;
  walker.addWalk([&](SymbolRefAttr name) {
    if (Operation *symbol = symbols.lookup(name.getRootReference()))
      used.insert(symbol);
  });
  for (size_t next = 0; next < used.size(); ++next)
    used[next]->walk(
        [&](Operation *op) { walker.walk(op->getAttrDictionary()); });
  return used;
}
