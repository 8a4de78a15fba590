//===- Access.cpp - Elements of a tensor, by the loops of an op -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Access.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

using Indices = SmallVector<AffineExpr>;

static AffineMap withResults(AffineMap map, ArrayRef<AffineExpr> results) {
  return AffineMap::get(map.getNumDims(), 0, results, map.getContext());
}

Access::Access(Value tensor, AffineMap map) : tensor(tensor) {
  Indices indices(map.getResults());
  for (auto [index, size] :
       llvm::zip_equal(indices, cast<ShapedType>(tensor.getType()).getShape()))
    if (size == 1)
      index = getAffineConstantExpr(0, map.getContext());
  this->map = simplifyAffineMap(withResults(map, indices));
}

bool Access::isLinearFrom(unsigned first) const {
  bool isLinear = true;
  for (AffineExpr index : map.getResults())
    index.walk([&](AffineExpr part) {
      if (part.getKind() == AffineExprKind::FloorDiv ||
          part.getKind() == AffineExprKind::Mod)
        for (unsigned loop : llvm::seq(first, map.getNumDims()))
          isLinear &= !part.isFunctionOfDim(loop);
    });
  return isLinear;
}

bool Access::isContiguousAlong(unsigned loop) const {
  if (map.getNumResults() == 0)
    return false;
  AffineExpr rest =
      map.getResults().back() - getAffineDimExpr(loop, map.getContext());
  return !simplifyAffineExpr(rest, map.getNumDims(), 0).isFunctionOfDim(loop) &&
         !map.dropResult(map.getNumResults() - 1).isFunctionOfDim(loop);
}

/// The step of each axis of `group` in their product; nothing if one that
/// matters is dynamic.
static std::optional<SmallVector<int64_t>> getSteps(ShapedType type,
                                                    ArrayRef<int64_t> group) {
  SmallVector<int64_t> steps(group.size());
  int64_t step = 1;
  for (auto [axis, own] : llvm::reverse(llvm::zip_equal(group, steps))) {
    int64_t size = type.getDimSize(axis);
    if (size == 1)
      continue;
    if (step <= 0)
      return std::nullopt;
    own = step;
    step = ShapedType::isStatic(size) ? step * size : 0;
  }
  return steps;
}

static std::optional<Access> joinAxes(tensor::ExpandShapeOp op, AffineMap map) {
  Indices indices;
  for (ArrayRef<int64_t> group : op.getReassociationIndices()) {
    auto steps = getSteps(op.getResultType(), group);
    if (!steps)
      return std::nullopt;
    indices.push_back(getAffineConstantExpr(0, map.getContext()));
    for (auto [axis, step] : llvm::zip_equal(group, *steps))
      indices.back() = indices.back() + map.getResult(axis) * step;
  }
  return Access(op.getSrc(), withResults(map, indices));
}

static std::optional<Access> splitAxes(tensor::CollapseShapeOp op,
                                       AffineMap map) {
  Indices indices(op.getSrcType().getRank(),
                  getAffineConstantExpr(0, map.getContext()));
  for (auto [group, index] :
       llvm::zip_equal(op.getReassociationIndices(), map.getResults())) {
    auto steps = getSteps(op.getSrcType(), group);
    if (!steps)
      return std::nullopt;
    AffineExpr rest = index;
    for (auto [axis, step] : llvm::zip_equal(group, *steps)) {
      if (step == 0)
        continue;
      indices[axis] = rest.floorDiv(step);
      rest = rest % step;
    }
  }
  return Access(op.getSrc(), withResults(map, indices));
}

std::optional<Access> Access::lookThrough() const {
  Operation *op = tensor.getDefiningOp();
  if (auto expand = dyn_cast_if_present<tensor::ExpandShapeOp>(op))
    return joinAxes(expand, map);
  if (auto collapse = dyn_cast_if_present<tensor::CollapseShapeOp>(op))
    return splitAxes(collapse, map);
  if (auto cast = dyn_cast_if_present<tensor::CastOp>(op);
      cast && cast.getSource().getType().hasRank())
    return Access(cast.getSource(), map);
  if (auto transpose = dyn_cast_if_present<linalg::TransposeOp>(op))
    return Access(transpose.getInput(),
                  map.getSubMap(llvm::to_vector_of<unsigned>(
                      invertPermutationVector(transpose.getPermutation()))));
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
      generic && isBroadcast(generic) &&
      isa<RankedTensorType>(generic.getInputs()[0].getType()))
    return Access(
        generic.getInputs()[0],
        getMapFromResult(generic, generic.getDpsInputOperand(0)).compose(map));
  return std::nullopt;
}
