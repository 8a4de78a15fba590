//===- RowsOp.cpp - Ops that run a row at a time --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::quantopt;

LogicalResult RowsOp::verify() {
  // rows_c1
  Block &body = getBody().front();
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (!yield || getNumResults() == 0 ||
      !llvm::equal(body.getArgumentTypes(), getOperandTypes()) ||
      !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("expected a body that takes the inputs and yields the "
                       "results, but got the type ")
           << FunctionType::get(getContext(), body.getArgumentTypes(),
                                yield ? TypeRange(yield.getValues())
                                      : TypeRange());
  return success();
}

static OpFoldResult buildSize(OpBuilder &b, RowsOp rows, Value tensor,
                              int64_t dim) {
  Location loc = rows.getLoc();
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!type.isDynamicDim(dim))
    return b.getIndexAttr(type.getDimSize(dim));
  auto getInput = [&](Value argument) {
    return rows.getInputs()[cast<BlockArgument>(argument).getArgNumber()];
  };
  if (isa<BlockArgument>(tensor))
    return tensor::getMixedSize(b, loc, getInput(tensor), dim);
  auto fromOutside = [&](OpFoldResult size) -> OpFoldResult {
    if (std::optional<int64_t> constant = getConstantIntValue(size))
      return b.getIndexAttr(*constant);
    return getInput(cast<Value>(size));
  };
  return llvm::TypeSwitch<Operation *, OpFoldResult>(tensor.getDefiningOp())
      .Case<tensor::EmptyOp, tensor::ExtractSliceOp>(
          [&](auto op) { return fromOutside(op.getMixedSizes()[dim]); })
      .Case([&](tensor::ExpandShapeOp op) {
        return fromOutside(op.getMixedOutputShape()[dim]);
      })
      .Case([&](tensor::CollapseShapeOp op) {
        Value product = arith::ConstantIndexOp::create(b, loc, 1);
        ReassociationIndices group = op.getReassociationIndices()[dim];
        for (int64_t axis : group)
          product = b.createOrFold<arith::MulIOp>(
              loc, product,
              getValueOrCreateConstantIndexOp(
                  b, loc, buildSize(b, rows, op.getSrc(), axis)));
        return product;
      })
      .Case([&](DestinationStyleOpInterface op) {
        return buildSize(b, rows, op.getDpsInits()[0], dim);
      })
      .Default([&](Operation *op) {
        return buildSize(b, rows, op->getOperand(0), dim);
      });
}

SmallVector<OpFoldResult> RowsOp::buildSizes(OpBuilder &builder, Value tensor) {
  return llvm::map_to_vector(
      llvm::seq(cast<RankedTensorType>(tensor.getType()).getRank()),
      [&](int64_t dim) { return buildSize(builder, *this, tensor, dim); });
}

LogicalResult RowsOp::reifyResultShapes(OpBuilder &builder,
                                        ReifiedRankedShapedTypeDims &shapes) {
  for (Value result : getBody().front().getTerminator()->getOperands())
    shapes.push_back(buildSizes(builder, result));
  return success();
}
