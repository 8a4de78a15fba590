//===- FixedRanges.cpp - Results of known range ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/FixedRanges.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Follows a scalar back through the generics that computed it.
class Expression {
public:
  /// The op that computes an element of `value`, a tensor or a scalar in a
  /// body.
  Operation *getRoot(Value value);
  template <typename OpTy>
  Value getOperand(Value value, unsigned index = 0) {
    Operation *op = value ? getRoot(value) : nullptr;
    return isa_and_present<OpTy>(op) ? op->getOperand(index) : Value();
  }
  bool isSum(Value value) {
    return getOperand<arith::AddFOp>(value) &&
           cast<linalg::LinalgOp>(getRoot(value)->getParentOp())
                   .getNumReductionLoops() > 0;
  }

  /// The tensors on the way.
  SetVector<Value> visited;
};

} // namespace

Operation *Expression::getRoot(Value value) {
  while (true) {
    Operation *op = value.getDefiningOp();
    if (!isa<TensorType>(value.getType()) && op)
      return isa<linalg::GenericOp>(op->getParentOp()) ? op : nullptr;
    if (!isa<TensorType>(value.getType())) {
      auto generic =
          dyn_cast<linalg::GenericOp>(value.getParentBlock()->getParentOp());
      OpOperand *input = generic ? getInputOf(generic, value) : nullptr;
      if (!input)
        return nullptr;
      value = input->get();
      continue;
    }
    visited.insert(value);
    if (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      value = op->getOperand(0);
    else if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
      value = generic.getBody()->getTerminator()->getOperand(
          cast<OpResult>(value).getResultNumber());
    else
      return nullptr;
  }
}

std::optional<FixedRange> quantopt::matchFixedRange(Value tensor,
                                                    DenseSet<Value> &interior) {
  if (!tensor.getDefiningOp<linalg::GenericOp>())
    return std::nullopt;
  Expression x;
  auto isOne = [](Value value) {
    return value && matchPattern(value, m_OneFloat());
  };
  // Steps into `x - max(x)`, and any factor on it.
  auto skipShift = [&](Value value) {
    if (Value unscaled = x.getOperand<arith::MulFOp>(value))
      value = unscaled;
    if (Value largest = x.getOperand<arith::SubFOp>(value, 1))
      x.getRoot(largest);
  };
  std::optional<FixedRange> range;
  if (x.getOperand<math::TanhOp>(tensor)) {
    range = FixedRange::Unit;
  } else if (Value sum = x.getOperand<math::LogOp>(
                 x.getOperand<arith::SubFOp>(tensor, 1));
             x.isSum(sum)) {
    for (unsigned side : {0, 1})
      if (Value shifted = x.getOperand<math::ExpOp>(
              x.getOperand<arith::AddFOp>(sum, side))) {
        skipShift(shifted);
        range = FixedRange::LogProbability;
      }
  } else if (Value divisor = x.getOperand<arith::DivFOp>(tensor, 1)) {
    Value dividend = x.getOperand<arith::DivFOp>(tensor);
    Value terms[] = {x.getOperand<arith::AddFOp>(divisor, 0),
                     x.getOperand<arith::AddFOp>(divisor, 1)};
    Value floored = x.getOperand<arith::MaximumFOp>(divisor);
    if (isOne(dividend) && llvm::any_of(terms, isOne) &&
        llvm::any_of(terms, [&](Value term) {
          return !!x.getOperand<math::ExpOp>(term);
        })) {
      range = FixedRange::Probability;
    } else if (Value squares =
                   x.getOperand<math::SqrtOp>(floored ? floored : divisor);
               x.isSum(squares)) {
      for (unsigned side : {0, 1})
        if (Value term = x.getOperand<arith::AddFOp>(squares, side);
            x.getOperand<arith::MulFOp>(term))
          range = FixedRange::Unit;
    } else if (Value shifted = x.isSum(divisor)
                                   ? x.getOperand<math::ExpOp>(dividend)
                                   : Value()) {
      skipShift(shifted);
      range = FixedRange::Probability;
    }
  }
  if (range)
    interior.insert_range(llvm::drop_begin(x.visited));
  return range;
}

std::optional<Grid> quantopt::getFixedGrid(FixedRange range, CodeType type,
                                           const Histogram &values) {
  constexpr float kRoundingError = 1e-4;
  float low = range == FixedRange::Probability ? 0
              : range == FixedRange::Unit      ? -1
                                               : -INFINITY;
  float high = range == FixedRange::LogProbability ? 0 : 1;
  if (values.getMin() < low - kRoundingError ||
      values.getMax() > high + kRoundingError)
    return std::nullopt;
  double count = std::ldexp(1, static_cast<int>(type.bits));
  int64_t middle = (type.min() + type.max() + 1) / 2;
  // 16-bit codes always have a zero point of 0.
  bool isWide = type.bits > 8;
  if (range == FixedRange::LogProbability)
    return Grid{(isWide ? 32 : 16) / count, isWide ? middle : type.max(),
                type.min(), type.max()};
  if (range == FixedRange::Unit || isWide)
    return Grid{2 / count, middle, type.min(), type.max()};
  return Grid{1 / count, type.min(), type.min(), type.max()};
}
