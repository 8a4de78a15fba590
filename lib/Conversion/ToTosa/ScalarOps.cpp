//===- ScalarOps.cpp - Scalar code, applied to whole tensors --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ScalarOps.h"

#include "Arithmetic.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Dialect/Constants.h"
#include "ToFixedPoint/Interpolation.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

Value ScalarLowering::evaluate(AffineExpr expr) {
  Shape sizes(shape), point(loops.size());
  for (auto [size, loop] : llvm::zip_equal(sizes, loops))
    size = expr.isFunctionOfDim(loop) ? size : 1;
  AffineMap map = AffineMap::get(loops.size(), 0, expr);
  SmallVector<int64_t> values;
  for (Shape position : StaticTileOffsetRange(sizes, Shape(sizes.size(), 1))) {
    for (auto [loop, index] : llvm::zip_equal(loops, position))
      point[loop] = index;
    values.push_back(map.compose(point)[0]);
  }
  return b.constant(sizes, b.getInteger(32), values);
}

/// Gives 32 bits to a constant of positions, which front ends hold in 64.
static Value narrowPositions(TosaBuilder &b, Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  std::optional<ConstantData> data = element.isIndex() || element.isInteger(64)
                                         ? ConstantData::get(tensor)
                                         : std::nullopt;
  if (!data)
    return tensor;
  auto values =
      llvm::map_to_vector(llvm::seq(data->size()), [&](int64_t index) {
        return data->getInteger(index);
      });
  return llvm::all_of(values, llvm::isInt<32>)
             ? b.constant(getShape(tensor), b.getInteger(32), values)
             : tensor;
}

void ScalarLowering::bind(Value element, Value operand, AffineMap map) {
  if (!isa<TensorType>(operand.getType()))
    return bind(element, lookUp(operand));
  operand = narrowPositions(b, operand);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true)) {
    auto indices = llvm::map_to_vector(
        map.getResults(), [&](AffineExpr expr) { return evaluate(expr); });
    return bind(element, b.gather(operand, indices));
  }
  // The axes that are read at 0 go first, and those of the loops follow.
  Shape order, sizes;
  for (auto [axis, expr] : llvm::enumerate(map.getResults())) {
    if (isa<AffineDimExpr>(expr))
      continue;
    order.push_back(static_cast<int64_t>(axis));
    operand = b.slice(operand, order.back(), 0, 1);
  }
  for (auto [loop, size] : llvm::zip_equal(loops, shape)) {
    std::optional<unsigned> axis =
        map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
    sizes.push_back(axis ? size : 1);
    if (axis)
      order.push_back(*axis);
  }
  bind(element, b.reshape(b.transpose(operand, order), sizes));
}

Value ScalarLowering::lookUp(Value scalar) {
  if (Value tensor = tensors.lookupOrNull(scalar))
    return tensor;
  Shape ones(shape.size(), 1);
  TypedAttr value = getUniform(scalar);
  assert(value && "a body captures only constants");
  auto type = RankedTensorType::get(ones, value.getType());
  return narrowPositions(
      b, b.constant(DenseElementsAttr::get(type, Attribute(value))));
}

Codes ScalarLowering::lookUpCodes(Value scalar) {
  Value wide = scalar;
  int64_t zeroPoint = 0;
  if (auto difference = scalar.getDefiningOp<arith::SubIOp>())
    if (std::optional<int64_t> rhs = getConstantIntValue(difference.getRhs()))
      std::tie(wide, zeroPoint) = std::pair(difference.getLhs(), *rhs);
  Operation *extension = wide.getDefiningOp();
  if (!isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(extension) ||
      getBits(extension->getOperand(0)) == 1 || getBits(wide) != 32)
    return {lookUp(scalar)};
  Codes codes = Codes::get(b, lookUp(extension->getOperand(0)),
                           isa<arith::ExtSIOp>(extension), zeroPoint);
  return llvm::isIntN(getBits(codes.values), codes.zeroPoint)
             ? codes
             : Codes{lookUp(scalar)};
}

