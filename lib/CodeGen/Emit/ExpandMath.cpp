//===- ExpandMath.cpp - Math functions without a library ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandMath.h"
#include "Emitter.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cfloat>
#include <cmath>
#include <numbers>

using namespace mlir;
using namespace mlir::quantopt;

static Value createFloat(ImplicitLocOpBuilder &b, Type type, double value) {
  auto attr = b.getFloatAttr(getElementTypeOrSelf(type), value);
  return createScalarOrSplatConstant(b, b.getLoc(), type, attr.getValue());
}

static Value selectIfEqual(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                           Value ifEqual, Value otherwise) {
  Value isEqual = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, lhs, rhs);
  return arith::SelectOp::create(b, isEqual, ifEqual, otherwise);
}

/// From 2^23 on, an `f32` has no fraction, so adding that much rounds.
/// Upstream's expansion adds a half, which takes 0.49999997 to 1.
static LogicalResult expandRoundEven(math::RoundEvenOp op,
                                     PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "not f32");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value limit = createScalarOrSplatConstant(b, op.getLoc(), op.getType(),
                                            APFloat(0x1p23f));
  Value size = math::AbsFOp::create(b, op.getOperand());
  Value rounded =
      arith::SubFOp::create(b, arith::AddFOp::create(b, size, limit), limit);
  Value hasFraction =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, size, limit);
  rewriter.replaceOpWithNewOp<math::CopySignOp>(
      op, arith::SelectOp::create(b, hasFraction, rounded, size),
      op.getOperand());
  return success();
}

/// The floats that `op` takes to `i32` once they are rounded, or null.
static Value getRounded(arith::FPToSIOp op) {
  auto round = op.getIn().getDefiningOp<math::RoundEvenOp>();
  return round && getElementTypeOrSelf(op.getIn()).isF32() &&
                 getElementTypeOrSelf(op.getType()).isInteger(32)
             ? round.getOperand()
             : Value();
}

/// One instruction rounds and converts.
static LogicalResult fuseRounding(arith::FPToSIOp op,
                                  PatternRewriter &rewriter) {
  Value floats = getRounded(op);
  if (!floats)
    return rewriter.notifyMatchFailure(op, "does not round f32 to i32");
  rewriter.replaceOpWithNewOp<LLVM::CallIntrinsicOp>(
      op, op.getType(), rewriter.getStringAttr("llvm.lrint"), floats);
  return success();
}

/// LLVM makes two instructions of `lrint` on Arm, and does not split this
/// intrinsic into registers.
static LogicalResult fuseRoundingOnArm(arith::FPToSIOp op,
                                       PatternRewriter &rewriter) {
  constexpr int64_t kLanes = 4;
  Value floats = getRounded(op);
  auto type = dyn_cast<VectorType>(op.getType());
  if (!floats || !type || type.getNumElements() < kLanes ||
      !llvm::isPowerOf2_64(type.getNumElements()))
    return rewriter.notifyMatchFailure(op, "does not round whole registers");
  Emitter e(op);
  Emitter::Values parts;
  for (int64_t first = 0; first < type.getNumElements(); first += kLanes) {
    Value part =
        vector::ExtractStridedSliceOp::create(e, floats, first, kLanes, 1);
    parts.push_back(e.callIntrinsic("llvm.aarch64.neon.fcvtns",
                                    VectorType::get(kLanes, e.getI32Type()),
                                    part));
  }
  rewriter.replaceOp(op, e.concatenate(parts));
  return success();
}

/// Upstream lowers `log1p(x)` to `log(1 + x)`, which loses all of a small `x`.
/// The rounded `u = 1 + x` is off by as much as its logarithm is, so
/// `log(u) * x / (u - 1)` is accurate.
static LogicalResult expandLog1p(math::Log1pOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value x = op.getOperand(), one = createFloat(b, op.getType(), 1);
  Value u = arith::AddFOp::create(b, x, one);
  Value ratio = arith::DivFOp::create(b, x, arith::SubFOp::create(b, u, one));
  Value result = arith::MulFOp::create(b, math::LogOp::create(b, u), ratio);
  result =
      selectIfEqual(b, u, createFloat(b, op.getType(), INFINITY), u, result);
  rewriter.replaceOp(op, selectIfEqual(b, u, one, x, result));
  return success();
}

