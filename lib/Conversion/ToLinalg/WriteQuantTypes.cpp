//===- WriteQuantTypes.cpp - From dequantize to upstream's quant types ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_WRITEQUANTTYPESPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Null if upstream has no such type.
static Type getQuantType(DequantizeOp op) {
  EncodingAttr params = op.getParams();
  Type storage = getElementTypeOrSelf(op.getInput());
  Type expressed = getElementTypeOrSelf(op.getType());
  if (!isa<TensorType>(op.getType()) || params.getAxes().size() > 1 ||
      storage.getIntOrFloatBitWidth() > quant::QuantizedType::MaxStorageBits)
    return {};
  unsigned flags = params.getIsSigned() ? quant::QuantizationFlags::Signed : 0;
  SmallVector<double> scales;
  SmallVector<int64_t> zeroPoints;
  for (const Grid &grid : params.getGrids()) {
    scales.push_back(grid.scale);
    zeroPoints.push_back(grid.zeroPoint);
  }
  // A scale may be beyond the range of a narrow float, which is no error here.
  auto ignore = [] { return InFlightDiagnostic(); };
  if (params.isPerTensor())
    return quant::UniformQuantizedType::getChecked(
        ignore, flags, storage, expressed, scales[0], zeroPoints[0],
        params.getMin(), params.getMax());
  return quant::UniformQuantizedPerAxisType::getChecked(
      ignore, flags, storage, expressed, scales, zeroPoints,
      static_cast<int32_t>(params.getAxes()[0]), params.getMin(),
      params.getMax());
}

namespace {

struct WriteQuantTypesPass
    : quantopt::impl::WriteQuantTypesPassBase<WriteQuantTypesPass> {
  void runOnOperation() override {
    getOperation().walk([](DequantizeOp op) {
      Type type = getQuantType(op);
      if (!type)
        return;
      IRRewriter rewriter(op);
      Value typed = quant::StorageCastOp::create(
          rewriter, op.getLoc(), cast<ShapedType>(op.getType()).clone(type),
          op.getInput());
      rewriter.replaceOpWithNewOp<quant::DequantizeCastOp>(op, op.getType(),
                                                           typed);
    });
  }
};

} // namespace
