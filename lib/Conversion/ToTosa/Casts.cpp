//===- Casts.cpp - Rescaling, quantizing and dequantizing -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Casts.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/FixedPoint.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;

static int64_t getHalfRange(unsigned bits) { return -llvm::minIntN(bits); }

/// A factor of 1.
static Factors getUnit() { return {{1 << 30}, {30}}; }

namespace {

/// The input or the result of a `tosa.rescale`.
struct Side {
  unsigned bits;
  int64_t zeroPoint = 0;
  bool isUnsigned = false;
};

} // namespace

static Value createRescale(TosaBuilder &b, Value input, const Factors &factors,
                           Side from, Side to) {
  bool hasWideFactors = from.bits <= 32;
  int64_t count = std::ssize(factors.shifts);
  Value multipliers = b.constant(count, b.getInteger(hasWideFactors ? 32 : 16),
                                 factors.multipliers);
  Value shifts = b.constant(count, b.getInteger(8), factors.shifts);
  Value inputZero = b.constant(1, b.getInteger(from.bits), from.zeroPoint);
  Value outputZero = b.constant(1, b.getInteger(to.bits), to.zeroPoint);
  // The first of two roundings drops 31 bits.
  bool roundsTwice =
      factors.roundsTwice && *llvm::max_element(factors.shifts) > 31;
  return b.create<tosa::RescaleOp>(
      getShape(input), b.getInteger(to.bits), input, multipliers, shifts,
      inputZero, outputZero, hasWideFactors,
      roundsTwice ? tosa::RoundingMode::DOUBLE_ROUND
                  : tosa::RoundingMode::SINGLE_ROUND,
      /*per_channel=*/count > 1, from.isUnsigned, to.isUnsigned);
}

//===----------------------------------------------------------------------===//
// Signs
//===----------------------------------------------------------------------===//

Value quantopt::flipSigns(TosaBuilder &b, Value codes, bool toSigned) {
  unsigned bits = getBits(codes);
  if (std::optional<ConstantData> data = ConstantData::get(codes))
    return b.constant(
        makeConstant(data->getType(), [&](MutableArrayRef<char> bytes) {
          for (int64_t index : llvm::seq(data->size()))
            setInteger(bytes, b.getInteger(bits), index,
                       data->getInteger(index) ^ getHalfRange(bits));
        }));
  Side from{bits}, to{bits};
  (toSigned ? from : to) = {bits, getHalfRange(bits), /*isUnsigned=*/true};
  return createRescale(b, codes, getUnit(), from, to);
}

LogicalResult quantopt::cancelSignFlips(tosa::RescaleOp op,
                                        PatternRewriter &rewriter) {
  auto holds = [](Value operand, int64_t expected) {
    APInt value;
    return matchPattern(operand, m_ConstantInt(&value)) &&
           value == static_cast<uint64_t>(expected);
  };
  auto isFlip = [&](tosa::RescaleOp flip, Value unsignedZero,
                    Value signedZero) {
    return flip.getInput().getType() == flip.getType() &&
           flip.getInputUnsigned() != flip.getOutputUnsigned() &&
           holds(flip.getMultiplier(), getUnit().multipliers[0]) &&
           holds(flip.getShift(), getUnit().shifts[0]) &&
           holds(unsignedZero, getHalfRange(getBits(flip))) &&
           holds(signedZero, 0);
  };
  auto first = op.getInput().getDefiningOp<tosa::RescaleOp>();
  if (!first || !first.getOutputUnsigned() || !op.getInputUnsigned() ||
      !isFlip(first, first.getOutputZp(), first.getInputZp()) ||
      !isFlip(op, op.getInputZp(), op.getOutputZp()))
    return rewriter.notifyMatchFailure(op, "not a flip of a flip");
  rewriter.replaceOp(op, first.getInput());
  return success();
}

Codes Codes::get(TosaBuilder &b, Value values, bool isSigned,
                 int64_t zeroPoint) {
  if (isSigned)
    return {values, zeroPoint};
  return {flipSigns(b, values, /*toSigned=*/true),
          zeroPoint - getHalfRange(getBits(values))};
}

Value Codes::center(TosaBuilder &b, unsigned bits) const {
  if (zeroPoint == 0)
    return b.convert(values, b.getInteger(bits));
  if (getBits(values) == 8 && llvm::isInt<8>(zeroPoint))
    return createRescale(b, values, getUnit(), {8, zeroPoint}, {bits});
  return b.add(b.convert(values, b.getInteger(32)), -zeroPoint);
}

//===----------------------------------------------------------------------===//
// Fixed point
//===----------------------------------------------------------------------===//

