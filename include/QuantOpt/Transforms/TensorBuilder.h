//===- TensorBuilder.h - Concise building of tensor ops -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_TENSORBUILDER_H
#define QUANTOPT_TRANSFORMS_TENSORBUILDER_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

/// An operand of a generic, with its indexing map.
struct MappedValue {
  Value value;
  AffineMap map;
};

/// Builds common tensor computations in one line each. It borrows a builder,
/// and so shares its insertion point and its listener.
class TensorBuilder {
public:
  TensorBuilder(OpBuilder &builder, Location loc)
      : builder(builder), loc(loc) {}

  /// Computes an element from the elements of the operands.
  using BodyFn = function_ref<Value(ValueRange)>;

  template <typename OpTy, typename... Args>
  OpTy create(Args &&...args) {
    return OpTy::create(builder, loc, std::forward<Args>(args)...);
  }

  Value constant(TypedAttr value);
  Value constant(Type type, int64_t value);
  Value zero(Type type);
  /// Adds or multiplies two scalars, integer or float.
  Value add(Value lhs, Value rhs);
  Value multiply(Value lhs, Value rhs);
  /// Widens or narrows an integer or a float within its kind.
  Value resize(Value scalar, Type type, bool isSigned = true);

  SmallVector<OpFoldResult> getSizes(Value tensor);
  /// What `size` lacks to be a multiple of `unit`.
  OpFoldResult getShortfall(OpFoldResult size, int64_t unit);
  AffineMap getIdentity(Value tensor);
  Value empty(ArrayRef<OpFoldResult> sizes, Type elementType);
  Value fill(ArrayRef<OpFoldResult> sizes, Value scalar);
  /// Restates which sizes are static.
  Value castTo(Value tensor, Type type);
  /// Replaces `op` with `values`, which may have more static sizes than its
  /// results, as sizes fold while they are built.
  void replace(RewriterBase &rewriter, Operation *op, ValueRange values);
  Value transpose(Value tensor, ArrayRef<int64_t> permutation);
  /// From `[..., G * N]` to `[..., G, N]`, and back. Only one group may be
  /// dynamic.
  Value splitLastAxis(Value tensor, int64_t groups);
  Value mergeLastAxes(Value tensor);
  Value pad(Value tensor, ArrayRef<int64_t> low, ArrayRef<int64_t> high,
            Value scalar);
  /// Pads the spatial dimensions of a layer's input with its zero point.
  Value padInput(LayerOpInterface layer, Value input);

  /// Builds a generic whose reductions are the loops that `init` does not
  /// depend on. `body` also gets the element of `init`, last.
  Value generic(ArrayRef<MappedValue> inputs, MappedValue init, BodyFn body);
  /// Maps the elements of `tensor`, and of `others` that are indexed from it.
  Value map(Value tensor, ArrayRef<MappedValue> others, Type resultElementType,
            BodyFn body);
  /// Turns signed bytes into unsigned ones that are 128 larger, or back.
  Value flipSigns(Value bytes);
  /// Adds `addend`, indexed through its map, to each element of `tensor`.
  Value addTo(Value tensor, MappedValue addend);

  /// Copies the ops of `body` for its first `arguments`, and returns what it
  /// yields first.
  Value inlineBody(Block &body, ValueRange arguments);
  /// Gives a layer without an epilogue one that yields the sum.
  void addEmptyEpilogue(LayerOpInterface layer, Type sumType);
  /// Has the epilogue start from the sum plus what `build` gives.
  void addToSum(LayerOpInterface layer, function_ref<Value()> build);

private:
  OpBuilder &builder;
  Location loc;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_TENSORBUILDER_H