/// The factor of `op`, if it is a constant that `rescale` can apply to `input`.
static std::optional<Factors> getFactors(tosa::ApplyScaleOp op,
                                         const Codes &input) {
  std::optional<int64_t> multiplier = getConstantIntValue(op.getMultiplier()),
                         shift = getConstantIntValue(op.getShift());
  if (!multiplier || !shift)
    return std::nullopt;
  Factors factors{{*multiplier},
                  {*shift},
                  op.getRoundingMode() == tosa::RoundingMode::DOUBLE_ROUND};
  return factors.allow(input) ? std::optional(factors) : std::nullopt;
}

Value ScalarLowering::lowerScale(tosa::ApplyScaleOp op) {
  Codes input = lookUpCodes(op.getValue());
  if (std::optional<Factors> factors = getFactors(op, input))
    return rescale(b, input, *factors);
  std::optional<int64_t> shift = getConstantIntValue(op.getShift());
  if (!shift || op.getRoundingMode() != tosa::RoundingMode::SINGLE_ROUND)
    return {};
  Value value = lookUp(op.getValue());
  if (getConstantIntValue(op.getMultiplier()) == 1 && *shift < 32)
    return b.binary<tosa::ArithmeticRightShiftOp>(
        value, b.integerLike(value, *shift), /*round=*/true);
  return b.multiply(value, lookUp(op.getMultiplier()), *shift);
}

/// Steps from `value` to the first operand of its `OpTy`, if the second is a
/// constant, and returns that.
template <typename OpTy>
static std::optional<int64_t> skipConstantOp(Value &value) {
  auto op = value.getDefiningOp<OpTy>();
  std::optional<int64_t> constant =
      op ? getConstantIntValue(op.getRhs()) : std::nullopt;
  if (constant)
    value = op.getLhs();
  return constant;
}

/// `IntegerBuilder::requantize` writes these ops.
Value ScalarLowering::fuseRescale(arith::TruncIOp op) {
  Value value = op.getIn();
  std::optional<int64_t> high = skipConstantOp<arith::MinSIOp>(value);
  std::optional<int64_t> low = skipConstantOp<arith::MaxSIOp>(value);
  int64_t zeroPoint = skipConstantOp<arith::AddIOp>(value).value_or(0);
  auto scale = value.getDefiningOp<tosa::ApplyScaleOp>();
  unsigned bits = getBits(op);
  if (!scale || !low || !high || *low > *high || (bits != 8 && bits != 16))
    return {};
  bool isSigned = llvm::isIntN(bits, *low) && llvm::isIntN(bits, *high);
  Codes input = lookUpCodes(scale.getValue());
  std::optional<Factors> factors = getFactors(scale, input);
  if (!factors || !(isSigned || (*low >= 0 && llvm::isUIntN(bits, *high))))
    return {};
  return rescale(b, input, *factors,
                 {bits, isSigned, Grid{1, zeroPoint, *low, *high}});
}

Value ScalarLowering::fuseTable(Value result) {
  std::optional<Interpolation> match = Interpolation::match(result);
  if (!match)
    return {};
  Value codes = lookUp(match->code);
  return b.create<tosa::TableOp>(getShape(codes), b.getInteger(32), codes,
                                 match->table);
}

/// Looks up wide entries a byte at a time, since an 8-bit `table` holds bytes.
/// The 256 `entries` are for the signed `codes`, from the lowest.
static Value lookUpBytes(TosaBuilder &b, Value codes, ArrayRef<int64_t> entries,
                         Type element) {
  auto lookUpByte = [&](int64_t shift, int64_t zeroPoint) -> Codes {
    auto bytes = llvm::map_to_vector(
        entries, [&](int64_t entry) { return (entry >> shift) + zeroPoint; });
    return {b.unary<tosa::TableOp>(
                codes, b.constant(std::ssize(bytes), b.getInteger(8), bytes)),
            zeroPoint};
  };
  // Only the highest byte has a sign.
  int64_t shift = element.getIntOrFloatBitWidth() - 8;
  Value result = lookUpByte(shift, 0).values;
  while ((shift -= 8) >= 0) {
    result = b.convert(result, b.getInteger(32));
    result =
        b.binary<tosa::LogicalLeftShiftOp>(result, b.integerLike(result, 8));
    result =
        b.binary<tosa::AddOp>(result, lookUpByte(shift, INT8_MIN).center(b));
  }
  return b.convert(result, element);
}

