//===- FixedPointBody.cpp - Float scalar code as scaled integers ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FixedPointBody.h"

#include "FixedPointFunctions.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

static std::optional<double> getConstant(Value value) {
  if (auto attr = dyn_cast_if_present<FloatAttr>(getUniform(value)))
    return attr.getValueAsDouble();
  return std::nullopt;
}

void FixedPointBody::bindInput(Value element, Value integer,
                               const Scaled &tensor) {
  Scaled value = tensor;
  value.integers = i.center(integer, tensor.isSigned, tensor.zeroPoint);
  value.zeroPoint = 0;
  value.isSigned = true;
  value.source = tensor.integers;
  floats[element] = value;
}

void FixedPointBody::bindAccumulator(Value element, Value integer) {
  accumulators[element] = integer;
}

std::optional<Scaled> FixedPointBody::lookUp(Value value) {
  if (auto found = floats.find(value); found != floats.end())
    return found->second;
  std::optional<double> real = getConstant(value);
  if (!real || !(std::abs(*real) < Scaled::kHuge))
    return std::nullopt;
  int64_t sign = (*real > 0) - (*real < 0);
  return Scaled{i.constant(sign), sign == 0 ? 1 : std::abs(*real), sign, sign};
}

std::optional<Scaled> FixedPointBody::lookUpOperand(Value value) {
  std::optional<Scaled> exact = lookUp(value);
  return exact ? std::optional(shrink(*exact)) : std::nullopt;
}

Scaled FixedPointBody::rescale(Scaled value, double scale) {
  if (scale == value.scale)
    return value;
  double factor = value.scale / scale;
  // Bounds move outwards by a step, for the fraction's rounding, but keep their
  // side of zero.
  auto move = [&](int64_t bound, int direction) -> int64_t {
    int64_t moved = std::llround(static_cast<double>(bound) * factor);
    return moved == 0 && bound * direction <= 0 ? 0 : moved + direction;
  };
  return {i.multiply(value.integers, FixedPoint::get(factor), Rounds::Once),
          scale, move(value.low, -1), move(value.high, 1)};
}

/// Drops at least `shift` bits, and as many as it takes to stay within `limit`.
Scaled FixedPointBody::shrink(Scaled value, int64_t limit, int shift) {
  if (shift == 0 && value.getBound() <= limit)
    return value;
  while (value.getBound() >> shift >= limit)
    ++shift;
  return {i.multiplyAndShift(value.integers, i.constant(1), shift),
          std::ldexp(value.scale, shift), value.low >> shift,
          value.high == 0 ? 0 : (value.high >> shift) + 1};
}

std::optional<Scaled> FixedPointBody::adapt(Value value, Scaled &other) {
  if (Value sum = accumulators.lookup(value))
    return floats
        .try_emplace(value, Scaled{sum, other.scale, other.low, other.high})
        .first->second;
  std::optional<double> real = getConstant(value);
  if (!real || std::isnan(*real))
    return std::nullopt;
  int64_t integer = other.encode(*real);
  if (std::abs(*real) >= Scaled::kHuge) {
    // An infinity, as in a mask, lies far beyond all other values, and leaves
    // room for a difference.
    other = shrink(other, 1 << 18);
    integer = *real < 0 ? -(1 << 28) : 1 << 28;
  } else if (*real != 0 && (std::abs(integer) < 1 << 16 ||
                            std::abs(integer) == Scaled::kLimit)) {
    return std::nullopt;
  }
  return Scaled{i.constant(integer), other.scale, integer, integer};
}

std::optional<std::pair<Scaled, Scaled>> FixedPointBody::align(Value lhs,
                                                               Value rhs) {
  std::optional<Scaled> a = lookUpOperand(lhs), b = lookUpOperand(rhs);
  if (std::optional<Scaled> adapted = a ? adapt(rhs, *a) : std::nullopt)
    b = adapted;
  else if (std::optional<Scaled> other = b ? adapt(lhs, *b) : std::nullopt)
    a = other;
  if (!a || !b)
    return std::nullopt;
  if (a->scale == b->scale)
    return {{*a, *b}};
  if (accumulators.contains(lhs) || accumulators.contains(rhs))
    return std::nullopt;
  double scale =
      std::max(a->getRealBound(), b->getRealBound()) * 4 / Scaled::kLimit;
  Scaled first = rescale(*a, scale);
  return {{first, rescale(*b, scale)}};
}

