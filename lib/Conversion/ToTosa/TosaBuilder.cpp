//===- TosaBuilder.cpp - TOSA ops in one line each ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TosaBuilder.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Tosa/IR/TargetEnv.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

Shape TosaBuilder::getCommonShape(ValueRange tensors) {
  Shape common(getShape(tensors[0]));
  for (Value tensor : tensors)
    for (auto [size, own] : llvm::zip_equal(common, getShape(tensor)))
      size = std::max(size, own);
  return common;
}

Value TosaBuilder::shapeOperand(ArrayRef<int64_t> sizes) {
  auto type = tosa::shapeType::get(builder.getContext(),
                                   static_cast<int>(sizes.size()));
  return tosa::ConstShapeOp::create(builder, loc, type,
                                    builder.getIndexTensorAttr(sizes));
}

Value TosaBuilder::constant(ElementsAttr values) {
  return tosa::ConstOp::create(builder, loc, values.getType(), values);
}

Value TosaBuilder::constant(ArrayRef<int64_t> shape, Type element,
                            ArrayRef<int64_t> values) {
  if (isa<FloatType>(element))
    return floats(shape, element, llvm::to_vector_of<double>(values));
  auto integers = llvm::map_to_vector(values, [&](int64_t value) {
    return APInt(64, value).trunc(element.getIntOrFloatBitWidth());
  });
  return constant(
      DenseElementsAttr::get(RankedTensorType::get(shape, element), integers));
}

Value TosaBuilder::floats(ArrayRef<int64_t> shape, Type element,
                          ArrayRef<double> values) {
  auto reals = llvm::map_to_vector(values, [&](double value) {
    return FloatAttr::get(element, value).getValue();
  });
  return constant(
      DenseElementsAttr::get(RankedTensorType::get(shape, element), reals));
}

Value TosaBuilder::integerLike(Value tensor, int64_t value) {
  return constant(Shape(getRank(tensor), 1), getElementTypeOrSelf(tensor),
                  value);
}

Value TosaBuilder::floatLike(Value tensor, double value) {
  return floats(Shape(getRank(tensor), 1), getElementTypeOrSelf(tensor), value);
}

Value TosaBuilder::add(Value integers, int64_t addend) {
  return addend == 0
             ? integers
             : binary<tosa::AddOp>(integers, integerLike(integers, addend));
}

Value TosaBuilder::multiply(Value lhs, Value rhs, int64_t shift) {
  return binary<tosa::MulOp>(lhs, rhs, constant(1, getInteger(8), shift));
}

Value TosaBuilder::select(Value condition, Value onTrue, Value onFalse) {
  return create<tosa::SelectOp>(getCommonShape({condition, onTrue, onFalse}),
                                getElementTypeOrSelf(onTrue), condition, onTrue,
                                onFalse);
}

Value TosaBuilder::convert(Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return create<tosa::CastOp>(getShape(tensor), element, tensor);
}

Value TosaBuilder::clamp(Value integers, int64_t low, int64_t high) {
  unsigned bits = getBits(integers);
  bool raises = low > llvm::minIntN(bits), lowers = high < llvm::maxIntN(bits);
  if (bits <= 16 && (raises || lowers))
    return unary<tosa::ClampOp>(integers,
                                builder.getIntegerAttr(getInteger(bits), low),
                                builder.getIntegerAttr(getInteger(bits), high));
  if (raises)
    integers = binary<tosa::MaximumOp>(integers, integerLike(integers, low));
  if (lowers)
    integers = binary<tosa::MinimumOp>(integers, integerLike(integers, high));
  return integers;
}

/// Reads `tensor` with the given strides, if it is a constant.
static ElementsAttr rearrange(Value tensor, ArrayRef<int64_t> shape,
                              ArrayRef<int64_t> strides, int64_t offset = 0) {
  std::optional<ConstantData> data = ConstantData::get(tensor);
  if (!data)
    return {};
  size_t size = getElementSize(getElementTypeOrSelf(tensor));
  return makeConstant(data->getType().clone(shape),
                      [&](MutableArrayRef<char> bytes) {
                        copyStrided(data->getBytes().data() + offset * size,
                                    bytes.data(), size, shape, strides);
                      });
}