/// Likewise, with `u = exp(x)`, it is `(u - 1) * x / log(u)`. From a magnitude
/// of 1 on, nothing cancels in `u - 1`.
static LogicalResult expandExpM1(math::ExpM1Op op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value x = op.getOperand(), one = createFloat(b, op.getType(), 1);
  Value u = math::ExpOp::create(b, x);
  Value plain = arith::SubFOp::create(b, u, one);
  Value ratio = arith::DivFOp::create(b, x, math::LogOp::create(b, u));
  Value corrected =
      selectIfEqual(b, u, one, x, arith::MulFOp::create(b, plain, ratio));
  Value isSmall = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                                        math::AbsFOp::create(b, x), one);
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, isSmall, corrected, plain);
  return success();
}

/// Upstream chooses among three rational functions, which takes twice the
/// steps. This one was fitted for the least largest relative error up to where
/// `erf` rounds to 1. Computed in `f32`, that error is 4e-7.
static LogicalResult expandErf(math::ErfOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "not f32");
  constexpr double kLimit = 3.92;
  constexpr double kNumerator[] = {2.0500815e-6, 2.848842e-4, 3.7656703e-3,
                                   0.05274889,   0.19040768,  1.1283791};
  constexpr double kDenominator[] = {3.8091734e-5, 1.162549e-3, 0.014969323,
                                     0.11410961,   0.50207716,  1};
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto constant = [&](double value) {
    return createFloat(b, op.getType(), value);
  };
  Value size = math::AbsFOp::create(b, op.getOperand());
  Value square = arith::MulFOp::create(b, size, size);
  auto evaluate = [&](ArrayRef<double> terms) {
    Value sum = constant(terms.front());
    for (double term : terms.drop_front())
      sum = math::FmaOp::create(b, sum, square, constant(term));
    return sum;
  };
  Value numerator = arith::MulFOp::create(b, size, evaluate(kNumerator));
  Value ratio = arith::DivFOp::create(b, numerator, evaluate(kDenominator));
  auto exceeds = [&](Value value, double limit) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, value,
                                 constant(limit));
  };
  Value isPast = exceeds(size, kLimit);
  Value isOne = arith::OrIOp::create(b, isPast, exceeds(ratio, 1));
  rewriter.replaceOpWithNewOp<math::CopySignOp>(
      op, arith::SelectOp::create(b, isOne, constant(1), ratio),
      op.getOperand());
  return success();
}

/// With `n` the nearest whole number to `x / ln 2`, this is `2^n` times a
/// polynomial in the rest, which was fitted to a relative error of 1e-7. The
/// power is halved and the polynomial doubled, so that `n` can be 128.
static Value emitExpInRange(Emitter &e, Value x) {
  constexpr double kTerms[] = {0.00829028897, 0.0418981202, 0.166676372,
                               0.499991477,   0.999999702,  1};
  // Adding this rounds, and leaves the exponent's field in the lowest bits.
  constexpr double kShifter = 0x1.8p23 + 126;
  // The product of `n` and this part of `ln 2` is exact.
  constexpr double kShortLn2 = 0x1.63p-1;
  auto constant = [&](double value) {
    return createFloat(e, x.getType(), value);
  };
  auto multiplyAdd = [&](Value lhs, Value rhs, Value addend) -> Value {
    return LLVM::FMulAddOp::create(e, lhs, rhs, addend);
  };
  Value shifted =
      multiplyAdd(x, constant(std::numbers::log2e), constant(kShifter));
  Value whole = arith::SubFOp::create(e, shifted, constant(kShifter));
  Value rest = multiplyAdd(whole, constant(kShortLn2 - std::numbers::ln2),
                           multiplyAdd(whole, constant(-kShortLn2), x));
  Value sum = constant(2 * kTerms[0]);
  for (double term : ArrayRef(kTerms).drop_front())
    sum = multiplyAdd(sum, rest, constant(2 * term));
  auto vector = dyn_cast<VectorType>(x.getType());
  Type word = e.getI32Type();
  Value bits =
      arith::BitcastOp::create(e, vector ? vector.clone(word) : word, shifted);
  bits = arith::ShLIOp::create(e, bits, e.constantLike(bits, FLT_MANT_DIG - 1));
  return arith::MulFOp::create(e, sum,
                               arith::BitcastOp::create(e, x.getType(), bits));
}

