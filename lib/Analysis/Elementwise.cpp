//===- Elementwise.cpp - What the body of a generic computes --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

static Value getYielded(linalg::GenericOp op) {
  return op.getBody()->getTerminator()->getOperand(0);
}

bool quantopt::isElementwise(linalg::GenericOp op) {
  return op.hasPureTensorSemantics() && op.getNumResults() == 1 &&
         op.isAllParallelLoops() &&
         op.getIndexingMapsArray().back().isPermutation() &&
         op.getRegionOutputArgs()[0].use_empty() &&
         llvm::all_of(op.getBody()->without_terminator(),
                      [](Operation &nested) { return isEpilogueOp(&nested); });
}

bool quantopt::isBroadcast(linalg::GenericOp op) {
  return isElementwise(op) && op.getNumDpsInputs() == 1 &&
         getInputOf(op, getYielded(op));
}

/// Whether `op` yields one of `OpTys` applied to its first and last `args`.
template <typename... OpTys>
static bool yieldsCombination(linalg::GenericOp op, ValueRange args) {
  Operation *combiner = getYielded(op).getDefiningOp();
  return isa_and_present<OpTys...>(combiner) &&
         llvm::is_contained(combiner->getOperands(), args.front()) &&
         llvm::is_contained(combiner->getOperands(), args.back());
}

bool quantopt::isAddition(linalg::GenericOp op) {
  return isElementwise(op) && op.getNumDpsInputs() == 2 &&
         yieldsCombination<arith::AddFOp, arith::AddIOp>(
             op, op.getRegionInputArgs());
}

AffineMap quantopt::getMapFromResult(linalg::GenericOp op, OpOperand *operand) {
  AffineMap map = op.getMatchingIndexingMap(operand);
  if (op.getNumLoops() == 0)
    return map;
  return map.compose(inversePermutation(op.getIndexingMapsArray().back()));
}

OpOperand *quantopt::getInputOf(linalg::LinalgOp op, Value scalar) {
  auto arg = dyn_cast<BlockArgument>(scalar);
  if (!arg || arg.getOwner() != op.getBlock() ||
      arg.getArgNumber() >= op.getNumDpsInputs())
    return nullptr;
  return op.getMatchingOpOperand(arg);
}

TypedAttr quantopt::getUniform(Value value) {
  while (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         linalg::FillOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  Attribute attr;
  matchPattern(value, m_Constant(&attr));
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(attr))
    attr = splat.getSplatValue<Attribute>();
  return isa_and_present<IntegerAttr, FloatAttr>(attr) ? cast<TypedAttr>(attr)
                                                       : TypedAttr();
}

TypedAttr quantopt::getUniform(linalg::LinalgOp op, Value scalar) {
  OpOperand *input = getInputOf(op, scalar);
  return getUniform(input ? input->get() : scalar);
}

bool quantopt::isUniformlyZero(Value value) {
  TypedAttr attr = getUniform(value);
  return attr &&
         (matchPattern(attr, m_Zero()) || matchPattern(attr, m_AnyZeroFloat()));
}

namespace {

/// `max(lhs, rhs)` or `min(lhs, rhs)`.
struct Extremum {
  Value lhs, rhs;
  bool isMax;
};

} // namespace

static std::optional<Extremum> matchExtremum(Operation *op) {
  if (isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(op))
    return Extremum{op->getOperand(0), op->getOperand(1), true};
  if (isa_and_present<arith::MinimumFOp, arith::MinNumFOp>(op))
    return Extremum{op->getOperand(0), op->getOperand(1), false};

  auto select = dyn_cast_if_present<arith::SelectOp>(op);
  auto compare =
      select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!compare)
    return std::nullopt;
  using enum arith::CmpFPredicate;
  bool greater =
      llvm::is_contained({OGT, OGE, UGT, UGE}, compare.getPredicate());
  if (!greater &&
      !llvm::is_contained({OLT, OLE, ULT, ULE}, compare.getPredicate()))
    return std::nullopt;
  Value lhs = compare.getLhs();
  Value rhs = compare.getRhs();
  if (select.getTrueValue() == lhs && select.getFalseValue() == rhs)
    return Extremum{lhs, rhs, greater};
  if (select.getTrueValue() == rhs && select.getFalseValue() == lhs)
    return Extremum{lhs, rhs, !greater};
  return std::nullopt;
}

std::optional<Clamp> quantopt::matchClamp(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (!generic || !isElementwise(generic) ||
      !getYielded(generic).getType().isF32())
    return std::nullopt;

  Clamp clamp{{}, -INFINITY, INFINITY};
  Value value = getYielded(generic);
  while (std::optional<Extremum> step = matchExtremum(value.getDefiningOp())) {
    if (getUniform(generic, step->lhs))
      std::swap(step->lhs, step->rhs);
    auto bound = dyn_cast_if_present<FloatAttr>(getUniform(generic, step->rhs));
    if (!bound || bound.getValue().isNaN())
      return std::nullopt;
    // The bounds that apply later in the body limit this one.
    (step->isMax ? clamp.min : clamp.max) =
        std::clamp(bound.getValue().convertToFloat(), clamp.min, clamp.max);
    value = step->lhs;
  }
  OpOperand *input = getInputOf(generic, value);
  if (!input || !getMapFromResult(generic, input).isIdentity() ||
      input->get().getType() != generic.getResult(0).getType())
    return std::nullopt;
  clamp.input = input->get();
  return clamp;
}

bool quantopt::isReshape(Operation *op) {
  return isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp, tensor::ReshapeOp>(op) &&
         isa<RankedTensorType>(op->getOperand(0).getType()) &&
         isa<RankedTensorType>(op->getResult(0).getType());
}

bool quantopt::movesData(Operation *op) {
  return isReshape(op) ||
         isa_and_present<tensor::ExtractSliceOp, linalg::TransposeOp>(op);
}

template <typename... OpTys>
static bool isPool(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && generic.hasPureTensorSemantics() &&
         generic.getNumResults() == 1 && generic.getNumDpsInputs() > 0 &&
         isa<RankedTensorType>(op->getOperand(0).getType()) &&
         generic.getNumReductionLoops() > 0 &&
         getUniform(generic.getOutputs()[0]) && isMemoryEffectFree(op) &&
         yieldsCombination<OpTys...>(generic,
                                     generic.getBody()->getArguments());
}

bool quantopt::isMaxPool(Operation *op) {
  return isPool<arith::MaximumFOp, arith::MaxNumFOp>(op);
}

bool quantopt::isMaxPoolOfCodes(Operation *op, bool isSigned) {
  return isSigned ? isPool<arith::MaxSIOp>(op) : isPool<arith::MaxUIOp>(op);
}
