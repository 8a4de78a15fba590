//===- BlockFrame.cpp - The operands of a block cast in memory ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BlockFrame.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::quantopt;

BlockFrame::BlockFrame(Emitter &e, BlockCastOpInterface op)
    : e(e), op(op),
      codec(e, op.getLoc(), op.getParams().getBlockFormat().element),
      quantizes(isa<EncodeOp>(op)), block(op.getLayout().block) {
  ReifiedRankedShapedTypeDims shapes;
  (void)reifyResultShapes(e, op, shapes);
  for (auto [type, shape] : llvm::zip_equal(op->getResultTypes(), shapes))
    results.push_back(e.allocate(cast<ShapedType>(type), shape));
  auto getBuffer = [&](Value tensor) {
    return tensor.getDefiningOp() == op
               ? results[cast<OpResult>(tensor).getResultNumber()]
               : e.getBuffer(tensor);
  };
  floats = e.getView(getBuffer(op.getFloats()));
  codes = e.getView(getBuffer(op.getCodes()));
  scales = e.getView(getBuffer(op.getScales()));

  sizes = e.getSizes(results.front());
  for (auto [size, extent] : llvm::zip_equal(sizes, block)) {
    extent = std::clamp<int64_t>(getConstantIntValue(size).value_or(extent), 1,
                                 extent);
    numBlocks.push_back(e.ceilDiv(size, extent));
  }
  if (!op.getLayout().isColumnMajor)
    return;
  std::swap(scales.strides[0], scales.strides[1]);
  if (quantizes &&
      !isZeroInteger(e.rem(numBlocks[0], BlockLayout::kColumnAlignment)))
    linalg::FillOp::create(e, codec.getScale(codec.getFloor()), results.back());
}

void BlockFrame::replaceOp() {
  IRRewriter(op).replaceOp(op, llvm::map_to_vector(results, [&](Value buffer) {
                             return e.getTensor(buffer);
                           }));
}
