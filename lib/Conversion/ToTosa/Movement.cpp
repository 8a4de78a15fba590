//===- Movement.cpp - The ops of the tensor dialect -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lowerings.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Keeps each `stride`th element along `axis`, from the first to the last.
static Value skipElements(TosaBuilder &b, Value tensor, int64_t axis,
                          int64_t stride) {
  if (stride == 1)
    return tensor;
  Shape shape(getShape(tensor)), low(shape.size()), high = low;
  high[axis] = stride - 1;
  shape[axis] = (shape[axis] + high[axis]) / stride;
  int64_t outer = llvm::product_of(ArrayRef(shape).take_front(axis + 1));
  int64_t inner = llvm::product_of(ArrayRef(shape).drop_front(axis + 1));
  tensor = b.pad(tensor, low, high, b.integerLike(tensor, 0));
  tensor = b.reshape(tensor, {outer, stride * inner});
  return b.reshape(b.slice(tensor, 1, 0, inner), shape);
}

static Value lowerExtractSlice(TosaBuilder &b, tensor::ExtractSliceOp op) {
  Value tensor = op.getSource();
  for (int64_t axis : llvm::seq(getRank(tensor))) {
    int64_t stride = op.getStaticStride(axis), start = op.getStaticOffset(axis);
    int64_t span = (op.getStaticSize(axis) - 1) * std::abs(stride) + 1;
    tensor = b.slice(tensor, axis, stride > 0 ? start : start - span + 1, span);
    if (stride < 0)
      tensor = b.unary<tosa::ReverseOp>(tensor, static_cast<uint32_t>(axis));
    tensor = skipElements(b, tensor, axis, std::abs(stride));
  }
  return b.reshape(tensor, getShape(op));
}

/// Joins `part` with what lies before and after it in `whole`, from `axis` on.
static Value insert(TosaBuilder &b, Value part, Value whole,
                    ArrayRef<int64_t> offsets, int64_t axis = 0) {
  if (axis == getRank(whole))
    return part;
  int64_t start = offsets[axis], end = start + getShape(part)[axis];
  SmallVector<Value> pieces;
  if (start > 0)
    pieces.push_back(b.slice(whole, axis, 0, start));
  pieces.push_back(insert(b, part, b.slice(whole, axis, start, end - start),
                          offsets, axis + 1));
  if (int64_t rest = getShape(whole)[axis] - end; rest > 0)
    pieces.push_back(b.slice(whole, axis, end, rest));
  return b.concatenate(pieces, axis);
}

static FailureOr<Value> lowerPad(TosaBuilder &b, tensor::PadOp op) {
  Value fill = op.getConstantPaddingValue();
  Attribute value = fill ? getUniform(fill) : TypedAttr();
  if (!value)
    return b.refuse() << "expected to pad with a constant";
  // A negative amount crops.
  Value tensor = op.getSource();
  Shape low(op.getStaticLow()), high(op.getStaticHigh());
  for (int64_t axis : llvm::seq(getRank(tensor))) {
    int64_t before = std::max<int64_t>(-low[axis], 0),
            after = std::max<int64_t>(-high[axis], 0);
    tensor =
        b.slice(tensor, axis, before, getShape(tensor)[axis] - before - after);
    low[axis] += before;
    high[axis] += after;
  }
  auto type = RankedTensorType::get(1, fill.getType());
  return b.pad(tensor, low, high,
               b.constant(DenseElementsAttr::get(type, value)));
}

FailureOr<Value> quantopt::lowerMovement(TosaBuilder &b, Operation *op) {
  Value result = op->getResult(0);
  if (isReshape(op))
    return b.reshape(op->getOperand(0), getShape(result));
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<IndexType>))
    return b.refuse() << "expected constant positions in '" << op->getName()
                      << "'";
  if (isa<tensor::EmptyOp>(op))
    return b.constant(getShape(result), getElementTypeOrSelf(result), 0);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return b.concatenate(concat.getInputs(), concat.getDimAttr().getInt());
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    return lowerPad(b, pad);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return lowerExtractSlice(b, slice);
  if (auto slice = dyn_cast<tensor::InsertSliceOp>(op);
      slice && slice.hasUnitStride())
    return insert(b, b.reshape(slice.getSource(), slice.getStaticSizes()),
                  slice.getDest(), slice.getStaticOffsets());
  return b.refuse() << "it has no operator for '" << op->getName() << "'";
}
