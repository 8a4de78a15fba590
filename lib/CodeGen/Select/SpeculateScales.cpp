//===- SpeculateScales.cpp - Fitting a range in one pass ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emit/Emitter.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SPECULATESCALESPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// With fewer elements, a kernel's lanes might run along the samples.
static constexpr int64_t kMinSampleSize = 64;

/// Whether `user` needs the codes of `op`, and so runs after they are written.
static bool needsCodes(Operation *user, FitOp op) {
  SetVector<Operation *> earlier;
  earlier.insert(user);
  for (size_t i = 0; i < earlier.size(); ++i) {
    for (Value operand : earlier[i]->getOperands()) {
      if (operand == op.getCodes())
        return true;
      Operation *producer = operand.getDefiningOp();
      if (producer && isa<TensorType>(operand.getType()) &&
          producer->getBlock() == op->getBlock() &&
          op->isBeforeInBlock(producer))
        earlier.insert(producer);
    }
  }
  return false;
}

static bool canSpeculate(FitOp op) {
  ArrayRef<int64_t> axes = op.getAxes();
  ArrayRef<int64_t> shape = op.getFloats().getType().getShape();
  if (op.getLeastFill().isExactlyValue(1) ||
      !(axes.empty() || axes == ArrayRef<int64_t>{0}))
    return false;
  ArrayRef<int64_t> sample = shape.drop_front(axes.size());
  return estimateProduct(sample) >= kMinSampleSize &&
         llvm::all_of(op.getScales().getUsers(), [&](Operation *user) {
           return isa<tensor::DimOp>(user) || needsCodes(user, op);
         });
}

/// The scalar that a layer or an elementwise op yields for `tensor`, or null.
static Value getElement(Value tensor) {
  Operation *producer = tensor.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(producer);
  if (!isa_and_present<LayerOpInterface>(producer) &&
      !(generic && isElementwise(generic)))
    return {};
  return producer->getRegion(0).front().getTerminator()->getOperand(0);
}

/// Whether `scalar` is a constant, or an element of one, and always passes
/// `test`.
static bool isConstantThat(Value scalar, function_ref<bool(double)> test) {
  auto argument = dyn_cast<BlockArgument>(scalar);
  if (FloatAttr constant; !argument)
    return matchPattern(scalar, m_Constant(&constant)) &&
           test(constant.getValueAsDouble());
  Operation *owner = argument.getOwner()->getParentOp();
  unsigned number = argument.getArgNumber();
  auto layer = dyn_cast<LayerOpInterface>(owner);
  if (layer ? number == 0 : !isa<linalg::GenericOp>(owner))
    return false;
  std::optional<ConstantData> data = ConstantData::get(
      layer ? layer.getExtras()[number - 1] : owner->getOperand(number));
  return data && llvm::all_of(llvm::seq(data->size()), [&](int64_t i) {
           return test(data->getFloat(i));
         });
}

/// A sum is -0 only if both of its terms are.
static bool avoidsNegativeZero(Value scalar) {
  if (auto sum = scalar.getDefiningOp<arith::AddFOp>())
    return avoidsNegativeZero(sum.getRhs()) || avoidsNegativeZero(sum.getLhs());
  return isConstantThat(
      scalar, [](double value) { return value != 0 || !std::signbit(value); });
}

/// Whether `scalar` is never below zero, as after a ReLU and positive factors.
/// If `isStrict`, -0 counts as below zero, even on its way into the ReLU.
static bool isNonNegative(Value scalar, bool isStrict) {
  Operation *op = scalar.getDefiningOp();
  if (isa_and_present<arith::MaximumFOp>(op))
    return isNonNegative(op->getOperand(1), isStrict) &&
           (!isStrict || avoidsNegativeZero(op->getOperand(0)));
  if (isa_and_present<arith::MinimumFOp, arith::MulFOp>(op))
    return isNonNegative(op->getOperand(1), isStrict) &&
           isNonNegative(op->getOperand(0), isStrict);
  return isConstantThat(scalar, [&](double value) {
    return value >= 0 && !(isStrict && std::signbit(value));
  });
}