bool Factors::allow(const Codes &input) const {
  int64_t least = *llvm::min_element(shifts);
  int64_t reach =
      getHalfRange(getBits(input.values)) + std::abs(input.zeroPoint);
  return least >= 2 && *llvm::max_element(shifts) <= 62 &&
         *llvm::min_element(multipliers) >= 0 &&
         reach <= int64_t{1} << (least - 1);
}

Value quantopt::rescale(TosaBuilder &b, Codes input, const Factors &factors,
                        CodeRange to) {
  // Only bytes can have a zero point, on either side.
  if (input.zeroPoint != 0 &&
      (getBits(input.values) != 8 || !llvm::isInt<8>(input.zeroPoint)))
    input = {input.center(b)};
  Side from{getBits(input.values), input.zeroPoint};
  int64_t offset = to.isSigned ? 0 : getHalfRange(to.bits);
  int64_t zeroPoint = to.grid.zeroPoint - offset;
  bool addsZeroPoint =
      zeroPoint == 0 || (to.bits == 8 && llvm::isInt<8>(zeroPoint));
  Value codes =
      addsZeroPoint
          ? createRescale(b, input.values, factors, from, {to.bits, zeroPoint})
          : b.add(createRescale(b, input.values, factors, from, {32}),
                  zeroPoint);
  codes = b.clamp(codes, to.grid.min - offset, to.grid.max - offset);
  codes = b.convert(codes, b.getInteger(to.bits));
  return to.isSigned ? codes : flipSigns(b, codes, /*toSigned=*/false);
}

Value quantopt::narrowSums(TosaBuilder &b, Value sums, int64_t shift) {
  return rescale(b, {sums}, {{1 << 14}, {14 + shift}});
}

static bool hasOneZeroPoint(EncodingAttr params) {
  return llvm::all_equal(params.getZeroPoints());
}

/// Computes `Grid::requantizeInFixedPoint`, with channels on the last axis.
static FailureOr<Value> requantize(TosaBuilder &b, Codes input,
                                   EncodingAttr from, EncodingAttr to,
                                   ArrayRef<int64_t> bounds) {
  bool isWide = getBits(input.values) > 32;
  auto getFactor = [&](int64_t channel) {
    return from.getGrid(channel).scale / to.getGrid(channel).scale;
  };
  for (int64_t channel : llvm::seq(isWide ? std::ssize(bounds) : 0))
    if (getFactor(channel) * static_cast<double>(bounds[channel]) > INT32_MAX)
      return b.refuse() << "the 48-bit sums could overflow when they are "
                           "rescaled by "
                        << getFactor(channel);
  Factors factors{.multipliers = {}, .shifts = {}, .roundsTwice = !isWide};
  SmallVector<int64_t> limits;
  for (int64_t channel :
       llvm::seq(std::max(from.getNumChannels(), to.getNumChannels()))) {
    double real = getFactor(channel);
    FixedPoint factor = FixedPoint::get(real).capForCodes();
    factors.multipliers.push_back(isWide ? factor.getWideFraction()
                                         : factor.fraction);
    factors.shifts.push_back(isWide ? std::max(factor.getWideShift(), 2)
                                    : factor.getShift());
    limits.push_back(llvm::maxIntN(std::min(factor.getShift(), 32)));
  }
  // An input past its limit saturates the code either way.
  if (!isWide && !factors.allow(input)) {
    Value values = input.center(b);
    Shape shape(getRank(values), 1);
    if (limits.size() > 1)
      shape.back() = std::ssize(limits);
    values = b.binary<tosa::MinimumOp>(
        values, b.constant(shape, b.getInteger(32), limits));
    llvm::transform(limits, limits.begin(), std::negate());
    input = {b.binary<tosa::MaximumOp>(
        values, b.constant(shape, b.getInteger(32), limits))};
  }
  return rescale(b, input, factors, CodeRange::get(to));
}

static FailureOr<Value> lowerInFixedPoint(TosaBuilder &b, Value input,
                                          EncodingAttr from, EncodingAttr to,
                                          ArrayRef<int64_t> bounds) {
  ArrayRef<int64_t> axes = (from.isPerTensor() ? to : from).getAxes();
  if (axes.size() > 1 || !hasOneZeroPoint(from) || !hasOneZeroPoint(to))
    return b.refuse() << "expected one zero point, and scales along at most "
                         "one axis";
  auto order = llvm::to_vector(llvm::seq(getRank(input)));
  if (!axes.empty())
    std::swap(order[axes[0]], order.back());
  FailureOr<Value> codes =
      requantize(b,
                 Codes::get(b, b.transpose(input, order), from.getIsSigned(),
                            from.getGrid().zeroPoint),
                 from, to, bounds);
  if (failed(codes))
    return failure();
  return b.transpose(*codes, order);
}

