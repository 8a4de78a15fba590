//===- ShapeChecks.cpp - What dynamic sizes need at run time --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_INSERTSHAPECHECKSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

class ShapeChecker {
public:
  explicit ShapeChecker(Operation *op)
      : b(op->getLoc(), op), layer(getLayerName(op)) {}

  void check(linalg::LinalgOp op);
  void check(LayerOpInterface op);
  void check(DecodeOp op) {
    checkScales(op.getScales(), op.getLayout(), getSizes(op.getCodes()));
    if (op.getZeroPoints())
      requireEqual(getSizes(op.getZeroPoints()), getSizes(op.getScales()));
  }
  void check(PackOp op);
  void check(tensor::CastOp op) { checkShape(op.getSource(), op.getType()); }
  void check(memref::CastOp op) { checkShape(op.getSource(), op.getType()); }
  void check(memref::CopyOp op) {
    requireEqual(getSizes(op.getSource()), getSizes(op.getTarget()));
  }
  void check(scf::YieldOp op);
  void check(tensor::PadOp op);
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

  void checkDivision(Operation *op);

private:
  SmallVector<OpFoldResult> getSizes(Value shaped) {
    if (isa<MemRefType>(shaped.getType()))
      return memref::getMixedSizes(b, b.getLoc(), shaped);
    if (isa<RankedTensorType>(shaped.getType()))
      return tensor::getMixedSizes(b, b.getLoc(), shaped);
    return {};
  }
  void checkShape(Value shaped, ShapedType promised);
  void checkReach(AffineExpr index, ArrayRef<OpFoldResult> loops,
                  OpFoldResult size);
  OpFoldResult multiply(ArrayRef<OpFoldResult> sizes);
  void checkIndices(Value shaped, ValueRange indices);
  void checkScales(Value scales, const BlockLayout &layout,
                   ArrayRef<OpFoldResult> sizes);
  OpFoldResult apply(AffineExpr expr, ArrayRef<OpFoldResult> operands) {
    return affine::makeComposedFoldedAffineApply(
        b, b.getLoc(), AffineMap::get(operands.size(), 0, expr), operands);
  }
  void require(Value condition, StringRef problem) {
    cf::AssertOp::create(b, condition,
                         layer.empty()
                             ? problem.str()
                             : (problem + ", at '" + layer + "'").str());
  }
  void require(OpFoldResult lhs, arith::CmpIPredicate predicate,
               OpFoldResult rhs);
  void requireEqual(OpFoldResult lhs, OpFoldResult rhs) {
    require(lhs, arith::CmpIPredicate::eq, rhs);
  }
  void requireEqual(ArrayRef<OpFoldResult> lhs, ArrayRef<OpFoldResult> rhs) {
    for (auto [left, right] : llvm::zip(lhs, rhs))
      requireEqual(left, right);
  }
  void requireNotNegative(OpFoldResult size) {
    require(size, arith::CmpIPredicate::sge, b.getIndexAttr(0));
  }

  ImplicitLocOpBuilder b;
  StringRef layer;
};

} // namespace

void ShapeChecker::require(OpFoldResult lhs, arith::CmpIPredicate predicate,
                           OpFoldResult rhs) {
  std::optional<int64_t> first = getConstantIntValue(lhs),
                         second = getConstantIntValue(rhs);
  if (first && second &&
      arith::applyCmpPredicate(predicate, APInt(64, *first),
                               APInt(64, *second)))
    return;
  Value left = getValueOrCreateConstantIndexOp(b, b.getLoc(), lhs);
  Value right = getValueOrCreateConstantIndexOp(b, b.getLoc(), rhs);
  require(arith::CmpIOp::create(b, predicate, left, right),
          "the sizes of the inputs do not fit the model");
}

/// An index is highest where the loops that raise it end, and those that lower
/// it begin.
void ShapeChecker::checkReach(AffineExpr index, ArrayRef<OpFoldResult> loops,
                              OpFoldResult size) {
  SmallVector<AffineExpr> origin(loops.size(), b.getAffineConstantExpr(0));
  auto evaluate = [&](ArrayRef<AffineExpr> point) {
    return getConstantIntValue(apply(index.replaceDims(point), {})).value_or(0);
  };
  SmallVector<AffineExpr> lowest = origin, highest = origin;
  for (unsigned loop : llvm::seq(loops.size())) {
    SmallVector<AffineExpr> far = origin;
    far[loop] = b.getAffineConstantExpr(INT32_MAX);
    (evaluate(far) < evaluate(origin) ? lowest : highest)[loop] =
        b.getAffineDimExpr(loop) - 1;
  }
  requireNotNegative(apply(index.replaceDims(lowest), loops));
  require(apply(index.replaceDims(highest), loops), arith::CmpIPredicate::slt,
          size);
}

