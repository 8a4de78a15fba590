//===- ShapeChecks.cpp - What dynamic sizes need at run time --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "QuantOpt/Transforms/Transforms.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::quantopt;

LogicalResult quantopt::addSizesFunction(func::FuncOp function,
                                         StringRef name) {
  ImplicitLocOpBuilder b(function.getLoc(), function);
  auto sizes = cast<func::FuncOp>(b.clone(*function));
  sizes.setName(name);
  sizes->setAttr(kSizesOnlyAttr, b.getUnitAttr());
  sizes.removeResAttrsAttr();
  // Assertions, and loops that fill buffers, would keep the data alive.
  sizes.getBody().walk([](Operation *op) {
    if (op->getNumResults() == 0 && !op->hasTrait<OpTrait::IsTerminator>())
      op->erase();
  });

  Operation *terminator = sizes.front().getTerminator();
  b.setInsertionPoint(terminator);
  SmallVector<Value> results;
  for (Value result : terminator->getOperands())
    if (isa<TensorType>(result.getType()))
      llvm::append_range(results,
                         tensor::createDynamicDimValues(b, b.getLoc(), result));
  for (Value size : results)
    cf::AssertOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::sge, size,
                              arith::ConstantIndexOp::create(b, 0)),
        "an input is too small for the model");
  terminator->setOperands(results);
  sizes.setType(b.getFunctionType(sizes.getArgumentTypes(),
                                  ValueRange(results).getTypes()));

  applyPatterns(sizes, {});
  SmallVector<Value> data(sizes.getArguments());
  sizes.walk([&](memref::AllocOp op) { data.push_back(op); });
  for (Value value : data)
    for (Operation *user : value.getUsers())
      if (!isa<tensor::DimOp>(user))
        return emitError(user->getLoc(), "cannot lower '")
               << function.getName()
               << "': the size of a result depends on the data that '"
               << user->getName() << "' reads";
  return success();
}

namespace {

class ShapeChecker {
public:
  explicit ShapeChecker(Operation *op) : b(op->getLoc(), op) {}

  void check(linalg::LinalgOp op);
  void check(LayerOpInterface op);
  void check(DequantizeBlocksOp op) {
    checkScales(op.getScales(), op.getLayout(), getSizes(op.getCodes()));
  }
  void check(tensor::CastOp op);
  void check(tensor::ConcatOp op);
  void check(tensor::ExpandShapeOp op);
  void check(tensor::ReshapeOp op);
  void check(OffsetSizeAndStrideOpInterface op);
  void check(tensor::ExtractOp op) {
    checkIndices(op.getTensor(), op.getIndices());
  }
  void check(tensor::InsertOp op) {
    checkIndices(op.getDest(), op.getIndices());
  }
  void check(memref::LoadOp op) {
    checkIndices(op.getMemRef(), op.getIndices());
  }
  void check(memref::StoreOp op) {
    checkIndices(op.getMemRef(), op.getIndices());
  }

private:
  SmallVector<OpFoldResult> getSizes(Value tensor) {
    if (!isa<RankedTensorType>(tensor.getType()))
      return {};
    return tensor::getMixedSizes(b, b.getLoc(), tensor);
  }
  OpFoldResult multiply(ArrayRef<OpFoldResult> sizes);
  void checkIndices(Value shaped, ValueRange indices);
  void checkScales(Value scales, BlockLayout layout,
                   ArrayRef<OpFoldResult> sizes);
  OpFoldResult apply(AffineExpr expr, ArrayRef<OpFoldResult> operands) {
    return affine::makeComposedFoldedAffineApply(
        b, b.getLoc(), AffineMap::get(operands.size(), 0, expr), operands);
  }
  void require(OpFoldResult lhs, arith::CmpIPredicate predicate,
               OpFoldResult rhs);
  void requireEqual(OpFoldResult lhs, OpFoldResult rhs) {
    require(lhs, arith::CmpIPredicate::eq, rhs);
  }

  ImplicitLocOpBuilder b;
};

} // namespace

void ShapeChecker::require(OpFoldResult lhs, arith::CmpIPredicate predicate,
                           OpFoldResult rhs) {
  // The verifiers have compared the static sizes.
  if (isa<Attribute>(lhs) && isa<Attribute>(rhs))
    return;
  Value left = getValueOrCreateConstantIndexOp(b, b.getLoc(), lhs);
  Value right = getValueOrCreateConstantIndexOp(b, b.getLoc(), rhs);
  cf::AssertOp::create(b, arith::CmpIOp::create(b, predicate, left, right),
                       "the sizes of the inputs do not fit the model");
}

void ShapeChecker::check(linalg::LinalgOp op) {
  if (!op.hasDynamicShape() || !op.hasPureTensorSemantics())
    return;
  SmallVector<OpFoldResult> loops;
  for (const Range &range : op.createLoopRanges(b, b.getLoc()))
    loops.push_back(range.size);
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [expr, size] :
         llvm::zip(map.getResults(), getSizes(operand.get()))) {
      AffineExpr atLastIteration = expr;
      for (unsigned loop : llvm::seq(map.getNumDims()))
        atLastIteration = atLastIteration.replace(b.getAffineDimExpr(loop),
                                                  b.getAffineDimExpr(loop) - 1);
      require(apply(atLastIteration + 1, loops),
              isa<AffineDimExpr>(expr) ? arith::CmpIPredicate::eq
                                       : arith::CmpIPredicate::sle,
              size);
    }
  }
}

void ShapeChecker::checkScales(Value scales, BlockLayout layout,
                               ArrayRef<OpFoldResult> sizes) {
  AffineMap map = layout.getSizeMap(b.getContext());
  for (auto [expr, actual] : llvm::zip(map.getResults(), getSizes(scales)))
    requireEqual(apply(expr, sizes), actual);
}