Value TosaBuilder::reshape(Value tensor, ArrayRef<int64_t> shape) {
  if (getShape(tensor) == shape)
    return tensor;
  if (ElementsAttr folded = rearrange(tensor, shape, computeStrides(shape)))
    return constant(folded);
  return create<tosa::ReshapeOp>(shape, getElementTypeOrSelf(tensor), tensor,
                                 shapeOperand(shape));
}

Value TosaBuilder::transpose(Value tensor, ArrayRef<int64_t> permutation) {
  Shape shape = applyPermutation(getShape(tensor), permutation);
  if (llvm::is_sorted(llvm::filter_to_vector(permutation, [&](int64_t axis) {
        return getShape(tensor)[axis] != 1;
      })))
    return reshape(tensor, shape);
  if (ElementsAttr folded = rearrange(
          tensor, shape,
          applyPermutation(computeStrides(getShape(tensor)), permutation)))
    return constant(folded);
  return create<tosa::TransposeOp>(shape, getElementTypeOrSelf(tensor), tensor,
                                   llvm::to_vector_of<int32_t>(permutation));
}

Value TosaBuilder::broadcast(Value tensor, ArrayRef<int64_t> shape) {
  if (getShape(tensor) == shape)
    return tensor;
  Shape repeats(shape);
  for (auto [count, size] : llvm::zip_equal(repeats, getShape(tensor)))
    count /= size;
  return create<tosa::TileOp>(shape, getElementTypeOrSelf(tensor), tensor,
                              shapeOperand(repeats));
}

Value TosaBuilder::slice(Value tensor, int64_t axis, int64_t start,
                         int64_t size) {
  Shape shape(getShape(tensor)), starts(shape.size());
  if (shape[axis] == size)
    return tensor;
  Shape strides = computeStrides(shape);
  shape[axis] = size;
  starts[axis] = start;
  if (ElementsAttr folded =
          rearrange(tensor, shape, strides, start * strides[axis]))
    return constant(folded);
  Value first = shapeOperand(starts);
  return create<tosa::SliceOp>(shape, getElementTypeOrSelf(tensor), tensor,
                               first, shapeOperand(shape));
}

Value TosaBuilder::pad(Value tensor, ArrayRef<int64_t> low,
                       ArrayRef<int64_t> high, Value fill) {
  Shape shape(getShape(tensor)), amounts;
  for (auto [size, before, after] : llvm::zip_equal(shape, low, high)) {
    size += before + after;
    amounts.append({before, after});
  }
  if (getShape(tensor) == ArrayRef(shape))
    return tensor;
  fill = reshape(fill, 1);
  return create<tosa::PadOp>(shape, getElementTypeOrSelf(tensor), tensor,
                             shapeOperand(amounts), fill);
}

Value TosaBuilder::concatenate(ValueRange tensors, int64_t axis) {
  if (tensors.size() == 1)
    return tensors[0];
  constexpr size_t kLongest = tosa::TOSA_LEVEL_EIGHTK.MAX_TENSOR_LIST_SIZE;
  if (tensors.size() > kLongest) {
    SmallVector<Value> fewer = {
        concatenate(tensors.take_front(kLongest), axis)};
    llvm::append_range(fewer, tensors.drop_front(kLongest));
    return concatenate(fewer, axis);
  }
  Shape shape(getShape(tensors[0]));
  for (Value tensor : tensors.drop_front())
    shape[axis] += getShape(tensor)[axis];
  return create<tosa::ConcatOp>(shape, getElementTypeOrSelf(tensors[0]),
                                tensors, static_cast<uint32_t>(axis));
}

Value TosaBuilder::gather(Value tensor, ValueRange indices) {
  Value position = indices[0];
  for (auto [index, size] :
       llvm::drop_begin(llvm::zip_equal(indices, getShape(tensor))))
    position = binary<tosa::AddOp>(
        multiply(position, integerLike(position, size)), index);
  int64_t count = llvm::product_of(getShape(position));
  // TOSA gathers no booleans.
  Type element = getElementTypeOrSelf(tensor);
  Type stored = element.isInteger(1) ? getInteger(8) : element;
  Value values = reshape(convert(tensor, stored),
                         {1, llvm::product_of(getShape(tensor)), 1});
  Value picked = create<tosa::GatherOp>({1, count, 1}, stored, values,
                                        reshape(position, {1, count}));
  return convert(reshape(picked, getShape(position)), element);
}