void ShapeChecker::check(linalg::LinalgOp op) {
  // The verifier compares sizes only if all are static.
  if (!op.hasDynamicShape())
    return;
  SmallVector<OpFoldResult> loops;
  for (const Range &range : op.createLoopRanges(b, b.getLoc()))
    loops.push_back(range.size);
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [index, size] :
         llvm::zip(map.getResults(), getSizes(operand.get()))) {
      if (auto loop = dyn_cast<AffineDimExpr>(index))
        requireEqual(loops[loop.getPosition()], size);
      else
        checkReach(index, loops, size);
    }
  }
}

void ShapeChecker::checkScales(Value scales, const BlockLayout &layout,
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
  for (int64_t dim = 0; dim < geometry.getSpatialRank(); ++dim) {
    requireNotNegative(output[firstSpatial + dim]);
    require(output[firstSpatial + dim], arith::CmpIPredicate::sle,
            apply(geometry.countWindows(dim, size), input[firstSpatial + dim]));
  }
  for (int64_t dim = 0; dim < geometry.batchRank; ++dim)
    requireEqual(input[dim], weights[dim]);
  // Weights in groups are static, and so have been verified.
  if (op.getPacked() && !op.isGrouped()) {
    PanelLayout layout{op.getWeights().getType(), geometry.batchRank};
    requireEqual(
        apply(size.ceilDiv(geometry.groups * layout.getDepth()), input.back()),
        weights[layout.getStepDim()]);
    requireEqual(
        apply(size.ceilDiv(geometry.groups * layout.getWidth()), output.back()),
        weights[layout.getPanelDim()]);
    requireEqual(ArrayRef(input).take_front(geometry.batchRank),
                 getSizes(op.getBias()));
  } else if (!op.isGrouped()) {
    requireEqual(apply(size.floorDiv(geometry.groups), input.back()),
                 weights[weights.size() - 2]);
    requireEqual(output.back(), weights.back());
  }
  SmallVector<OpFoldResult> matrix = {input.back(), output.back()};
  auto checkOperandScales = [&](size_t index, EncodingAttr params,
                                ArrayRef<OpFoldResult> sizes) {
    if (params && params.hasScaleTensor())
      checkScales(op.getScales()[index],
                  {params.getBlockShape(decomposeMixedValues(sizes).first)},
                  sizes);
  };
  checkOperandScales(0, op.getInputParamsAttr(), input);
  if (!op.isGrouped())
    checkOperandScales(1, op.getWeightParamsAttr(), matrix);
  if (op.getBias())
    requireEqual(output.back(), getSizes(op.getBias()).back());
  for (auto [extra, map] :
       llvm::zip_equal(op.getExtras(), op.getExtraIndexingMaps()))
    for (auto [expr, actual] : llvm::zip(map.getResults(), getSizes(extra)))
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        requireEqual(output[dim.getPosition()], actual);
}

void ShapeChecker::check(PackOp op) {
  if (op.getBias())
    requireEqual(getSizes(op.getWeights()).back(),
                 getSizes(op.getBias()).back());
}

void ShapeChecker::checkShape(Value shaped, ShapedType promised) {
  if (promised.hasRank())
    for (auto [actual, size] : llvm::zip(getSizes(shaped), promised.getShape()))
      if (ShapedType::isStatic(size))
        requireEqual(actual, b.getIndexAttr(size));
}

/// What a loop carries stays in one buffer.
void ShapeChecker::check(scf::YieldOp op) {
  if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
    for (auto [next, current] :
         llvm::zip_equal(op.getResults(), loop.getRegionIterArgs()))
      requireEqual(getSizes(next), getSizes(current));
}

void ShapeChecker::check(tensor::PadOp op) {
  AffineExpr first, second, third;
  bindDims(b.getContext(), first, second, third);
  for (auto [low, size, high, promised] :
       llvm::zip_equal(op.getMixedLowPad(), getSizes(op.getSource()),
                       op.getMixedHighPad(), op.getType().getShape())) {
    requireNotNegative(low);
    requireNotNegative(high);
    if (ShapedType::isStatic(promised))
      requireEqual(apply(first + second + third, {low, size, high}),
                   b.getIndexAttr(promised));
  }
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
    require(arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, size),
            "an index in the inputs is out of range");
  }
}

