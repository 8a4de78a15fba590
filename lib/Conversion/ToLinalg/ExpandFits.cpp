//===- ExpandFits.cpp - Fitted ranges as generics -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Numerics/Fit.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPANDFITSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static void expandFit(FitOp op) {
  using enum arith::CmpFPredicate;
  IRRewriter rewriter(op);
  TensorBuilder b(rewriter, op.getLoc());
  Type f32 = rewriter.getF32Type();
  auto constant = [&](float value) {
    return b.constant(rewriter.getF32FloatAttr(value));
  };
  auto choose = [&](arith::CmpFPredicate predicate, Value lhs, float rhs,
                    Value ifTrue, Value ifFalse) -> Value {
    Value holds = b.create<arith::CmpFOp>(predicate, lhs, constant(rhs));
    return b.create<arith::SelectOp>(holds, ifTrue, ifFalse);
  };

  FitRule rule(op.getParams().getGrid(), op.getLeastFill().convertToFloat());
  Value floats = op.getFloats();
  AffineMap toScale = op.getScaleMap();
  SmallVector<OpFoldResult> sizes =
      applyPermutationMap<OpFoldResult>(toScale, b.getSizes(floats));
  Value needs =
      b.generic({{floats, b.getIdentity(floats)}},
                {b.fill(sizes, b.zero(f32)), toScale}, [&](ValueRange args) {
                  Value above = b.multiply(args[0], constant(rule.above));
                  Value below = b.multiply(args[0], constant(rule.below));
                  return b.create<arith::MaximumFOp>(
                      args[1], choose(OGT, args[0], 0, above, below));
                });
  Value scales = b.map(needs, {}, f32, [&](ValueRange args) {
    Value need = args[0], usual = constant(rule.usual);
    Value own = choose(OGT, need, FitRule::kMinScale, need,
                       constant(FitRule::kMinScale));
    Value scale = choose(OLT, need, rule.least, own, usual);
    scale = choose(OGT, need, rule.usual, own, scale);
    scale = choose(OEQ, need, 0, usual, scale);
    return choose(OLT, need, HUGE_VALF, scale, constant(NAN));
  });
  Value steps = b.map(floats, {{scales, toScale}}, f32, [&](ValueRange args) {
    return b.multiply(args[0], b.create<arith::DivFOp>(constant(1), args[1]));
  });
  Value codes = b.create<QuantizeOp>(
      cast<ShapedType>(steps.getType()).clone(op.getParams().getStorageType()),
      steps, op.getStepParams(), Rounding::HalfEven);
  b.replace(rewriter, op, {codes, scales});
}

namespace {

struct ExpandFitsPass : quantopt::impl::ExpandFitsPassBase<ExpandFitsPass> {
  void runOnOperation() override { getOperation().walk(expandFit); }
};

} // namespace