//===----------------------------------------------------------------------===//
// Floating point
//===----------------------------------------------------------------------===//

/// One number for each channel of `params`, in a tensor that broadcasts against
/// `tensor`.
static Value tabulate(TosaBuilder &b, Value tensor, EncodingAttr params,
                      function_ref<double(int64_t)> getNumber) {
  auto numbers =
      llvm::map_to_vector(llvm::seq(params.getNumChannels()), getNumber);
  if (llvm::all_equal(numbers))
    return b.floatLike(tensor, numbers[0]);
  Shape shape(getRank(tensor), 1);
  for (int64_t axis : params.getAxes())
    shape[axis] = getShape(tensor)[axis];
  SmallVector<double> ordered;
  walkStrided(
      shape, getChannelStrides(shape, params.getAxes()),
      [&](int64_t, int64_t channel) { ordered.push_back(numbers[channel]); });
  return b.floats(shape, b.getF32(), ordered);
}

/// Adds `sign` times the zero points that signed codes have.
static Value addZeroPoints(TosaBuilder &b, Value steps, EncodingAttr params,
                           int sign) {
  int64_t offset = params.getIsSigned()
                       ? 0
                       : getHalfRange(params.getStorageType().getWidth());
  if (hasOneZeroPoint(params) && params.getGrid().zeroPoint == offset)
    return steps;
  return b.binary<tosa::AddOp>(
      steps, tabulate(b, steps, params, [&](int64_t channel) {
        return static_cast<double>(
            sign * (params.getGrid(channel).zeroPoint - offset));
      }));
}

/// `f32(code - zeroPoint)`.
static Value toSteps(TosaBuilder &b, Value codes, EncodingAttr params,
                     ArrayRef<int64_t> bounds) {
  if (getBits(codes) > 32) {
    // TOSA converts at most 32 bits to a float, which keeps 24 of them.
    int shift =
        std::max(llvm::bit_width<uint64_t>(*llvm::max_element(bounds)) - 30, 0);
    Value steps = b.convert(narrowSums(b, codes, shift), b.getF32());
    return b.multiply(steps, b.floatLike(steps, std::ldexp(1, shift)));
  }
  codes = Codes::get(b, codes, params.getIsSigned(), 0).values;
  return addZeroPoints(b, b.convert(codes, b.getF32()), params, -1);
}

/// Rounds `steps`, adds the zero points and clamps.
static Value toCodes(TosaBuilder &b, Value steps, EncodingAttr params) {
  // The cast saturates. An odd zero point ahead of it would move the ties.
  steps = b.convert(b.convert(steps, b.getInteger(32)), b.getF32());
  CodeRange to = CodeRange::get(params);
  int64_t offset = to.isSigned ? 0 : getHalfRange(to.bits);
  Value codes =
      b.convert(addZeroPoints(b, steps, params, 1), params.getStorageType());
  codes = b.clamp(codes, to.grid.min - offset, to.grid.max - offset);
  return to.isSigned ? codes : flipSigns(b, codes, /*toSigned=*/false);
}

Cast Cast::get(QuantCastOpInterface op) {
  return {op.getSourceParams(), op.getTargetParams(),
          op.getRounding() == Rounding::FixedPoint,
          getElementTypeOrSelf(op->getResult(0))};
}

FailureOr<Value> Cast::lower(TosaBuilder &b, Value input,
                             ArrayRef<int64_t> bounds) const {
  if (from && !from.getIsSigned() && getBits(input) > 16)
    return b.refuse() << "unsigned codes have at most 16 bits";
  if (isFixedPoint)
    return lowerInFixedPoint(b, input, from, to, bounds);
  Value value =
      from ? toSteps(b, input, from, bounds) : b.convert(input, b.getF32());
  EncodingAttr finest = !to || (from && !from.isPerTensor()) ? from : to;
  value = b.multiply(value, tabulate(b, value, finest, [&](int64_t channel) {
                       return (from ? from.getGrid(channel).scale : 1) /
                              (to ? to.getGrid(channel).scale : 1);
                     }));
  if (!to)
    return b.convert(value, resultElement);
  value = toCodes(b, value, to);
  if (isa<IntegerType>(resultElement))
    return value;
  return Cast{to, {}, /*isFixedPoint=*/false, resultElement}.lower(b, value);
}