std::optional<Scaled> FixedPointBody::accumulate(Value accumulator,
                                                 Value term) {
  std::optional<Scaled> exact = lookUp(term);
  if (!exact || floats.contains(accumulator) || numTerms == 0 ||
      numTerms > Scaled::kLimit >> 8)
    return std::nullopt;
  Value sum = accumulators.at(accumulator);
  Scaled small = shrink(*exact, INT32_MAX / numTerms, exact->sumShift);
  floats[accumulator] = {sum, small.scale};
  return Scaled{.integers = i.apply<arith::AddIOp>(sum, small.integers),
                .scale = small.scale,
                .low = std::min<int64_t>(small.low, 0) * numTerms,
                .high = std::max<int64_t>(small.high, 0) * numTerms,
                .sumOf = exact->source};
}

std::optional<Scaled> FixedPointBody::add(Operation *op, bool subtracts) {
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (accumulators.contains(rhs))
    std::swap(lhs, rhs);
  if (accumulators.contains(lhs))
    return subtracts ? std::nullopt : accumulate(lhs, rhs);
  auto operands = align(lhs, rhs);
  if (!operands)
    return std::nullopt;
  auto [a, b] = *operands;
  if (!subtracts)
    return Scaled{i.apply<arith::AddIOp>(a.integers, b.integers), a.scale,
                  a.low + b.low, a.high + b.high};
  bool isBelowMaximum = a.source && a.source == b.maximumOf;
  return Scaled{i.apply<arith::SubIOp>(a.integers, b.integers), a.scale,
                a.low - b.high, isBelowMaximum ? 0 : a.high - b.low};
}

Scaled FixedPointBody::multiplyBy(const Scaled &value, double factor) {
  if (factor > 0)
    return {value.integers, value.scale * factor, value.low, value.high};
  if (factor == 0)
    return {i.constant(0)};
  return {i.apply<arith::SubIOp>(0, value.integers), value.scale * -factor,
          -value.high, -value.low};
}

Scaled FixedPointBody::multiply(const Scaled &lhs, const Scaled &rhs) {
  auto [low, high] = std::minmax({lhs.low * rhs.low, lhs.low * rhs.high,
                                  lhs.high * rhs.low, lhs.high * rhs.high});
  int shift = 0;
  while (std::max(-low, high) >> shift >= Scaled::kLimit)
    ++shift;
  return {i.multiplyAndShift(lhs.integers, rhs.integers, shift),
          std::ldexp(lhs.scale * rhs.scale, shift), low >> shift,
          llvm::divideCeilSigned(high, int64_t{1} << shift)};
}

std::optional<Scaled> FixedPointBody::multiply(Value lhs, Value rhs) {
  if (getConstant(lhs))
    std::swap(lhs, rhs);
  std::optional<Scaled> a = lookUpOperand(lhs), b = lookUpOperand(rhs);
  if (!a || !b)
    return std::nullopt;
  if (std::optional<double> factor = getConstant(rhs))
    return multiplyBy(*a, *factor);
  Scaled product = multiply(*a, *b);
  if (lhs == rhs)
    product.low = std::max<int64_t>(product.low, 0);
  return product;
}

/// Takes a constant divisor, the sum that the dividend is a share of, or a
/// divisor that stays clear of zero.
std::optional<Scaled> FixedPointBody::divide(Value lhs, Value rhs) {
  std::optional<Scaled> a = lookUp(lhs), b = lookUp(rhs);
  if (!a || !b)
    return std::nullopt;
  if (double divisor = getConstant(rhs).value_or(0); divisor != 0)
    return multiplyBy(shrink(*a), 1 / divisor);
  if (a->source && a->source == b->sumOf && a->low >= 0)
    return buildShare(i, *a, *b);
  std::optional<Scaled> inverse = buildReciprocal(i, *b);
  return inverse ? std::optional(multiply(*a, *inverse)) : std::nullopt;
}