/// Upstream's expansion takes about twice the steps. At the two limits, the
/// result here is 0 and infinity.
static LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "not f32");
  Emitter e(op);
  Value x = op.getOperand();
  for (auto [isPast, limit] : {std::pair(arith::CmpFPredicate::OLT, -87.5),
                               std::pair(arith::CmpFPredicate::OGT, 89.0)}) {
    Value bound = createFloat(e, op.getType(), limit);
    x = arith::SelectOp::create(e, arith::CmpFOp::create(e, isPast, x, bound),
                                bound, x);
  }
  rewriter.replaceOp(op, emitExpInRange(e, x));
  return success();
}

/// Upstream's polynomial takes a subnormal for the smallest normal number. So
/// those are scaled up first, and the logarithm of the factor is taken off.
static void scaleSubnormals(math::LogOp op) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return;
  constexpr double kFactor = 0x1p24;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto constant = [&](double value) {
    return createFloat(b, op.getType(), value);
  };
  Value x = op.getOperand();
  Value isTiny =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x, constant(FLT_MIN));
  Value factor =
      arith::SelectOp::create(b, isTiny, constant(kFactor), constant(1));
  Value excess = arith::SelectOp::create(b, isTiny, constant(std::log(kFactor)),
                                         constant(0));
  Value scaled = math::LogOp::create(b, arith::MulFOp::create(b, x, factor));
  IRRewriter(op).replaceOp(op, arith::SubFOp::create(b, scaled, excess));
}

/// x86's maximum gives its second operand for a NaN or for two zeros. The bits
/// of both orders together have the right sign, in fewer steps than LLVM takes,
/// and without its branches.
static void expandExtreme(Operation *op) {
  using enum arith::CmpFPredicate;
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  Type type = lhs.getType(), element = getElementTypeOrSelf(type);
  if ((!element.isF32() && !element.isF64()) || matchPattern(rhs, m_Constant()))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Type bits = b.getIntegerType(element.getIntOrFloatBitWidth());
  if (auto vector = dyn_cast<VectorType>(type))
    bits = vector.clone(bits);
  bool isMaximum = isa<arith::MaximumFOp>(op);
  auto choose = [&](Value x, Value y) -> Value {
    Value wins = arith::CmpFOp::create(b, isMaximum ? OGT : OLT, x, y);
    return arith::BitcastOp::create(b, bits,
                                    arith::SelectOp::create(b, wins, x, y));
  };
  Value first = choose(lhs, rhs), second = choose(rhs, lhs);
  Value both = isMaximum ? Value(arith::AndIOp::create(b, first, second))
                         : arith::OrIOp::create(b, first, second);
  Value result = arith::BitcastOp::create(b, type, both);
  // The bits of a NaN survive an `or`, but not an `and`.
  if (isMaximum) {
    Value nan = createFloat(b, type, NAN);
    result = arith::SelectOp::create(b, arith::CmpFOp::create(b, UNO, lhs, rhs),
                                     nan, result);
  }
  IRRewriter(op).replaceOp(op, result);
}

/// No CPU here divides vectors of integers. Quotients of 32 bits are exact in
/// `f64`.
static void expandDivision(Operation *op) {
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (!type || !type.getElementType().isInteger(32) ||
      matchPattern(rhs, m_Constant()))
    return;
  Emitter e(op);
  Type wide = type.clone(e.getF64Type());
  Value dividend = arith::SIToFPOp::create(e, wide, lhs);
  Value quotient = arith::FPToSIOp::create(
      e, type,
      arith::DivFOp::create(e, dividend,
                            arith::SIToFPOp::create(e, wide, rhs)));
  IRRewriter(op).replaceOp(op, isa<arith::DivSIOp>(op)
                                   ? quotient
                                   : e.sub(lhs, e.mul(quotient, rhs)));
}

static void applyToMath(ModuleOp module, RewritePatternSet &&patterns) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<arith::FPToSIOp>(op) ||
        isa_and_present<math::MathDialect>(op->getDialect()))
      ops.push_back(op);
  });
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

