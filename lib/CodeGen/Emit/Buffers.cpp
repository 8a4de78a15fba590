//===- Buffers.cpp - From tensors to buffers ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Destinations.h"
#include "EmitPass.h"
#include "Runtime.h"

#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Bufferization lets an elementwise op overwrite a dead input, which a kernel
/// that runs twice would then read. Such a kernel gets its own destination.
static void keepInputs(ToStepsOp op) {
  auto kernel = dyn_cast<linalg::GenericOp>(op->getParentOp());
  if (!kernel)
    return;
  OpBuilder builder(kernel);
  TensorBuilder b(builder, kernel.getLoc());
  for (OpOperand &init : kernel.getDpsInitsMutable())
    init.set(b.castTo(
        b.empty(b.getSizes(init.get()), getElementTypeOrSelf(init.get())),
        init.get().getType()));
}

/// The copy stays, and is erased once it has become one of a buffer to itself.
static void writeToDestination(linalg::GenericOp op) {
  CopyToBufferOp copy =
      op.getNumResults() == 1 ? findDestination(op.getResult(0)) : nullptr;
  if (!copy)
    return;
  Emitter e(op);
  op.setDpsInitOperand(0,
                       TensorBuilder(e, op.getLoc())
                           .castTo(e.getTensor(copy.getDest()), op.getType(0)));
}

static void lowerObserver(CalibrateOp op, Runtime &runtime) {
  Emitter e(op);
  TensorBuilder b(e, op.getLoc());
  Value floats = op.getInput();
  if (!getElementTypeOrSelf(floats).isF32())
    floats = b.map(floats, {}, e.getF32Type(), [&](ValueRange args) {
      return b.resize(args[0], e.getF32Type());
    });
  Value buffer = e.getBuffer(floats);
  Value name = runtime.getString(e, op.getName());
  Value data = e.getView(buffer).pointer;
  runtime.call(e, kObserveSymbol, {name, data, e.product(e.getSizes(buffer))});
  IRRewriter(op).replaceOp(op, op.getInput());
}

/// Upstream would build nested arrays, with an LLVM constant for each row.
static void lowerConstant(arith::ConstantOp op, Runtime &runtime) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  Emitter e(op);
  Value address = type ? runtime.getConstant(e, op.getValue()) : Value();
  if (!address)
    return;
  Value buffer = e.wrapPointer(
      address, MemRefType::get(type.getShape(), type.getElementType()), {});
  IRRewriter(op).replaceOpWithNewOp<bufferization::ToTensorOp>(
      op, type, buffer, /*restrict=*/true);
}

/// Whether `next` is `current` with some of its elements replaced.
static bool isUpdateOf(Value next, Value current) {
  auto update = next.getDefiningOp<DestinationStyleOpInterface>();
  return update &&
         update.getTiedOpOperand(cast<OpResult>(next))->get() == current;
}

/// Each iteration reuses the scratch memory, so what it carries on is copied
/// back.
static void carryInPlace(scf::ForOp loop) {
  Operation *yield = loop.getBody()->getTerminator();
  OpBuilder builder(yield);
  SmallVector<std::pair<OpOperand *, Value>> copied;
  for (auto [next, current] :
       llvm::zip_equal(yield->getOpOperands(), loop.getRegionIterArgs())) {
    // An inner loop that alone has the tensor does the copying.
    auto inner = next.get().getDefiningOp<scf::ForOp>();
    bool isHandedOn =
        inner &&
        llvm::count_if(current.getUsers(),
                       std::not_fn(llvm::IsaPred<tensor::DimOp>)) == 1 &&
        inner.getTiedLoopInit(cast<OpResult>(next.get()))->get() == current;
    if (isa<RankedTensorType>(current.getType()) && !isHandedOn)
      copied.emplace_back(&next, current);
  }
  // One of several may be read from where another is about to go.
  for (auto [next, current] : copied)
    if (copied.size() > 1 && !isUpdateOf(next->get(), current))
      next->set(bufferization::AllocTensorOp::create(
          builder, loop.getLoc(), cast<RankedTensorType>(current.getType()),
          ValueRange(), next->get()));
  for (auto [next, current] : copied)
    next->set(bufferization::MaterializeInDestinationOp::create(
                  builder, loop.getLoc(), next->get(), current)
                  .getResult());
}

static LogicalResult bufferize(ModuleOp module) {
  Runtime runtime(module);
  module.walk(keepInputs);
  module.walk(writeToDestination);
  module.walk(carryInPlace);
  module.walk([&](CalibrateOp op) { lowerObserver(op, runtime); });
  module.walk([&](arith::ConstantOp op) { lowerConstant(op, runtime); });
  // These come from loops over a local buffer, which only that tensor stands
  // for.
  module.walk([](bufferization::ToTensorOp op) { op.setRestrict(true); });
  module.walk([](memref::CopyOp op) {
    IRRewriter(op).replaceOpWithNewOp<linalg::CopyOp>(op, op.getSource(),
                                                      op.getTarget());
  });
  // The inputs belong to the caller.
  for (auto function : module.getOps<func::FuncOp>())
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
      if (isa<TensorType>(type))
        function.setArgAttr(
            index, bufferization::BufferizationDialect::kWritableAttrName,
            BoolAttr::get(module.getContext(), false));

  bufferization::OneShotBufferizationOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(
      bufferization::LayoutMapOption::IdentityLayoutMap);
  options.inferFunctionResultLayout = true;
  options.memCpyFn = [](OpBuilder &builder, Location loc, Value from,
                        Value to) {
    linalg::CopyOp::create(builder, loc, from, to);
    return success();
  };
  bufferization::BufferizationState state;
  if (failed(bufferization::runOneShotModuleBufferize(module, options, state)))
    return failure();

  // The sizes of an allocation cannot be seen through once it has a slot.
  module.walk([](memref::DimOp op) {
    IRRewriter rewriter(op);
    if (SmallVector<Value> size;
        succeeded(rewriter.tryFold(op, size)) && !size.empty())
      rewriter.replaceOp(op, size);
  });
  // A slice that was computed in place is copied onto itself.
  mergeDuplicates(module);
  module.walk([](linalg::CopyOp op) {
    if (op.getInputs()[0] == op.getOutputs()[0])
      op.erase();
  });
  return success();
}

namespace {

struct BufferizePass
    : EmitPass<quantopt::impl::BufferizePassBase<BufferizePass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &) override {
    return bufferize(module);
  }
};

} // namespace
