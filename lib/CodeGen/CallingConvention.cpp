//===- CallingConvention.cpp - Giving functions their C signature ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"
#include "Runtime.h"
#include "Steps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Appends the parameters that pass a value of `type`, and rebuilds the value.
static Value receive(Emitter &e, Block &entry, Type type, bool hasData) {
  Value pointer = hasData ? entry.addArgument(e.getPointerType(), e.getLoc())
                          : Value(LLVM::ZeroOp::create(e, e.getPointerType()));
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer)
    return hasData ? e.load(pointer, type, 1) : Value();
  SmallVector<Value> sizes;
  for (size_t i = 0; i < buffer.getNumDynamicDims(); ++i) {
    sizes.push_back(entry.addArgument(e.getIndexType(), e.getLoc()));
    Value isValid = arith::CmpIOp::create(e, arith::CmpIPredicate::sge,
                                          sizes.back(), e.index(0));
    Runtime::require(e, isValid, Status::InvalidInput, "a size is negative");
  }
  return e.wrapPointer(pointer, buffer, sizes);
}

/// The allocation that has exactly the bytes of `buffer`, if there is one.
static memref::AllocOp getWholeAllocation(Value buffer) {
  while (isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                         memref::ExpandShapeOp>(buffer.getDefiningOp()))
    buffer = buffer.getDefiningOp()->getOperand(0);
  return buffer.getDefiningOp<memref::AllocOp>();
}

/// Has `result` end up at `pointer`, computing it there if possible.
static void deliver(Emitter &e, Value result, Value pointer) {
  auto type = dyn_cast<MemRefType>(result.getType());
  if (!type)
    return e.store(result, pointer);
  if (memref::AllocOp alloc = getWholeAllocation(result)) {
    Value buffer = Emitter(alloc).wrapPointer(pointer, alloc.getType(),
                                              alloc.getDynamicSizes());
    return IRRewriter(alloc).replaceOp(alloc, buffer);
  }
  SmallVector<Value> sizes =
      decomposeMixedValues(memref::getMixedSizes(e, e.getLoc(), result)).second;
  linalg::CopyOp::create(
      e, result,
      e.wrapPointer(pointer,
                    MemRefType::get(type.getShape(), type.getElementType()),
                    sizes));
}

void quantopt::applyCallingConvention(func::FuncOp function,
                                      const Target &target, Runtime &runtime) {
  Block &entry = function.front();
  unsigned numInputs = entry.getNumArguments();
  Emitter e(&entry.front());
  e.setLoc(function.getLoc());
  Value context = entry.addArgument(e.getPointerType(), e.getLoc());
  runtime.call(e, "quantopt_clear_error", context);
  if (!target.featureTest.empty())
    Runtime::require(e, runtime.call(e, target.featureTest, context),
                     Status::UnsupportedCPU,
                     "this CPU lacks the instructions of target '" +
                         target.name + "'; use target 'generic'");

  bool hasData = !function->removeAttr(kSizesOnlyAttr);
  for (unsigned i = 0; i < numInputs; ++i)
    if (Value value =
            receive(e, entry, entry.getArgument(i).getType(), hasData))
      entry.getArgument(i).replaceAllUsesWith(value);
  entry.eraseArguments(0, numInputs);

  Operation *terminator = entry.getTerminator();
  e.setInsertionPoint(terminator);
  for (OpOperand &result : terminator->getOpOperands())
    deliver(e, result.get(), entry.addArgument(e.getPointerType(), e.getLoc()));
  terminator->setOperands(Runtime::getStatus(e, Status::Ok));

  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(e.getFunctionType(entry.getArgumentTypes(), e.getI32Type()));
}
