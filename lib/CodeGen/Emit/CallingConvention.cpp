//===- CallingConvention.cpp - Giving functions their C signature ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "EmitPass.h"

#include "QuantOpt/Analysis/Model.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_APPLYCALLINGCONVENTIONPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Appends the parameters that pass a value of `type`, and rebuilds the value.
static Value receive(Emitter &e, BackEnd &backEnd, Value context, Type type,
                     bool hasData) {
  Block &entry = *context.getParentBlock();
  Value pointer = hasData ? entry.addArgument(e.getPointerType(), e.getLoc())
                          : Value(LLVM::ZeroOp::create(e, e.getPointerType()));
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer)
    return hasData ? e.load(pointer, type, 1) : Value();
  SmallVector<Value> sizes;
  for (size_t i = 0; i < buffer.getNumDynamicDims(); ++i) {
    sizes.push_back(entry.addArgument(e.getIndexType(), e.getLoc()));
    Runtime::require(e, e.less(e.index(-1), sizes.back()), Status::InvalidInput,
                     "a size is negative");
  }
  if (hasData)
    pointer = backEnd.mapBuffer(e, context, pointer, e.getBytes(buffer, sizes),
                                /*isInput=*/true);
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
static void deliver(Emitter &e, BackEnd &backEnd, Value context, Value result,
                    Value pointer) {
  auto type = dyn_cast<MemRefType>(result.getType());
  if (!type)
    return e.store(result, pointer);
  memref::AllocOp alloc = getWholeAllocation(result);
  if (!alloc) {
    alloc = e.allocate(type, memref::getMixedSizes(e, e.getLoc(), result))
                .getDefiningOp<memref::AllocOp>();
    linalg::CopyOp::create(e, result, alloc.getResult());
  }
  Emitter early(alloc);
  Value bytes = early.getBytes(alloc.getType(), alloc.getDynamicSizes());
  Value mapped =
      backEnd.mapBuffer(early, context, pointer, bytes, /*isInput=*/false);
  IRRewriter(alloc).replaceOp(
      alloc,
      early.wrapPointer(mapped, alloc.getType(), alloc.getDynamicSizes()));
  backEnd.unmapResult(e, context, pointer, mapped, bytes);
}

static void applyCallingConvention(func::FuncOp function, BackEnd &backEnd) {
  Block &entry = function.front();
  unsigned numInputs = entry.getNumArguments() - 1;
  Emitter e(&entry.front());
  e.setLoc(function.getLoc());
  Value context = entry.getArguments().back();
  backEnd.runtime.call(e, "quantopt_clear_error", context);
  backEnd.enter(e, context);

  bool hasData = !function->removeAttr(QuantOptDialect::kSizesOnlyAttr);
  for (unsigned i = 0; i < numInputs; ++i)
    if (Value value = receive(e, backEnd, context,
                              entry.getArgument(i).getType(), hasData))
      entry.getArgument(i).replaceAllUsesWith(value);
  entry.eraseArguments(0, numInputs);

  Operation *terminator = entry.getTerminator();
  e.setInsertionPoint(terminator);
  for (OpOperand &result : terminator->getOpOperands())
    deliver(e, backEnd, context, result.get(),
            entry.addArgument(e.getPointerType(), e.getLoc()));
  backEnd.leave(e, context);
  terminator->setOperands(Runtime::getStatus(e, Status::Ok));

  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(e.getFunctionType(entry.getArgumentTypes(), e.getI32Type()));
}

namespace {

struct ApplyCallingConventionPass
    : EmitPass<quantopt::impl::ApplyCallingConventionPassBase<
          ApplyCallingConventionPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &target) override {
    std::unique_ptr<BackEnd> backEnd = createBackEnd(module, target);
    for (func::FuncOp function : getEntryPoints(module))
      applyCallingConvention(function, *backEnd);
    return success();
  }
};

} // namespace
