//===- Transcendentals.cpp - Vector forms of libm's functions -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's approximations of these functions lose accuracy for large or
// special arguments. The ones here work in `f64` where `f32` would not do, and
// leave the arguments that hardly occur to libm.

#include "Emitter.h"
#include "ExpandMath.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <bit>
#include <cmath>
#include <numbers>

using namespace mlir;
using namespace mlir::quantopt;
using enum arith::CmpFPredicate;

/// Up to here, a whole quotient times an `f32` is exact in `f64`.
static constexpr double kMaxQuotient = 0x1p28;

namespace {

/// Each function takes scalars or vectors, of the shape of the op.
class Expander : Emitter {
public:
  explicit Expander(Operation *op) : Emitter(op), op(op) {}
  /// Null if the op stays.
  Value expand();

private:
  Value like(Value x, double number) {
    auto attr = getFloatAttr(getElementTypeOrSelf(x), number);
    return createScalarOrSplatConstant(*this, getLoc(), x.getType(),
                                       attr.getValue());
  }
  template <typename OpTy>
  Value apply(Value x) {
    return OpTy::create(*this, x);
  }
  template <typename OpTy>
  Value apply(Value x, Value y) {
    return OpTy::create(*this, x, y);
  }
  template <typename OpTy>
  Value convert(Value x, Type element) {
    auto vector = dyn_cast<VectorType>(x.getType());
    return OpTy::create(*this, vector ? vector.clone(element) : element, x);
  }
  Value widen(Value x) { return convert<arith::ExtFOp>(x, getF64Type()); }
  Value narrow(Value x) { return convert<arith::TruncFOp>(x, getF32Type()); }
  Value getBits(Value x) {
    return convert<arith::BitcastOp>(
        x, getIntegerType(getElementTypeOrSelf(x).getIntOrFloatBitWidth()));
  }
  Value abs(Value x) { return apply<math::AbsFOp>(x); }
  Value plus(Value x, double y) { return apply<arith::AddFOp>(x, like(x, y)); }
  Value times(Value x, double y) { return apply<arith::MulFOp>(x, like(x, y)); }
  Value fma(Value x, Value y, Value z) {
    return math::FmaOp::create(*this, x, y, z);
  }
  Value test(Value x, arith::CmpFPredicate predicate, double y) {
    return arith::CmpFOp::create(*this, predicate, x, like(x, y));
  }
  Value select(Value condition, Value x, Value y) {
    return arith::SelectOp::create(*this, condition, x, y);
  }
  Value hasBit(Value bits, int64_t mask) {
    return arith::CmpIOp::create(
        *this, arith::CmpIPredicate::ne,
        apply<arith::AndIOp>(bits, constantLike(bits, mask)),
        constantLike(bits, 0));
  }
  Value sumSeries(Value x, int count, function_ref<double(int)> getCoefficient);
  Value sumSeries(Value x, ArrayRef<double> terms) {
    return sumSeries(x, static_cast<int>(terms.size()),
                     [&](int power) { return terms[power]; });
  }
  Value unlessRare(Value isRare, Value usual);

  std::pair<Value, Value> getSineAndCosine(Value x);
  Value getAngle(Value y, Value x);
  Value getLog2(Value x);
  Value getExp2(Value x);
  Value getShortExp2(Value x);
  Value getErfc(Value x);

  Operation *op;
};

} // namespace

Value Expander::sumSeries(Value x, int count,
                          function_ref<double(int)> getCoefficient) {
  Value sum = like(x, getCoefficient(count - 1));
  for (int power = count - 2; power >= 0; --power)
    sum = fma(sum, x, like(x, getCoefficient(power)));
  return sum;
}

/// Runs the op itself for the rare lanes. The others keep the usual result, so
/// that none depends on its neighbours.
Value Expander::unlessRare(Value isRare, Value usual) {
  Value isAnyRare = isRare;
  if (isa<VectorType>(isRare.getType()))
    isAnyRare =
        vector::ReductionOp::create(*this, vector::CombiningKind::OR, isRare);
  auto ifRare = [&](OpBuilder &, Location) {
    scf::YieldOp::create(*this,
                         select(isRare, clone(*op)->getResult(0), usual));
  };
  auto otherwise = [&](OpBuilder &, Location) {
    scf::YieldOp::create(*this, usual);
  };
  return scf::IfOp::create(*this, isAnyRare, ifRare, otherwise).getResult(0);
}

