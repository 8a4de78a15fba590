//===- GroupedFrame.cpp - A layer with weights in groups, in memory -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GroupedFrame.h"

#include "QuantOpt/Conversion/BlockCodec.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

Grouping Grouping::of(MatmulOp layer) {
  SmallVector<int64_t, 2> shape = layer.getWeightMatrixShape();
  int64_t blockRows = layer.getWeightParamsAttr().getBlockShape(shape)[0];
  return {shape[0], std::min(shape[0], blockRows)};
}

int64_t Grouping::getWindow(int64_t granule) const {
  int64_t lead =
      getNumGroups() == 1 ? 0 : granule - std::gcd(groupSize, granule);
  return llvm::divideCeilSigned(groupSize + lead, granule) * granule;
}

GroupedFrame::GroupedFrame(Emitter &e, MatmulOp op)
    : LayerFrame(e, op), Grouping(Grouping::of(op)),
      format(op.getWeightParamsAttr().getBlockFormat()),
      isPerRow(
          cast<ShapedType>(op.getScales()[0].getType()).getShape().back() == 1),
      inputScales(e.getView(e.getBuffer(op.getScales()[0])).pointer) {
  for (Value tensor : op.getScales().drop_front())
    tables.push_back(e.getView(e.getBuffer(tensor)));
}

Value GroupedFrame::decodeScales(Value stored, int64_t count) {
  Value scales = BlockCodec(e, e.getLoc(), format).decodeScale(stored);
  Value unit =
      arith::ConstantOp::create(e, e.getF32FloatAttr(format.getUnit()));
  return e.createOrFold<arith::MulFOp>(scales, e.splat(unit, count));
}

void GroupedFrame::finishTotals(Value totals, Value row, Value column,
                                int64_t count) {
  if (isPerRow) {
    Type f32 = e.getF32Type();
    Value scale = e.load(e.advance(inputScales, f32, row), f32, 1);
    totals = arith::MulFOp::create(e, totals, e.splat(scale, count));
  }
  Values indices = getIndices({{}, e.index(0)}, row, column);
  finish(totals, loadEpilogueInputs(indices, count), indices, count);
}
