//===- ForeignParts.cpp - Hiding what is not QuantOpt's -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/ForeignParts.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

ForeignParts::ForeignParts(ModuleOp module) : module(module) {
  auto roots = llvm::to_vector_of<Operation *>(getModelFunctions(module));
  auto all = llvm::to_vector(llvm::make_pointer_range(*module.getBody()));
  SetVector<Operation *> used = findUsedSymbols(module, roots);
  for (Operation *op : all) {
    auto global = dyn_cast<ml_program::GlobalOp>(op);
    if (llvm::is_contained(roots, op) ||
        (used.contains(op) && global && global.getIsMutable())) {
      order.push_back(SymbolTable::getSymbolName(op));
      continue;
    }
    order.push_back(op);
    // Any other kind of symbol is used by foreign ops alone.
    if (used.contains(op) &&
        (global || isa<func::FuncOp, memref::GlobalOp>(op))) {
      SymbolTable::setSymbolVisibility(OpBuilder(op).clone(*op),
                                       SymbolTable::Visibility::Private);
      copied.push_back(op);
    }
    op->moveBefore(&hidden, hidden.end());
  }
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (!function.isExternal())
      replaceForeignOps(function);
}

void ForeignParts::replaceForeignOps(func::FuncOp function) {
  SmallVector<Operation *> foreign;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op == &op->getBlock()->back() || !(getReference(op) || isOpaque(op)))
      return isa<linalg::AggregatedOpInterface>(op) ? WalkResult::skip()
                                                    : WalkResult::advance();
    foreign.push_back(op);
    return WalkResult::skip();
  });
  for (Operation *op : foreign)
    replaceWithCall(op);
}

void ForeignParts::replaceWithCall(Operation *op) {
  SmallVector<Value> inputs = getReferenceOperands(op);
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  auto declaration = func::FuncOp::create(
      builder, op->getLoc(),
      (getForeignName(op) + Twine(kStandInSeparator) + Twine(foreignOps.size()))
          .str(),
      builder.getFunctionType(ValueRange(inputs).getTypes(),
                              op->getResultTypes()));
  declaration.setPrivate();

  auto block = std::make_unique<Block>();
  IRMapping arguments;
  for (Value input : inputs)
    arguments.map(input, block->addArgument(input.getType(), input.getLoc()));
  block->push_back(op->clone(arguments));
  foreignOps[declaration.getNameAttr()] = std::move(block);

  FlatSymbolRefAttr reference = getReference(op);
  auto call =
      IRRewriter(op).replaceOpWithNewOp<func::CallOp>(op, declaration, inputs);
  if (reference)
    call->setAttr(QuantOptDialect::kReferenceAttr, reference);
}

/// Importing has replaced quantized types with their storage types, which a
/// foreign op must not see.
static Value castTo(OpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  auto hasCodes = [](Type own) {
    auto element = dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(own));
    return element && element.getStorageType();
  };
  if (hasCodes(type) || hasCodes(value.getType()))
    return quant::StorageCastOp::create(builder, value.getLoc(), type, value);
  return UnrealizedConversionCastOp::create(builder, value.getLoc(), type,
                                            value)
      .getResult(0);
}

void ForeignParts::restoreCall(func::CallOp call, Block &original) {
  IRRewriter rewriter(call);
  IRMapping operands;
  for (auto [argument, operand] :
       llvm::zip_equal(original.getArguments(), call.getOperands()))
    if (!argument.use_empty())
      operands.map(argument, castTo(rewriter, operand, argument.getType()));
  // Inlining may have made several calls of one op.
  Operation *op = rewriter.clone(original.front(), operands);
  for (auto [result, own] :
       llvm::zip_equal(call.getResults(), op->getResults()))
    if (!result.use_empty())
      result.replaceAllUsesWith(castTo(rewriter, own, result.getType()));
  call.erase();
}

ForeignParts::~ForeignParts() {
  module.walk([&](func::CallOp call) {
    if (auto original = foreignOps.find(call.getCalleeAttr().getAttr());
        original != foreignOps.end())
      restoreCall(call, *original->second);
  });
  SymbolTable symbols(module);
  auto erase = [&](StringAttr name) {
    if (Operation *symbol = symbols.lookup(name))
      symbols.erase(symbol);
  };
  llvm::for_each(llvm::make_first_range(foreignOps), erase);
  llvm::for_each(llvm::map_range(copied, SymbolTable::getSymbolName), erase);
  Block *body = module.getBody();
  for (auto entry : order)
    if (Operation *op = isa<StringAttr>(entry)
                            ? symbols.lookup(cast<StringAttr>(entry))
                            : cast<Operation *>(entry))
      op->moveBefore(body, body->end());

  // Private helpers that have been inlined, and globals that have become
  // weights, are no longer needed.
  llvm::erase_if(copied, [](Operation *op) {
    return SymbolTable::getSymbolVisibility(op) !=
           SymbolTable::Visibility::Private;
  });
  SetVector<Operation *> others(llvm::from_range,
                                llvm::make_pointer_range(*body));
  others.set_subtract(copied);
  SetVector<Operation *> used = findUsedSymbols(module, others.getArrayRef());
  for (Operation *op : copied)
    if (!used.contains(op))
      op->erase();
}