/// Both zeros round to one code. A maximum that need not tell them apart is one
/// instruction on x86.
static void ignoreSignsOfZeros(Value scalar) {
  Operation *op = scalar.getDefiningOp();
  if (!scalar.hasOneUse() ||
      !isa_and_present<arith::DivFOp, arith::MaximumFOp, arith::MinimumFOp,
                       arith::MulFOp>(op))
    return;
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (isa<arith::MaximumFOp>(op) && matchPattern(rhs, m_AnyZeroFloat())) {
    IRRewriter rewriter(op);
    Value isNegative = arith::CmpFOp::create(
        rewriter, op->getLoc(), arith::CmpFPredicate::OLT, lhs, rhs);
    rewriter.replaceOpWithNewOp<arith::SelectOp>(op, isNegative, rhs, lhs);
    return;
  }
  ignoreSignsOfZeros(lhs);
  if (!isa<arith::DivFOp>(op))
    ignoreSignsOfZeros(rhs);
}

/// Only a side of zero without codes needs a clamp. If a value passes any other
/// end, its sample is computed again.
static Value buildCode(TensorBuilder &b, Value steps, EncodingAttr params,
                       bool mayBeNegative) {
  Grid grid = params.getGrid();
  Value zero = b.zero(steps.getType());
  auto clampAtZero = [&](arith::CmpFPredicate keep) {
    steps = b.create<arith::SelectOp>(
        b.create<arith::CmpFOp>(keep, steps, zero), steps, zero);
  };
  if (grid.min == grid.zeroPoint && mayBeNegative)
    clampAtZero(arith::CmpFPredicate::OGT);
  if (grid.max == grid.zeroPoint)
    clampAtZero(arith::CmpFPredicate::OLT);
  Type word = IntegerType::get(params.getContext(), 32);
  Value code =
      b.create<arith::FPToSIOp>(word, b.create<math::RoundEvenOp>(steps));
  // Knowing that the codes fit lets x86 narrow them without masking.
  auto narrow = b.create<arith::TruncIOp>(
      params.getStorageType(), b.add(code, b.constant(word, grid.zeroPoint)));
  narrow.setOverflowFlags(params.getIsSigned()
                              ? arith::IntegerOverflowFlags::nsw
                              : arith::IntegerOverflowFlags::nuw);
  return narrow;
}

static void speculate(FitOp op) {
  IRRewriter rewriter(op);
  TensorBuilder b(rewriter, op.getLoc());
  EncodingAttr params = op.getParams();
  Value element = getElement(op.getFloats());
  bool mayBeNegative = !element || !isNonNegative(element, /*isStrict=*/false);
  bool isMagnitude = element && isNonNegative(element, /*isStrict=*/true);
  if (element && op.getFloats().hasOneUse())
    ignoreSignsOfZeros(element);
  RankedTensorType type = op.getScales().getType();
  Value count = type.hasStaticShape()
                    ? Value()
                    : b.create<tensor::DimOp>(op.getFloats(), 0);
  Value scales = b.create<GuessScalesOp>(
      type,
      rewriter.getF32FloatAttr(static_cast<float>(params.getGrid().scale)),
      count);
  Value codes = b.map(op.getFloats(), {{scales, op.getScaleMap()}},
                      params.getStorageType(), [&](ValueRange args) {
                        Value steps = b.create<ToStepsOp>(
                            args[0], args[1], params, op.getLeastFillAttr(),
                            isMagnitude ? rewriter.getUnitAttr() : UnitAttr());
                        return buildCode(b, steps, params, mayBeNegative);
                      });
  b.replace(rewriter, op, {codes, scales});
}

namespace {

struct SpeculateScalesPass
    : quantopt::impl::SpeculateScalesPassBase<SpeculateScalesPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    if (resolved->vectorBits == 0)
      return;
    getOperation().walk([](FitOp op) {
      if (canSpeculate(op))
        speculate(op);
    });
  }
};

} // namespace
