//===- BlockOps.cpp - Casts with a scale for each block -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

//===----------------------------------------------------------------------===//
// BlockLayout
//===----------------------------------------------------------------------===//

AffineMap BlockLayout::getSizeMap(MLIRContext *context) const {
  SmallVector<AffineExpr> results;
  for (auto [dim, size] : llvm::enumerate(block))
    results.push_back(getAffineDimExpr(dim, context).ceilDiv(size));
  if (isColumnMajor)
    results = {results[1],
               results[0].ceilDiv(kColumnAlignment) * kColumnAlignment};
  return AffineMap::get(block.size(), 0, results, context);
}

RankedTensorType BlockLayout::getScaleType(ShapedType type,
                                           Type elementType) const {
  AffineMap map = getSizeMap(type.getContext());
  auto known = llvm::map_to_vector(
      type.getShape(), [](int64_t size) { return std::max<int64_t>(size, 0); });
  auto shape = map.compose(known);
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      shape[isColumnMajor ? 1 - dim : dim] = ShapedType::kDynamic;
  return RankedTensorType::get(shape, elementType);
}

SmallVector<OpFoldResult> BlockLayout::buildScaleSizes(OpBuilder &builder,
                                                       Value tensor) const {
  return affine::makeComposedFoldedMultiResultAffineApply(
      builder, tensor.getLoc(), getSizeMap(builder.getContext()),
      tensor::getMixedSizes(builder, tensor.getLoc(), tensor));
}

//===----------------------------------------------------------------------===//
// BlockCastOpInterface
//===----------------------------------------------------------------------===//

LogicalResult quantopt::detail::verifyBlockCast(BlockCastOpInterface op) {
  RankedTensorType type = op.getCodes().getType();
  // encode_c2
  if (failed(
          op.getParams().verifyBlocks([&] { return op.emitOpError(); }, type)))
    return failure();
  BlockLayout layout = op.getLayout();
  // encode_c3
  if (layout.isColumnMajor && type.getRank() != 2)
    return op.emitOpError("expected a matrix for column_major scales");
  // encode_c4
  RankedTensorType scales =
      layout.getScaleType(type, op.getParams().getScaleType());
  if (op.getScales().getType() != scales)
    return op.emitOpError("expected scales of type ")
           << scales << ", but got " << op.getScales().getType();
  // encode_c5
  auto zeroPoints = op.getZeroPoints();
  if (static_cast<bool>(zeroPoints) !=
          op.getParams().getBlockFormat().hasZeroPoints() ||
      (zeroPoints && (layout.isColumnMajor ||
                      zeroPoints.getType().getShape() != scales.getShape())))
    return op.emitOpError("expected row-major zero points of the scales' shape "
                          "for unsigned integers, and none otherwise");
  return success();
}

/// Calls `visit(elementIndex, scaleIndex)` for each element.
template <typename Visitor>
static void walkBlocks(ShapedType type, const BlockLayout &layout,
                       const Visitor &visit) {
  ArrayRef<int64_t> shape = type.getShape();
  int64_t size = ShapedType::getNumElements(shape);
  SmallVector<int64_t> elementStrides = computeStrides(shape);
  SmallVector<int64_t> strides = computeStrides(
      layout.getScaleType(type, type.getElementType()).getShape());
  if (layout.isColumnMajor)
    std::swap(strides[0], strides[1]);
  for (int64_t row = 0; row < size; row += shape.back()) {
    int64_t scale = 0;
    for (size_t dim = 0; dim + 1 < shape.size(); ++dim)
      scale += row / elementStrides[dim] % shape[dim] / layout.block[dim] *
               strides[dim];
    for (int64_t column = 0; column < shape.back(); ++column)
      visit(row + column,
            scale + column / layout.block.back() * strides.back());
  }
}

//===----------------------------------------------------------------------===//
// EncodeOp
//===----------------------------------------------------------------------===//

void EncodeOp::build(OpBuilder &builder, OperationState &state, Value floats,
                     EncodingAttr params) {
  auto type = cast<ShapedType>(floats.getType());
  BlockLayout layout{params.getBlockShape(type.getShape())};
  Type byte = builder.getI8Type();
  build(builder, state, type.clone(byte),
        layout.getScaleType(type, params.getScaleType()),
        params.getBlockFormat().hasZeroPoints()
            ? layout.getScaleType(type, byte)
            : Type(),
        floats, params);
}

