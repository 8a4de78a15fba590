//===- ConstantLayout.cpp - Transposes and reshapes of constants ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's folders skip resources, which is how real weights arrive.

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::quantopt;

static LogicalResult foldTranspose(linalg::TransposeOp op,
                                   PatternRewriter &rewriter) {
  Attribute source;
  matchPattern(op.getInput(), m_Constant(&source));
  ShapedType type = op.getInit().getType();
  if (!ConstantData::isReadable(source) || !type.hasStaticShape() ||
      type.getNumElements() == 0)
    return rewriter.notifyMatchFailure(op, "not a constant with elements");
  SmallVector<int64_t> strides = applyPermutation(
      computeStrides(op.getInput().getType().getShape()), op.getPermutation());
  ElementsAttr result = deriveConstant(
      type, source,
      llvm::formatv("strides {0}",
                    llvm::make_range(strides.begin(), strides.end())),
      [type, strides](const ConstantData &data, MutableArrayRef<char> bytes) {
        copyStrided(data.getBytes().data(), bytes.data(),
                    getElementSize(type.getElementType()), type.getShape(),
                    strides);
      });
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, result);
  return success();
}

template <typename ReshapeOp>
static LogicalResult foldReshape(ReshapeOp op, PatternRewriter &rewriter) {
  DenseResourceElementsAttr resource;
  if (!matchPattern(op.getSrc(), m_Constant(&resource)) ||
      !op.getType().hasStaticShape())
    return rewriter.notifyMatchFailure(op, "not a resource");
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(
      op,
      DenseResourceElementsAttr::get(op.getType(), resource.getRawHandle()));
  return success();
}

void quantopt::populateConstantLayoutPatterns(RewritePatternSet &patterns) {
  patterns.add(foldTranspose, /*benefit=*/2);
  patterns.add(foldReshape<tensor::CollapseShapeOp>);
  patterns.add(foldReshape<tensor::ExpandShapeOp>);
}
