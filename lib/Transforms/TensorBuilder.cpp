//===- TensorBuilder.cpp - Concise building of tensor ops -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

Value TensorBuilder::constant(TypedAttr value) {
  return create<arith::ConstantOp>(value);
}

Value TensorBuilder::constant(Type type, int64_t value) {
  if (isa<FloatType>(type))
    return constant(builder.getFloatAttr(type, static_cast<double>(value)));
  return constant(builder.getIntegerAttr(type, value));
}

Value TensorBuilder::zero(Type type) {
  return constant(builder.getZeroAttr(type));
}

Value TensorBuilder::add(Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return create<arith::AddFOp>(lhs, rhs);
  return create<arith::AddIOp>(lhs, rhs);
}

Value TensorBuilder::multiply(Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return create<arith::MulFOp>(lhs, rhs);
  return create<arith::MulIOp>(lhs, rhs);
}

Value TensorBuilder::resize(Value scalar, Type type, bool isSigned) {
  return convertScalarToDtype(builder, loc, scalar, type, !isSigned);
}

SmallVector<OpFoldResult> TensorBuilder::getSizes(Value tensor) {
  return tensor::getMixedSizes(builder, loc, tensor);
}

OpFoldResult TensorBuilder::getShortfall(OpFoldResult size, int64_t unit) {
  return affine::makeComposedFoldedAffineApply(
      builder, loc, (-builder.getAffineSymbolExpr(0)) % unit, size);
}

AffineMap TensorBuilder::getIdentity(Value tensor) {
  return builder.getMultiDimIdentityMap(
      cast<ShapedType>(tensor.getType()).getRank());
}

Value TensorBuilder::empty(ArrayRef<OpFoldResult> sizes, Type elementType) {
  return create<tensor::EmptyOp>(sizes, elementType);
}

Value TensorBuilder::fill(ArrayRef<OpFoldResult> sizes, Value scalar) {
  return create<linalg::FillOp>(scalar, empty(sizes, scalar.getType()))
      .getResult(0);
}

Value TensorBuilder::castTo(Value tensor, Type type) {
  return tensor.getType() == type ? tensor
                                  : create<tensor::CastOp>(type, tensor);
}

Value TensorBuilder::transpose(Value tensor, ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return tensor;
  Value init = empty(applyPermutation(getSizes(tensor), permutation),
                     getElementTypeOrSelf(tensor));
  if (tensor.getDefiningOp<tensor::EmptyOp>())
    return init;
  return create<linalg::TransposeOp>(tensor, init, permutation)->getResult(0);
}

static SmallVector<ReassociationIndices> pairLastAxes(int64_t mergedRank) {
  SmallVector<ReassociationIndices> groups;
  for (int64_t dim : llvm::seq(mergedRank))
    groups.push_back({dim});
  groups.back().push_back(mergedRank);
  return groups;
}

Value TensorBuilder::splitLastAxis(Value tensor, int64_t groups) {
  auto type = cast<ShapedType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape.insert(shape.end() - 1, groups);
  if (groups > 1)
    shape.back() /= groups;
  return create<tensor::ExpandShapeOp>(type.clone(shape), tensor,
                                       pairLastAxes(type.getRank()));
}

Value TensorBuilder::mergeLastAxes(Value tensor) {
  return create<tensor::CollapseShapeOp>(
      tensor, pairLastAxes(cast<ShapedType>(tensor.getType()).getRank() - 1));
}

Value TensorBuilder::pad(Value tensor, ArrayRef<int64_t> low,
                         ArrayRef<int64_t> high, Value scalar) {
  auto isZero = [](int64_t amount) { return amount == 0; };
  if (llvm::all_of(low, isZero) && llvm::all_of(high, isZero))
    return tensor;
  MLIRContext *context = builder.getContext();
  return create<tensor::PadOp>(Type(), tensor,
                               getAsIndexOpFoldResult(context, low),
                               getAsIndexOpFoldResult(context, high), scalar);
}

Value TensorBuilder::padInput(LayerOpInterface layer, Value input) {
  LayerGeometry geometry = layer.getGeometry();
  if (geometry.getSpatialRank() == 0)
    return input;
  auto surround = [](ArrayRef<int64_t> spatial) {
    SmallVector<int64_t> all(spatial.size() + 2);
    llvm::copy(spatial, all.begin() + 1);
    return all;
  };
  EncodingAttr params = layer.getInputParamsAttr();
  Value zeroPoint = constant(getElementTypeOrSelf(input),
                             params ? params.getGrid().zeroPoint : 0);
  return pad(input, surround(geometry.padLow), surround(geometry.padHigh),
             zeroPoint);
}

Value TensorBuilder::generic(ArrayRef<MappedValue> inputs, MappedValue init,
                             BodyFn body) {
  SmallVector<Value> values;
  SmallVector<AffineMap> maps;
  for (MappedValue input : inputs) {
    values.push_back(input.value);
    maps.push_back(input.map);
  }
  maps.push_back(init.map);
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop : llvm::seq(init.map.getNumDims()))
    iterators.push_back(init.map.isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  return create<linalg::GenericOp>(init.value.getType(), values, init.value,
                                   maps, iterators,
                                   [&](OpBuilder &, Location, ValueRange args) {
                                     create<linalg::YieldOp>(body(args));
                                   })
      .getResult(0);
}

Value TensorBuilder::map(Value tensor, ArrayRef<MappedValue> others,
                         Type resultElementType, BodyFn body) {
  SmallVector<MappedValue> inputs = {{tensor, getIdentity(tensor)}};
  llvm::append_range(inputs, others);
  Value init = empty(getSizes(tensor), resultElementType);
  return generic(inputs, {init, getIdentity(init)},
                 [&](ValueRange args) { return body(args.drop_back()); });
}

Value TensorBuilder::flipSigns(Value bytes) {
  Type byte = builder.getI8Type();
  return map(bytes, {}, byte, [&](ValueRange args) {
    return create<arith::XOrIOp>(args[0], constant(byte, INT8_MIN));
  });
}

Value TensorBuilder::addTo(Value tensor, MappedValue addend) {
  return map(tensor, addend, getElementTypeOrSelf(tensor),
             [&](ValueRange args) { return add(args[0], args[1]); });
}

Value TensorBuilder::inlineBody(Block &body, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &op : body.without_terminator())
    builder.clone(op, mapping);
  return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
}

void TensorBuilder::addEmptyEpilogue(LayerOpInterface layer, Type sumType) {
  OpBuilder::InsertionGuard guard(builder);
  create<YieldOp>(builder.createBlock(&layer.getEpilogue(), {}, sumType, loc)
                      ->getArgument(0));
}

void TensorBuilder::addToSum(LayerOpInterface layer,
                             function_ref<Value()> build) {
  OpBuilder::InsertionGuard guard(builder);
  BlockArgument partial = layer.getEpilogue().getArgument(0);
  builder.setInsertionPointToStart(partial.getOwner());
  Value whole = add(partial, build());
  partial.replaceAllUsesExcept(whole, whole.getDefiningOp());
}

void TensorBuilder::replace(RewriterBase &rewriter, Operation *op,
                            ValueRange values) {
  SmallVector<Value> results;
  for (auto [value, type] : llvm::zip_equal(values, op->getResultTypes()))
    results.push_back(castTo(value, type));
  rewriter.replaceOp(op, results);
}
