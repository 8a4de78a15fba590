//===- Batches.cpp - Layers that take the rows of several calls -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Batches.h"

#include "../../Runtime/StateKind.h"
#include "Emit/Destinations.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The one dynamic axis of `tensor`, if only axes of size 1 precede it. Joining
/// such tensors along that axis is joining their bytes.
static std::optional<unsigned> findRowAxis(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  auto axis = static_cast<unsigned>(
      llvm::find_if(type.getShape(), [](int64_t size) { return size != 1; }) -
      type.getShape().begin());
  if (type.getNumDynamicDims() != 1 || !type.isDynamicDim(axis))
    return std::nullopt;
  return axis;
}

/// Adds the operands of `op` that have rows to `inputs`. Fails if anything else
/// that the layer reads may differ between calls.
static LogicalResult findRowInputs(Operation *op, SetVector<Value> &inputs) {
  auto layer = dyn_cast<MatmulOp>(op);
  if (!layer || !isa<func::FuncOp>(op->getParentOp()) ||
      layer.getGeometry().batchRank > 0 || containsOp<ToStepsOp>(op))
    return failure();
  std::optional<unsigned> axis = findRowAxis(layer.getInput());
  if (!axis || axis != findRowAxis(layer.getOutput()) ||
      *axis + 1 == layer.getOutput().getType().getRank())
    return failure();
  SetVector<Value> own;
  own.insert(layer.getInput());
  for (Value scales : layer.getScales().take_front()) {
    if (!findRowAxis(scales))
      return failure();
    own.insert(scales);
  }
  for (auto [extra, map] : llvm::zip_equal(
           layer.getExtras(), LayerOpInterface(layer).getExtraIndexingMaps())) {
    if (!map.isFunctionOfDim(*axis))
      continue;
    std::optional<unsigned> rows = findRowAxis(extra);
    if (!rows || !map.getResult(*rows).isFunctionOfDim(*axis))
      return failure();
    own.insert(extra);
  }
  for (Value value : getDependencies(op))
    if (!own.contains(value) && !isKnownAtCompileTime(value))
      return failure();
  inputs.insert_range(own);
  return success();
}

static MemRefType getBufferType(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return MemRefType::get(type.getShape(), type.getElementType());
}

static int64_t countRowBytes(MemRefType type) {
  auto bytes = static_cast<int64_t>(getElementSize(type.getElementType()));
  for (int64_t size : type.getShape())
    bytes *= ShapedType::isStatic(size) ? size : 1;
  return bytes;
}

void cpu::RowPooling::pool(ArrayRef<Operation *> layers, Value context) {
  SetVector<Value> inputs;
  if (llvm::any_of(
          layers,
          [&](Operation *op) { return failed(findRowInputs(op, inputs)); }) ||
      inputs.size() + layers.size() > kMaxPooledTensors)
    return;

  Emitter e(layers.front());
  Value numRows = e.createOrFold<tensor::DimOp>(inputs.front(),
                                                *findRowAxis(inputs.front()));
  SmallVector<Value> buffers, pointers;
  for (Value input : inputs)
    buffers.push_back(e.getBuffer(input));
  for (Operation *layer : layers)
    buffers.push_back(memref::AllocOp::create(
        e, getBufferType(layer->getResult(0)), numRows));
  for (Value buffer : buffers) {
    Value number = e.index(std::ssize(pointers));
    pointers.push_back(e.getView(buffer).pointer);
    runtime.call(e, "quantopt_offer_rows",
                 {context, number, pointers.back(),
                  e.index(countRowBytes(cast<MemRefType>(buffer.getType())))});
  }
  Value total = arith::IndexCastOp::create(
      e, e.getIndexType(),
      runtime.call(e, "quantopt_meet",
                   {context, e.index(numPooled++), numRows,
                    e.index(std::ssize(inputs)),
                    e.index(std::ssize(buffers))}));
  SmallVector<Value> pooled;
  for (auto [buffer, own] : llvm::zip_equal(buffers, pointers)) {
    Value pointer = runtime.call(e, "quantopt_get_rows",
                                 {context, e.index(std::ssize(pooled)), own});
    pooled.push_back(
        e.wrapPointer(pointer, cast<MemRefType>(buffer.getType()), total));
  }
  for (auto [input, buffer] : llvm::zip_first(inputs, pooled)) {
    Value rows = e.getTensor(buffer);
    for (Operation *layer : layers)
      layer->replaceUsesOfWith(input, rows);
  }

  e.setInsertionPointAfter(layers.back());
  runtime.call(e, "quantopt_part", context);
  for (auto [layer, own, target] :
       llvm::zip_equal(layers, ArrayRef(buffers).take_back(layers.size()),
                       ArrayRef(pooled).take_back(layers.size()))) {
    Value result = layer->getResult(0);
    result.replaceAllUsesWith(e.getTensor(own));
    copyToBuffer(e, result, target)->moveAfter(layers.back());
  }
}

void cpu::addBatchFunction(func::FuncOp entry, Runtime &runtime) {
  Emitter e(entry);
  Type pointer = e.getPointerType(), word = e.getI64Type();
  func::FuncOp caller =
      runtime.addFunction(e.getLoc(), "quantopt.call_with_words",
                          e.getFunctionType(pointer, e.getI32Type()));
  e.setInsertionPointToStart(&caller.front());
  SmallVector<Value> arguments;
  for (Type type : entry.getArgumentTypes()) {
    Value address =
        e.advance(caller.getArgument(0), word, e.index(std::ssize(arguments)));
    Value value =
        LLVM::LoadOp::create(e, type.isIndex() ? word : type, address);
    arguments.push_back(
        type.isIndex() ? arith::IndexCastOp::create(e, type, value) : value);
  }
  func::ReturnOp::create(
      e, func::CallOp::create(e, entry, arguments).getResults());

  e.setInsertionPointAfter(entry);
  auto batch = func::FuncOp::create(
      e, (entry.getName() + kBatchSuffix).str(),
      e.getFunctionType({pointer, pointer, word}, e.getI32Type()));
  e.setInsertionPointToStart(batch.addEntryBlock());
  SmallVector<Value> operands(batch.getArguments());
  // The last word of a call takes its status.
  operands.push_back(e.index(std::ssize(arguments) + 1));
  operands.push_back(
      func::ConstantOp::create(e, caller.getFunctionType(), caller.getName()));
  func::ReturnOp::create(e, runtime.call(e, kRunBatchSymbol, operands));
}
