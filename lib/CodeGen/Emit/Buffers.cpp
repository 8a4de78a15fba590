//===- Buffers.cpp - From tensors to buffers ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"
#include "Runtime.h"
#include "Steps.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Fills the padded tensor, and has an elementwise producer write the rest in
/// place, which saves a copy.
static void lowerPad(tensor::PadOp op) {
  Value fill = op.getConstantPaddingValue();
  IRRewriter rewriter(op);
  ReifiedRankedShapedTypeDims padded;
  if (!fill || failed(reifyResultShapes(rewriter, op, padded)))
    return;
  if (fill.getParentRegion() == &op.getRegion())
    rewriter.moveOpBefore(fill.getDefiningOp(), op);
  TensorBuilder b(rewriter, op.getLoc());
  Value whole = b.fill(padded[0], fill);
  if (llvm::is_contained(op.getSourceType().getShape(), 0))
    return rewriter.replaceOp(op, b.castTo(whole, op.getType()));
  Value source = op.getSource();
  auto producer = source.getDefiningOp<linalg::GenericOp>();
  bool inPlace = producer && isElementwise(producer) && producer->hasOneUse();

  SmallVector<OpFoldResult> offsets = op.getMixedLowPad();
  SmallVector<OpFoldResult> sizes =
      b.getSizes(inPlace ? producer.getOutputs()[0] : source);
  SmallVector<OpFoldResult> strides(sizes.size(), rewriter.getIndexAttr(1));
  if (inPlace) {
    producer.setDpsInitOperand(
        0, b.create<tensor::ExtractSliceOp>(op.getSourceType(), whole, offsets,
                                            sizes, strides));
    rewriter.moveOpBefore(producer, op);
  }
  whole =
      b.create<tensor::InsertSliceOp>(source, whole, offsets, sizes, strides);
  rewriter.replaceOp(op, b.castTo(whole, op.getType()));
}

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
  auto insert = next.getDefiningOp<tensor::InsertSliceOp>();
  return insert && insert.getDest() == current;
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

LogicalResult quantopt::bufferize(ModuleOp module, Runtime &runtime) {
  module.walk(keepInputs);
  module.walk([](tensor::PadOp op) { lowerPad(op); });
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