/// Converts a minimum, a maximum or a selection.
std::optional<Scaled> FixedPointBody::choose(Operation *op, Value lhs,
                                             Value rhs) {
  bool isMaximum = isa<arith::MaximumFOp, arith::MaxNumFOp>(op);
  if (isMaximum && getConstant(rhs).value_or(0) <= -Scaled::kHuge)
    return lookUp(lhs);
  auto operands = align(lhs, rhs);
  if (!operands)
    return std::nullopt;
  auto [a, b] = *operands;
  Scaled result{{}, a.scale, std::min(a.low, b.low), std::max(a.high, b.high)};
  if (isa<arith::SelectOp>(op)) {
    result.integers = arith::SelectOp::create(
        builder, loc, others.lookupOrDefault(op->getOperand(0)), a.integers,
        b.integers);
    return result;
  }
  if (!isMaximum) {
    result.integers = i.apply<arith::MinSIOp>(a.integers, b.integers);
    result.high = std::min(a.high, b.high);
    return result;
  }
  result.integers = i.apply<arith::MaxSIOp>(a.integers, b.integers);
  result.low = std::max(a.low, b.low);
  if (accumulators.contains(lhs) || accumulators.contains(rhs)) {
    result.maximumOf = a.source ? a.source : b.source;
  } else if (getConstant(rhs)) {
    // With a floor, a maximum or a sum still bounds what went into it.
    result.maximumOf = a.maximumOf;
    result.sumOf = a.sumOf;
    result.keptAxes = a.keptAxes;
  }
  return result;
}

std::optional<Scaled> FixedPointBody::convertFloat(Operation *op) {
  if (isa<arith::AddFOp, arith::SubFOp>(op))
    return add(op, isa<arith::SubFOp>(op));
  if (isa<arith::MulFOp>(op))
    return multiply(op->getOperand(0), op->getOperand(1));
  if (isa<arith::DivFOp>(op))
    return divide(op->getOperand(0), op->getOperand(1));
  if (isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MinimumFOp,
          arith::MinNumFOp, arith::SelectOp>(op))
    return choose(op, op->getOperands().end()[-2], op->getOperands().back());
  if (isa<arith::NegFOp, math::ExpOp, math::SqrtOp, math::RsqrtOp>(op)) {
    std::optional<Scaled> x = lookUpOperand(op->getOperand(0));
    if (!x)
      return std::nullopt;
    if (isa<arith::NegFOp>(op))
      return multiplyBy(*x, -1);
    if (isa<math::ExpOp>(op))
      return buildExponential(builder, loc, *x);
    return buildRoot(i, *x, /*inverts=*/isa<math::RsqrtOp>(op));
  }
  auto extract = dyn_cast<tensor::ExtractOp>(op);
  std::optional<Scaled> tensor =
      extract ? getTensor(extract.getTensor()) : std::nullopt;
  if (!tensor)
    return std::nullopt;
  auto indices = llvm::map_to_vector(extract.getIndices(), [&](Value index) {
    return others.lookupOrDefault(index);
  });
  bindInput(extract,
            tensor::ExtractOp::create(builder, loc, tensor->integers, indices),
            *tensor);
  // It may be any element, so no maximum or sum is known to cover it.
  Scaled &element = floats[extract];
  element.source = {};
  element.forgetReduction();
  return element;
}

LogicalResult FixedPointBody::compare(arith::CmpFOp op) {
  // There is no NaN, so ordered and unordered tests are the same.
  using Predicate = arith::CmpIPredicate;
  auto predicate = StringSwitch<std::optional<Predicate>>(
                       stringifyEnum(op.getPredicate()).drop_front())
                       .Case("eq", Predicate::eq)
                       .Case("ne", Predicate::ne)
                       .Case("lt", Predicate::slt)
                       .Case("le", Predicate::sle)
                       .Case("gt", Predicate::sgt)
                       .Case("ge", Predicate::sge)
                       .Default(std::nullopt);
  auto operands = align(op.getLhs(), op.getRhs());
  if (!predicate || !operands)
    return failure();
  others.map(op.getResult(), arith::CmpIOp::create(builder, loc, *predicate,
                                                   operands->first.integers,
                                                   operands->second.integers)
                                 .getResult());
  return success();
}

LogicalResult FixedPointBody::convert(Operation *op) {
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return compare(comparison);
  if (llvm::none_of(op->getResultTypes(), llvm::IsaPred<FloatType>)) {
    if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<FloatType>))
      return failure();
    builder.clone(*op, others);
    return success();
  }
  if (isa<arith::ConstantOp>(op))
    return success();
  std::optional<Scaled> result = convertFloat(op);
  if (result)
    floats[op->getResult(0)] = *result;
  return success(result.has_value());
}