void ShapeChecker::check(LayerOpInterface op) {
  LayerGeometry geometry = op.getGeometry();
  SmallVector<OpFoldResult> input = getSizes(op.getInput());
  SmallVector<OpFoldResult> weights = getSizes(op.getWeights());
  SmallVector<OpFoldResult> output = op.buildOutputSizes(b);
  AffineExpr size = b.getAffineDimExpr(0);

  size_t firstSpatial = input.size() - 1 - geometry.getSpatialRank();
  for (size_t dim = 0; dim < firstSpatial; ++dim)
    requireEqual(input[dim], output[dim]);
  for (int64_t dim = 0; dim < geometry.getSpatialRank(); ++dim)
    require(output[firstSpatial + dim], arith::CmpIPredicate::ule,
            apply(geometry.countWindows(dim, size), input[firstSpatial + dim]));
  for (int64_t dim = 0; dim < geometry.batchRank; ++dim)
    requireEqual(input[dim], weights[dim]);
  if (op.getPacked()) {
    PanelLayout layout{op.getWeights().getType(), geometry.batchRank};
    requireEqual(
        apply(size.ceilDiv(geometry.groups * layout.getDepth()), input.back()),
        weights[layout.getStepDim()]);
  } else {
    requireEqual(apply(size.floorDiv(geometry.groups), input.back()),
                 weights[weights.size() - 2]);
    requireEqual(output.back(), weights.back());
  }
  if (op.isFP8()) {
    checkScales(op.getScales()[0], {cast<MatmulOp>(*op).getInputBlock()},
                input);
    checkScales(op.getScales()[1], {MatmulOp::kWeightBlock},
                {input.back(), output.back()});
  }
  if (op.getBias())
    requireEqual(output.back(), getSizes(op.getBias()).back());
  for (auto [extra, map] :
       llvm::zip_equal(op.getExtras(), op.getExtraIndexingMaps()))
    for (auto [expr, actual] : llvm::zip(map.getResults(), getSizes(extra)))
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        requireEqual(output[dim.getPosition()], actual);
}

void ShapeChecker::check(tensor::CastOp op) {
  for (auto [actual, promised] :
       llvm::zip(getSizes(op.getSource()), op.getType().getShape()))
    if (ShapedType::isStatic(promised))
      requireEqual(actual, b.getIndexAttr(promised));
}

void ShapeChecker::check(tensor::ConcatOp op) {
  SmallVector<OpFoldResult> first = getSizes(op.getInputs().front());
  for (Value input : op.getInputs().drop_front())
    for (auto [dim, size] : llvm::enumerate(getSizes(input)))
      if (dim != op.getDim())
        requireEqual(first[dim], size);
}

OpFoldResult ShapeChecker::multiply(ArrayRef<OpFoldResult> sizes) {
  OpFoldResult product = b.getIndexAttr(1);
  for (OpFoldResult size : sizes)
    product = affine::makeComposedFoldedAffineApply(
        b, b.getLoc(), b.getAffineSymbolExpr(0) * b.getAffineSymbolExpr(1),
        {product, size});
  return product;
}

void ShapeChecker::check(tensor::ExpandShapeOp op) {
  SmallVector<OpFoldResult> output = op.getMixedOutputShape();
  for (auto [group, size] :
       llvm::zip(op.getReassociationIndices(), getSizes(op.getSrc())))
    requireEqual(multiply(ArrayRef(output).slice(group.front(), group.size())),
                 size);
}

void ShapeChecker::check(tensor::ReshapeOp op) {
  SmallVector<OpFoldResult> sizes;
  for (int64_t dim = 0; dim < op.getShape().getType().getDimSize(0); ++dim) {
    Value size = tensor::ExtractOp::create(
        b, op.getShape(), Value(arith::ConstantIndexOp::create(b, dim)));
    sizes.push_back(
        getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getIndexType(), size));
  }
  requireEqual(multiply(sizes), multiply(getSizes(op.getSource())));
}

/// Indices may come from the caller's data, as token ids do.
void ShapeChecker::checkIndices(Value shaped, ValueRange indices) {
  for (auto [dim, index] : llvm::enumerate(indices)) {
    Value size = linalg::createOrFoldDimOp(b, b.getLoc(), shaped,
                                           static_cast<int64_t>(dim));
    cf::AssertOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, size),
        "an index in the inputs is out of range");
  }
}

void ShapeChecker::check(OffsetSizeAndStrideOpInterface op) {
  auto insert = dyn_cast<tensor::InsertSliceOp>(*op);
  Value whole = insert ? insert.getDest() : op->getOperand(0);
  for (auto [offset, size, stride, limit] :
       llvm::zip(op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides(),
                 getSizes(whole))) {
    AffineExpr first, count, step;
    bindSymbols(b.getContext(), first, count, step);
    require(offset, arith::CmpIPredicate::sge, b.getIndexAttr(0));
    require(affine::makeComposedFoldedAffineApply(b, b.getLoc(),
                                                  first + (count - 1) * step,
                                                  {offset, size, stride}),
            arith::CmpIPredicate::slt, limit);
  }
}

void quantopt::insertShapeChecks(ModuleOp module) {
  module.walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<linalg::LinalgOp, LayerOpInterface, DequantizeBlocksOp,
              tensor::CastOp, tensor::ConcatOp, tensor::ExpandShapeOp,
              tensor::ReshapeOp, tensor::ExtractOp, tensor::InsertOp,
              memref::LoadOp, memref::StoreOp, OffsetSizeAndStrideOpInterface>(
            [](auto typed) { ShapeChecker(typed).check(typed); });
  });
}
