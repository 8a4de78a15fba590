//===- FixedPointBody.h - Float scalar code as scaled integers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTBODY_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTBODY_H

#include "IntegerBuilder.h"
#include "Scaled.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::quantopt {

/// Rewrites the ops of one generic's body. Each float gets a scale, and bounds
/// that keep its integer from overflowing.
class FixedPointBody {
public:
  /// `getTensor` finds the float tensors that the body extracts from. A sum has
  /// `numTerms` terms, or 0 if that is not known.
  FixedPointBody(OpBuilder &builder, Location loc, int64_t numTerms,
                 function_ref<std::optional<Scaled>(Value)> getTensor)
      : builder(builder), loc(loc), i(builder, loc), numTerms(numTerms),
        getTensor(getTensor) {}

  /// Has `element` stand for `integer`, which has been read from `tensor`.
  void bindInput(Value element, Value integer, const Scaled &tensor);
  /// The same for the result so far of a reduction. It takes on the scale of
  /// what it first meets.
  void bindAccumulator(Value element, Value integer);

  /// Fails for an op that needs floats.
  LogicalResult convert(Operation *op);
  /// What a float has become, in `i32`.
  std::optional<Scaled> lookUp(Value value);
  /// The result has to fit in 32 bits.
  Scaled rescale(Scaled value, double scale);

  /// For the values that are no floats.
  IRMapping others;

private:
  /// What a float has become, within `Scaled::kLimit`.
  std::optional<Scaled> lookUpOperand(Value value);
  /// Puts an accumulator or a constant on the scale of `other`, if it suits.
  std::optional<Scaled> adapt(Value value, Scaled &other);
  /// Brings two floats to one scale.
  std::optional<std::pair<Scaled, Scaled>> align(Value lhs, Value rhs);
  Scaled shrink(Scaled value, int64_t limit = Scaled::kLimit, int shift = 0);
  Scaled multiplyBy(const Scaled &value, double factor);
  Scaled multiply(const Scaled &lhs, const Scaled &rhs);
  std::optional<Scaled> accumulate(Value accumulator, Value term);
  std::optional<Scaled> add(Operation *op, bool subtracts);
  std::optional<Scaled> multiply(Value lhs, Value rhs);
  std::optional<Scaled> divide(Value lhs, Value rhs);
  std::optional<Scaled> choose(Operation *op, Value lhs, Value rhs);
  std::optional<Scaled> convertFloat(Operation *op);
  LogicalResult compare(arith::CmpFOp op);

  OpBuilder &builder;
  Location loc;
  IntegerBuilder i;
  int64_t numTerms;
  function_ref<std::optional<Scaled>(Value)> getTensor;
  DenseMap<Value, Scaled> floats;
  DenseMap<Value, Value> accumulators;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTBODY_H