void ShapeChecker::check(OffsetSizeAndStrideOpInterface op) {
  auto insert = dyn_cast<tensor::InsertSliceOp>(*op);
  Value whole = insert ? insert.getDest() : op->getOperand(0);
  if (insert) {
    SmallVector<OpFoldResult> kept;
    llvm::SmallBitVector dropped = insert.getDroppedDims();
    for (auto [dim, size] : llvm::enumerate(op.getMixedSizes()))
      if (!dropped[dim])
        kept.push_back(size);
    requireEqual(kept, getSizes(insert.getSource()));
  }
  for (auto [offset, size, stride, limit] :
       llvm::zip(op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides(),
                 getSizes(whole))) {
    AffineExpr first, count, step;
    bindSymbols(b.getContext(), first, count, step);
    requireNotNegative(offset);
    requireNotNegative(size);
    if (isZeroInteger(size))
      continue;
    OpFoldResult last = affine::makeComposedFoldedAffineApply(
        b, b.getLoc(), first + (count - 1) * step, {offset, size, stride});
    if (getConstantIntValue(stride).value_or(-1) >= 0) {
      require(last, arith::CmpIPredicate::slt, limit);
      continue;
    }
    // The slice may run backwards. An empty one has no ends to check.
    auto toValue = [&](OpFoldResult number) {
      return getValueOrCreateConstantIndexOp(b, b.getLoc(), number);
    };
    Value zero = arith::ConstantIndexOp::create(b, 0);
    Value isEmpty = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                  toValue(size), zero);
    Value bound = b.createOrFold<arith::SelectOp>(
        isEmpty, arith::ConstantIndexOp::create(b, 1), toValue(limit));
    for (OpFoldResult end : {offset, last})
      require(b.createOrFold<arith::SelectOp>(isEmpty, zero, toValue(end)),
              arith::CmpIPredicate::ult, bound);
  }
}

/// x86 traps on a division by zero, and on the one quotient that overflows.
void ShapeChecker::checkDivision(Operation *op) {
  Type type = op->getResult(0).getType();
  if (!type.isIntOrIndex())
    return;
  unsigned bits = type.isIndex() ? IndexType::kInternalStorageBitWidth
                                 : type.getIntOrFloatBitWidth();
  auto differs = [&](unsigned operand, const APInt &value) -> Value {
    return arith::CmpIOp::create(
        b, arith::CmpIPredicate::ne, op->getOperand(operand),
        arith::ConstantOp::create(b, b.getIntegerAttr(type, value)));
  };
  Value isDefined = differs(1, APInt::getZero(bits));
  if (!isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op)) {
    Value isLarger = differs(0, APInt::getSignedMinValue(bits));
    Value fits =
        arith::OrIOp::create(b, isLarger, differs(1, APInt::getAllOnes(bits)));
    isDefined = arith::AndIOp::create(b, isDefined, fits);
  }
  require(isDefined, "an integer division has no result");
}

static void insertShapeChecks(ModuleOp module) {
  module.walk([](Operation *op) {
    // Such an op shares its block with no other kind, and normalizing removes
    // it.
    if (isa<tensor::ParallelInsertSliceOp>(op))
      return;
    llvm::TypeSwitch<Operation *>(op)
        .Case<linalg::LinalgOp, LayerOpInterface, DecodeOp, PackOp,
              tensor::CastOp, tensor::ConcatOp, tensor::ExpandShapeOp,
              tensor::PadOp, tensor::ReshapeOp, tensor::ExtractOp,
              tensor::InsertOp, memref::CastOp, memref::CopyOp, memref::LoadOp,
              memref::StoreOp, scf::YieldOp, OffsetSizeAndStrideOpInterface>(
            [](auto typed) { ShapeChecker(typed).check(typed); })
        .Default([](Operation *op) {
          if (mayTrap(op))
            ShapeChecker(op).checkDivision(op);
        });
  });
}

namespace {

struct InsertShapeChecksPass
    : quantopt::impl::InsertShapeChecksPassBase<InsertShapeChecksPass> {
  void runOnOperation() override { insertShapeChecks(getOperation()); }
};

} // namespace