/// Takes off whole quarter turns, and sums Taylor's series for the rest.
std::pair<Value, Value> Expander::getSineAndCosine(Value x) {
  // These two add up to pi / 2 in twice the precision.
  constexpr double kQuarter = std::numbers::pi / 2,
                   kRest = 6.123233995736766e-17;
  Value wide = widen(abs(x));
  Value turns = apply<math::RoundEvenOp>(times(wide, 1 / kQuarter));
  Value rest = narrow(
      fma(turns, like(wide, -kRest), fma(turns, like(wide, -kQuarter), wide)));
  Value square = apply<arith::MulFOp>(rest, rest);
  auto getTerm = [](int power) {
    return (power / 2 % 2 ? -1 : 1) / std::tgamma(power + 1);
  };
  Value odd =
      fma(sumSeries(square, 4, [&](int i) { return getTerm(2 * i + 3); }),
          apply<arith::MulFOp>(square, rest), rest);
  Value even = sumSeries(square, 6, [&](int i) { return getTerm(2 * i); });

  Value quadrant = convert<arith::FPToSIOp>(turns, getI32Type());
  auto getSine = [&](Value own) {
    Value size = select(hasBit(own, 1), even, odd);
    return select(hasBit(own, 2), apply<arith::NegFOp>(size), size);
  };
  Value sign = apply<math::CopySignOp>(like(x, 1), x);
  return {apply<arith::MulFOp>(getSine(quadrant), sign),
          getSine(add(quadrant, constantLike(quadrant, 1)))};
}

/// As `atan2`, with its signed zeros and its infinities.
Value Expander::getAngle(Value y, Value x) {
  // Fitted to `atan(t) / t` in powers of `t^2`, for `t` up to 1.
  static constexpr double kTerms[] = {1,
                                      -0.333330721,
                                      0.199926183,
                                      -0.142036408,
                                      0.106409162,
                                      -0.0750425234,
                                      0.0426909812,
                                      -0.0160682723,
                                      0.00284979376};
  Value height = abs(y), width = abs(x);
  Value isSteep = arith::CmpFOp::create(*this, OGT, height, width);
  Value slope = apply<arith::DivFOp>(select(isSteep, width, height),
                                     select(isSteep, height, width));
  Value ifEqual = select(test(width, OEQ, 0), like(x, 0), like(x, 1));
  slope =
      select(arith::CmpFOp::create(*this, OEQ, height, width), ifEqual, slope);
  Value angle = apply<arith::MulFOp>(
      slope, sumSeries(apply<arith::MulFOp>(slope, slope), kTerms));
  angle = select(
      isSteep, plus(apply<arith::NegFOp>(angle), std::numbers::pi / 2), angle);
  Value mirrored = plus(apply<arith::NegFOp>(angle), std::numbers::pi);
  return apply<math::CopySignOp>(
      select(hasBit(getBits(x), INT32_MIN), mirrored, angle), y);
}

/// Takes a positive finite `f32`, and gives an `f64`. With `x = 2^e m` for an
/// `m` near 1, `log(m)` is twice `atanh((m - 1) / (m + 1))`.
Value Expander::getLog2(Value x) {
  constexpr int kFractionBits = 52;
  Value bits = getBits(widen(x));
  Value shift = constantLike(bits, kFractionBits);
  Value least =
      constantLike(bits, std::bit_cast<int64_t>(std::numbers::sqrt2 / 2));
  Value exponent = apply<arith::ShRSIOp>(sub(bits, least), shift);
  Value m = convert<arith::BitcastOp>(
      sub(bits, apply<arith::ShLIOp>(exponent, shift)), getF64Type());
  Value s = apply<arith::DivFOp>(plus(m, -1), plus(m, 1));
  Value series = sumSeries(apply<arith::MulFOp>(s, s), 7, [](int i) {
    return 2 * std::numbers::log2e / (2 * i + 1);
  });
  return fma(
      s, series,
      convert<arith::SIToFPOp>(resize(exponent, getI32Type()), getF64Type()));
}

/// Takes an `f64`, and gives an `f32`.
Value Expander::getExp2(Value x) {
  // Beyond this, an `f32` is 0 or infinite.
  constexpr double kLimit = 200;
  // Adding this rounds, and leaves the biased exponent in the lowest bits.
  constexpr double kShifter = 0x1.8p52 + 1023;
  x = select(test(abs(x), OGT, kLimit),
             apply<math::CopySignOp>(like(x, kLimit), x), x);
  Value shifted = plus(x, kShifter), bits = getBits(shifted);
  Value series = sumSeries(
      apply<arith::SubFOp>(x, plus(shifted, -kShifter)), 10, [](int i) {
        return std::pow(std::numbers::ln2, i) / std::tgamma(i + 1);
      });
  Value power = convert<arith::BitcastOp>(
      apply<arith::ShLIOp>(bits, constantLike(bits, 52)), getF64Type());
  return narrow(apply<arith::MulFOp>(series, power));
}