/// Keeps vector loops free of calls to libm. The scalars in their tails get the
/// same treatment, so that no result depends on its position.
void quantopt::expandMath(ModuleOp module, const Target &target) {
  RewritePatternSet simplifications(module.getContext());
  populateMathAlgebraicSimplificationPatterns(simplifications);
  applyToMath(module, std::move(simplifications));
  if (!target.features.empty())
    expandTranscendentals(module);
  module.walk([&](Operation *op) {
    if (isa<arith::DivSIOp, arith::RemSIOp>(op))
      expandDivision(op);
    else if (isa<arith::MaximumFOp, arith::MinimumFOp>(op) &&
             target.triple.empty())
      expandExtreme(op);
  });
  module.walk(scaleSubnormals);
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return llvm::is_contained(
        {math::ErfOp::getOperationName(), math::ExpOp::getOperationName(),
         math::LogOp::getOperationName(), math::TanhOp::getOperationName()},
        name);
  });
  patterns.add(expandErf, /*benefit=*/2);
  patterns.add(expandExp, /*benefit=*/2);
  patterns.add(expandLog1p);
  patterns.add(expandExpM1);
  // An architecture's baseline may lack these instructions.
  if (target.features.empty()) {
    math::populateExpansionPatterns(patterns, {"fma"});
    patterns.add(expandRoundEven);
  } else {
    patterns.add(fuseRounding);
    if (!target.triple.empty())
      patterns.add(fuseRoundingOnArm, /*benefit=*/2);
  }
  applyToMath(module, std::move(patterns));
}

/// Upstream's expansion takes the logarithm of any base.
static LogicalResult expandPower(math::PowFOp op, PatternRewriter &rewriter) {
  using enum arith::CmpFPredicate;
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto constant = [&](double value) {
    return createFloat(b, op.getType(), value);
  };
  auto compare = [&](arith::CmpFPredicate predicate, Value lhs,
                     Value rhs) -> Value {
    return arith::CmpFOp::create(b, predicate, lhs, rhs);
  };
  auto isWhole = [&](Value x) {
    return compare(OEQ, x, math::FloorOp::create(b, x));
  };
  auto select = [&](Value condition, Value ifTrue, Value ifFalse) -> Value {
    return arith::SelectOp::create(b, condition, ifTrue, ifFalse);
  };
  Value base = op.getLhs(), exponent = op.getRhs();
  Value zero = constant(0), one = constant(1), nan = constant(NAN);
  Value logarithm = math::LogOp::create(b, math::AbsFOp::create(b, base));
  Value size =
      math::ExpOp::create(b, arith::MulFOp::create(b, exponent, logarithm));
  Value isEven = isWhole(arith::MulFOp::create(b, exponent, constant(0.5)));
  Value ifWhole = select(isEven, size, math::CopySignOp::create(b, size, base));
  Value otherwise = select(compare(OLT, base, zero), nan, size);
  Value power = select(isWhole(exponent), ifWhole, otherwise);
  power = select(compare(OEQ, exponent, zero), one, power);
  rewriter.replaceOp(op, select(compare(OEQ, base, one), one, power));
  return success();
}

/// There is no libm on a GPU, and libdevice would need the CUDA toolkit.
LogicalResult quantopt::expandDeviceMath(gpu::GPUModuleOp kernels) {
  kernels.walk(scaleSubnormals);
  RewritePatternSet patterns(kernels.getContext());
  populateMathAlgebraicSimplificationPatterns(patterns);
  populateMathPolynomialApproximationPatterns(patterns);
  math::populateExpansionPatterns(patterns,
                                  {"sinh", "cosh", "tan", "asinh", "acosh",
                                   "atanh", "exp2", "fpowi", "clampf"});
  patterns.add(expandPower, /*benefit=*/0);
  (void)applyPatternsGreedily(kernels, std::move(patterns));

  WalkResult result = kernels.walk([](Operation *op) -> WalkResult {
    // LLVM's remainder for PTX is wrong once the quotient is large.
    if (!(isa<arith::RemFOp>(op) ||
          isa_and_present<math::MathDialect>(op->getDialect())) ||
        isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
            math::CtPopOp, math::FloorOp, math::FmaOp, math::IsFiniteOp,
            math::IsInfOp, math::IsNaNOp, math::RoundEvenOp, math::RoundOp,
            math::RsqrtOp, math::SqrtOp, math::TruncOp>(op))
      return success();
    return emitError(op->getLoc(), "cannot lower '")
           << op->getName() << "' on " << getElementTypeOrSelf(op->getResult(0))
           << " to GPU code";
  });
  return failure(result.wasInterrupted());
}
