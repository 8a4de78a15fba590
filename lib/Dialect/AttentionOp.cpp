//===- AttentionOp.cpp - Two products around a softmax --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Whether `block` takes `arguments`, and yields a `result` by scalar ops.
static bool isScalarFunction(Block &block, TypeRange arguments, Type result) {
  auto yield =
      dyn_cast_if_present<YieldOp>(block.empty() ? nullptr : &block.back());
  return yield && block.getArgumentTypes() == arguments &&
         yield.getOperandTypes() == TypeRange(result) &&
         llvm::all_of(block.without_terminator(),
                      [](Operation &op) { return isEpilogueOp(&op); });
}

static bool isBytes(EncodingAttr params, Type storage) {
  return params && params.isPerTensor() && params.getBits() <= 8 &&
         storage.isInteger(8);
}

LogicalResult AttentionOp::verify() {
  // attention_c1
  size_t rank = getType().getRank();
  auto tensors = getOperation()->getOpOperands().drop_back(getSizes().size());
  auto fitsMap = [&](OpOperand &tensor) {
    AffineMap map = getMap(tensor);
    return map.getNumDims() == rank + 1 && map.getNumSymbols() == 0 &&
           map.getNumResults() ==
               cast<ShapedType>(tensor.get().getType()).getRank();
  };
  if (rank < 2 || getSizes().size() != rank ||
      getType().isDynamicDim(rank - 1) || getMaps().size() != tensors.size() ||
      !llvm::all_of(tensors, fitsMap))
    return emitOpError("expected a static last axis, ")
           << rank << " sizes, and for each tensor a map from " << rank + 1
           << " loops to its indices";

  // attention_c2
  Builder b(getContext());
  Type f32 = b.getF32Type(), byte = b.getI8Type();
  SmallVector<Type> arguments = {getQueryParams() ? b.getI32Type() : f32,
                                 b.getIndexType(), b.getIndexType()};
  for (Value extra : getExtras())
    arguments.push_back(getElementTypeOrSelf(extra));
  Type weight = getWeightParams() ? byte : f32;
  if (!isScalarFunction(getScore().front(), arguments, f32) ||
      !(getWeight().empty()
            ? weight == f32
            : isScalarFunction(getWeight().front(), f32, weight)))
    return emitOpError("expected scalar regions from (")
           << arguments << ") to f32, and from f32 to " << weight;

  // attention_c3
  auto isPair = [](EncodingAttr lhs, Type lhsType, EncodingAttr rhs,
                   Value tensor) {
    return (!lhs && !rhs) || (isBytes(lhs, lhsType) &&
                              isBytes(rhs, getElementTypeOrSelf(tensor)));
  };
  if (!isPair(getQueryParamsAttr(), getElementTypeOrSelf(getQueries()),
              getKeyParamsAttr(), getKeys()) ||
      !isPair(getWeightParamsAttr(), weight, getValueParamsAttr(),
              getValues()) ||
      getType().getElementType().isF32() == getValueParams().has_value())
    return emitOpError(
        "expected each product to be of floats, or of bytes with "
        "an encoding for each whole tensor");

  // attention_c4
  if (getNarrow() && (getQueryParams() || !getWeight().empty()))
    return emitOpError("expected 'narrow' only for plain products of floats");
  return success();
}

LogicalResult
AttentionOp::reifyResultShapes(OpBuilder &builder,
                               ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
  for (auto [declared, size] :
       llvm::zip_equal(getType().getShape(), getSizes()))
    sizes.push_back(ShapedType::isStatic(declared)
                        ? OpFoldResult(builder.getIndexAttr(declared))
                        : size);
  return success();
}