/// Stays in `f32`. Two factors make the power of two, which may be subnormal.
Value Expander::getShortExp2(Value x) {
  constexpr double kLimit = 200;
  x = select(test(abs(x), OGT, kLimit),
             apply<math::CopySignOp>(like(x, kLimit), x), x);
  Value whole = apply<math::RoundEvenOp>(x);
  Value result = sumSeries(apply<arith::SubFOp>(x, whole), 8, [](int i) {
    return std::pow(std::numbers::ln2, i) / std::tgamma(i + 1);
  });
  Value half = apply<math::FloorOp>(times(whole, 0.5));
  for (Value exponent : {half, apply<arith::SubFOp>(whole, half)}) {
    // Adding this leaves the biased exponent in the lowest bits.
    Value bits = getBits(plus(exponent, 0x1.8p23 + 127));
    result = apply<arith::MulFOp>(
        result,
        convert<arith::BitcastOp>(
            apply<arith::ShLIOp>(bits, constantLike(bits, 23)), getF32Type()));
  }
  return result;
}

Value Expander::getErfc(Value x) {
  // With `t = 2 / (2 + x)`, fitted to `erfc(x) exp(x^2) / t` in powers of
  // `t - 1/2`, up to where `erfc` rounds to 0.
  static constexpr double kTerms[] = {
      0.510791361,  0.687160909,  0.558943033,  0.145743608,   -0.172022521,
      -0.102963351, 0.0973733068, 0.0464865714, -0.0677310228, 0.0119818682};
  Value t = apply<arith::DivFOp>(like(x, 2), plus(abs(x), 2));
  Value square = apply<arith::MulFOp>(widen(x), widen(x));
  Value tail = apply<arith::MulFOp>(
      apply<arith::MulFOp>(t, sumSeries(plus(t, -0.5), kTerms)),
      getExp2(times(square, -std::numbers::log2e)));
  return select(test(x, OLT, 0), plus(apply<arith::NegFOp>(tail), 2), tail);
}

Value Expander::expand() {
  Value x = op->getOperand(0), y = op->getOperands().back();
  auto isHuge = [&](Value value) {
    return test(abs(value), UGE, kMaxQuotient);
  };
  auto hasNoLogarithm = [&] {
    return apply<arith::OrIOp>(test(x, ULE, 0), test(x, OEQ, INFINITY));
  };
  auto getLeg = [&] {
    return apply<math::SqrtOp>(fma(apply<arith::NegFOp>(x), x, like(x, 1)));
  };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case<math::SinOp, math::CosOp, math::TanOp>([&](auto) {
        auto [sine, cosine] = getSineAndCosine(x);
        if (isa<math::TanOp>(op))
          sine = apply<arith::DivFOp>(sine, cosine);
        return unlessRare(isHuge(x), isa<math::CosOp>(op) ? cosine : sine);
      })
      .Case([&](math::ErfcOp) { return getErfc(x); })
      .Case([&](math::AtanOp) { return getAngle(x, like(x, 1)); })
      .Case([&](math::Atan2Op) { return getAngle(x, y); })
      .Case([&](math::AsinOp) { return getAngle(x, getLeg()); })
      .Case([&](math::AcosOp) { return getAngle(getLeg(), x); })
      .Case([&](math::AtanhOp) {
        Value ratio = apply<arith::DivFOp>(times(abs(x), -2), plus(abs(x), -1));
        ratio = select(test(abs(x), OEQ, 1), like(x, INFINITY), ratio);
        return apply<math::CopySignOp>(times(apply<math::Log1pOp>(ratio), 0.5),
                                       x);
      })
      .Case<math::Log2Op, math::Log10Op>([&](auto) {
        double factor = isa<math::Log10Op>(op) ? std::log10(2.0) : 1;
        return unlessRare(hasNoLogarithm(), narrow(times(getLog2(x), factor)));
      })
      .Case([&](math::Exp2Op) { return getShortExp2(x); })
      .Case([&](math::PowFOp) {
        return unlessRare(apply<arith::OrIOp>(hasNoLogarithm(), isHuge(y)),
                          getExp2(apply<arith::MulFOp>(getLog2(x), widen(y))));
      })
      .Case([&](arith::RemFOp) {
        Value whole =
            apply<math::TruncOp>(apply<arith::DivFOp>(widen(x), widen(y)));
        Value rest =
            narrow(fma(apply<arith::NegFOp>(whole), widen(y), widen(x)));
        return unlessRare(
            apply<arith::OrIOp>(isHuge(whole), test(abs(y), OEQ, INFINITY)),
            apply<math::CopySignOp>(rest, x));
      })
      .Default(Value());
}

void quantopt::expandTranscendentals(ModuleOp module) {
  module.walk([](Operation *op) {
    if ((isa<arith::RemFOp>(op) ||
         isa_and_present<math::MathDialect>(op->getDialect())) &&
        getElementTypeOrSelf(op->getResult(0)).isF32())
      if (Value result = Expander(op).expand())
        IRRewriter(op).replaceOp(op, result);
  });
}