Value ScalarLowering::lowerExtract(tensor::ExtractOp op) {
  Value table = narrowPositions(b, op.getTensor());
  if (getRank(table) == 0)
    return b.reshape(table, Shape(shape.size(), 1));
  constexpr int64_t kTableSize = 256;
  std::optional<ConstantData> data = ConstantData::get(table);
  if (!data || getShape(table) != ArrayRef(kTableSize) ||
      !llvm::is_contained({8U, 16U, 32U}, getBits(table)) ||
      isa<FloatType>(op.getType()))
    return b.gather(table, llvm::map_to_vector(op.getIndices(), [&](Value at) {
                      return lookUp(at);
                    }));

  // The signed byte that selects an entry is its position, less `offset`.
  Value position = op.getIndices()[0], codes;
  int64_t offset = 0;
  if (auto index = position.getDefiningOp<arith::IndexCastUIOp>();
      index && index.getIn().getType().isInteger(8)) {
    codes = lookUp(index.getIn());
  } else {
    offset = kTableSize / 2;
    codes = b.convert(b.add(lookUp(position), -offset), b.getInteger(8));
  }
  SmallVector<int64_t> entries;
  for (int64_t code = INT8_MIN; code <= INT8_MAX; ++code)
    entries.push_back(data->getInteger(static_cast<uint8_t>(code + offset)));
  return lookUpBytes(b, codes, entries, getElementTypeOrSelf(table));
}

LogicalResult ScalarLowering::lower(Operation *op) {
  // TOSA has no way to report a failed check.
  if (isa<cf::AssertOp>(op) || op->hasTrait<OpTrait::ConstantLike>() ||
      (op->getNumResults() == 1 && tensors.contains(op->getResult(0))))
    return success();
  SmallVector<Value> operands;
  for (Value operand : op->getOperands()) {
    if (isa<TensorType>(operand.getType()))
      continue;
    if (!tensors.contains(operand) && !getUniform(operand))
      return b.refuse() << "'" << op->getName()
                        << "' reads a scalar that is computed elsewhere";
    operands.push_back(lookUp(operand));
  }
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Type type : types)
    if (isa<IntegerType>(type) &&
        !llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                            type.getIntOrFloatBitWidth()))
      return b.refuse() << "it has no such type as " << type;
  // Positions fit in 32 bits. Arithmetic that needs 64 ends in a truncation.
  auto isWide = [](Value value) { return getBits(value) > 32; };
  if (llvm::any_of(operands, isWide) ||
      (isa<arith::TruncIOp>(op) && isWide(op->getOperand(0))))
    return b.refuse() << "'" << op->getName() << "' computes in 64 bits";

  Value result;
  if (auto cast = dyn_cast<QuantCastOpInterface>(op)) {
    result = Cast::get(cast).lower(b, operands[0]).value_or(Value());
    if (!result)
      return failure();
  } else if (auto index = dyn_cast<linalg::IndexOp>(op)) {
    result = evaluate(getAffineDimExpr(index.getDim(), op->getContext()));
  } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    result = lowerExtract(extract);
  } else if (auto scale = dyn_cast<tosa::ApplyScaleOp>(op)) {
    result = lowerScale(scale);
  } else if (auto narrowing = dyn_cast<arith::TruncIOp>(op)) {
    result = fuseRescale(narrowing);
  } else if (isa<arith::AddIOp>(op)) {
    result = fuseTable(op->getResult(0));
  }
  if (!result)
    result = lowerArithmetic(b, op, operands);
  if (!result)
    return b.refuse() << "it has no operator for '" << op->getName() << "'";
  bind(op->getResult(0), result);
  return success();
}
