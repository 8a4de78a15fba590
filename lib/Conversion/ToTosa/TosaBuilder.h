//===- TosaBuilder.h - TOSA ops in one line each --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_TOSABUILDER_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_TOSABUILDER_H

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {

using Shape = SmallVector<int64_t>;

inline ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}
inline int64_t getRank(Value tensor) { return std::ssize(getShape(tensor)); }
inline unsigned getBits(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
}

/// Builds TOSA ops on tensors of static shape, and works out their types. An op
/// that would change nothing is left out. It borrows a builder, and so shares
/// its insertion point.
class TosaBuilder {
public:
  TosaBuilder(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  /// Starts the error for an op that cannot be written.
  InFlightDiagnostic refuse() {
    return emitError(loc, "cannot lower to TOSA: ");
  }
  IntegerType getInteger(unsigned bits) { return builder.getIntegerType(bits); }
  FloatType getF32() { return builder.getF32Type(); }

  template <typename OpTy, typename... Args>
  Value create(ArrayRef<int64_t> shape, Type element, Args &&...args) {
    return OpTy::create(builder, loc, RankedTensorType::get(shape, element),
                        std::forward<Args>(args)...);
  }

  Value constant(ElementsAttr values);
  /// One of `values` stands for all elements.
  Value constant(ArrayRef<int64_t> shape, Type element,
                 ArrayRef<int64_t> values);
  Value floats(ArrayRef<int64_t> shape, Type element, ArrayRef<double> values);
  /// A single element that broadcasts against `tensor`, and has its type.
  Value integerLike(Value tensor, int64_t value);
  Value floatLike(Value tensor, double value);

  /// An elementwise op whose result has the type of its operand.
  template <typename OpTy, typename... Attrs>
  Value unary(Value input, Attrs... attrs) {
    return OpTy::create(builder, loc, input.getType(), input, attrs...);
  }
  /// An elementwise op on operands of one rank, which broadcast.
  template <typename OpTy, typename... Attrs>
  Value binary(Value lhs, Value rhs, Attrs... attrs) {
    constexpr bool kCompares =
        llvm::is_one_of<OpTy, tosa::EqualOp, tosa::GreaterOp,
                        tosa::GreaterEqualOp>::value;
    return create<OpTy>(getCommonShape({lhs, rhs}),
                        kCompares ? getInteger(1) : getElementTypeOrSelf(lhs),
                        lhs, rhs, attrs...);
  }
  Value add(Value integers, int64_t addend);
  Value multiply(Value lhs, Value rhs, int64_t shift = 0);
  Value select(Value condition, Value onTrue, Value onFalse);
  /// Extends signs, truncates integers, and rounds floats to even.
  Value convert(Value tensor, Type element);
  /// For signed integers of any width.
  Value clamp(Value integers, int64_t low, int64_t high);

  Value reshape(Value tensor, ArrayRef<int64_t> shape);
  Value transpose(Value tensor, ArrayRef<int64_t> permutation);
  /// Repeats the axes of size 1.
  Value broadcast(Value tensor, ArrayRef<int64_t> shape);
  Value slice(Value tensor, int64_t axis, int64_t start, int64_t size);
  /// `fill` has one element.
  Value pad(Value tensor, ArrayRef<int64_t> low, ArrayRef<int64_t> high,
            Value fill);
  Value concatenate(ValueRange tensors, int64_t axis);
  /// Reads `tensor` at `indices`, which are `i32` tensors that broadcast, one
  /// for each of its axes. It has at least one axis.
  Value gather(Value tensor, ValueRange indices);

private:
  static Shape getCommonShape(ValueRange tensors);
  Value shapeOperand(ArrayRef<int64_t> sizes);

  OpBuilder &builder;
  Location loc;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_TOSABUILDER_H
