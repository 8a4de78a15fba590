//===- FactorScales.cpp - Scales for each token, applied last -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sums.h"

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FACTORSCALESPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Has the layer sum plain integers, and starts its epilogue with
/// `dequantize(sum) * scale[row] + bias[column]`.
static LogicalResult factorScales(MatmulOp op) {
  MLIRContext *context = op.getContext();
  EncodingAttr input = op.getInputParamsAttr();
  auto raw = EncodingAttr::getRaw(context, input.getCodeType());
  llvm::Expected<Sums> sums = Sums::choose(
      raw, op.getWeightParamsAttr(), op.getInput().getType().getShape().back());
  if (!sums)
    return emitError(op.getLoc(), "cannot run layer '")
           << op.getName() << "': " << toString(sums.takeError());

  Value rowScales = op.getScales()[0], bias = op.getBias();
  op.getScalesMutable().clear();
  op.getBiasMutable().clear();
  op.setInputParamsAttr(raw.withRange(input.getMin(), input.getMax()));

  OpBuilder builder(op.getEpilogue());
  TensorBuilder b(builder, op.getLoc());
  LayerOpInterface layer = op;
  AffineMap identity = b.getIdentity(op);
  unsigned last = identity.getNumResults() - 1;
  AffineMap rows = identity.dropResult(last).insertResult(
      builder.getAffineConstantExpr(0), last);

  BlockArgument sum = op.getEpilogue().getArgument(0);
  auto cast = b.create<DequantizeOp>(sum.getType(), sum,
                                     sums->getEncoding(context, last + 1));
  Value scaled = b.multiply(cast, layer.addExtra(rowScales, rows));
  if (bias)
    scaled = b.add(scaled, layer.addExtra(bias, identity.getMinorSubMap(1)));
  sum.replaceAllUsesExcept(scaled, cast);
  sum.setType(builder.getIntegerType(sums->type.bits));
  return success();
}

namespace {

struct FactorScalesPass
    : quantopt::impl::FactorScalesPassBase<FactorScalesPass> {
  void runOnOperation() override {
    auto factor = [](MatmulOp op) -> WalkResult {
      return LayerOpInterface(op).isPerToken() ? factorScales(op) : success();
    };
    if (getOperation().walk(factor).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