LogicalResult EncodeOp::reifyResultShapes(OpBuilder &builder,
                                          ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(tensor::getMixedSizes(builder, getLoc(), getFloats()));
  shapes.append(getNumResults() - 1,
                getLayout().buildScaleSizes(builder, getFloats()));
  return success();
}

SmallVector<ElementsAttr, 3>
quantopt::encodeBlocks(EncodingAttr params, const BlockLayout &layout,
                       const ConstantData &floats) {
  BlockFormat format = params.getBlockFormat();
  Type byte = IntegerType::get(params.getContext(), 8);
  ShapedType type = floats.getType().clone(byte);
  std::vector<BlockFormat::Extent> extents(
      layout.getScaleType(type, byte).getNumElements());
  walkBlocks(type, layout, [&](int64_t element, int64_t block) {
    extents[block].add(floats.getFloat(element));
  });
  auto blocks = llvm::map_to_vector(extents, [&](BlockFormat::Extent extent) {
    return format.chooseBlock(extent);
  });

  SmallVector<ElementsAttr, 3> results;
  results.push_back(makeConstant(type, [&](MutableArrayRef<char> bytes) {
    walkBlocks(type, layout, [&](int64_t element, int64_t block) {
      bytes[element] = static_cast<char>(format.encode(
          floats.getFloat(element), extents[block], blocks[block]));
    });
  }));
  auto addResult = [&](Type own, auto member) {
    auto fill = [&](MutableArrayRef<char> bytes) {
      for (int64_t block = 0; block < std::ssize(blocks); ++block)
        setInteger(bytes, own, block, blocks[block].*member);
    };
    results.push_back(makeConstant(layout.getScaleType(type, own), fill));
  };
  addResult(params.getScaleType(), &BlockFormat::Block::scale);
  if (format.hasZeroPoints())
    addResult(byte, &BlockFormat::Block::zeroPoint);
  return results;
}

LogicalResult EncodeOp::fold(FoldAdaptor adaptor,
                             SmallVectorImpl<OpFoldResult> &results) {
  std::optional<ConstantData> floats = ConstantData::get(adaptor.getFloats());
  if (!floats)
    return failure();
  for (Attribute result : encodeBlocks(getParams(), getLayout(), *floats))
    results.push_back(result);
  return success();
}

//===----------------------------------------------------------------------===//
// DecodeOp
//===----------------------------------------------------------------------===//

LogicalResult DecodeOp::reifyResultShapes(OpBuilder &builder,
                                          ReifiedRankedShapedTypeDims &shapes) {
  return detail::reifyOperandShape(*this, builder, shapes);
}

void quantopt::decodeBlocks(EncodingAttr params, const BlockLayout &layout,
                            const ConstantData &codes,
                            const ConstantData &scales,
                            const ConstantData *zeroPoints,
                            function_ref<void(int64_t, float)> store) {
  BlockFormat format = params.getBlockFormat();
  walkBlocks(codes.getType(), layout, [&](int64_t element, int64_t block) {
    store(element,
          format.decode(codes.getInteger(element),
                        {static_cast<uint32_t>(
                             scales.getInteger(block, /*isSigned=*/false)),
                         static_cast<uint8_t>(
                             zeroPoints ? zeroPoints->getInteger(block) : 0)}));
  });
}

ElementsAttr DecodeOp::evaluate() {
  auto unpack = getCodes().getDefiningOp<UnpackOp>();
  std::optional<ConstantData> codes =
      ConstantData::get(unpack ? unpack.getBytes() : getCodes());
  std::optional<ConstantData> scales = ConstantData::get(getScales()),
                              zeroPoints;
  if (getZeroPoints())
    zeroPoints = ConstantData::get(getZeroPoints());
  if (!codes || !scales || (getZeroPoints() && !zeroPoints))
    return {};
  std::vector<char> unpacked;
  if (unpack) {
    unpacked = unpackCodes(unpack.getParams(), *codes, getType().getDimSize(0));
    codes.emplace(unpack.getType(), unpacked);
  }
  Type type = getType().getElementType();
  return makeConstant(getType(), [&](MutableArrayRef<char> bytes) {
    decodeBlocks(getParams(), getLayout(), *codes, *scales,
                 zeroPoints ? &*zeroPoints : nullptr,
                 [&](int64_t element, float value) {
                   setFloat(bytes, type, element, value);
                 });
  });
}
