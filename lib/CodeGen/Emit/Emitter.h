//===- Emitter.h - The vocabulary of the kernels --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_EMITTER_H
#define QUANTOPT_LIB_CODEGEN_EMIT_EMITTER_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <optional>

namespace mlir::quantopt {

/// Marks an `scf.parallel` whose iterations the thread pool runs.
inline constexpr StringLiteral kTasksAttr = "tasks";

/// A buffer as a loop nest sees it. The element for some loop indices lies
/// their dot product with `strides` past `pointer`.
struct View {
  Value pointer;
  Type elementType;
  SmallVector<Value> strides;
  /// How many elements past the start of its allocation `pointer` lies.
  Value offset;
};

/// The loop whose consecutive iterations fill a vector, and how many do. A
/// single lane is a scalar.
struct Lanes {
  size_t loop = 0;
  int64_t count = 1;
};

/// What planning takes a dynamic size to be.
inline constexpr int64_t kTypicalSize = 128;

/// The value of a static size, or else the typical one.
int64_t estimateSize(Value size);
/// The number of elements in the same way; at least 1.
int64_t estimateProduct(ArrayRef<int64_t> shape);

/// Builds index arithmetic, loops and vector accesses, one step to a line.
/// Static sizes fold as they go, so the same code serves dynamic ones.
class Emitter : public ImplicitLocOpBuilder {
public:
  explicit Emitter(Operation *before)
      : ImplicitLocOpBuilder(before->getLoc(), before) {}

  using Values = SmallVector<Value>;

  Value index(int64_t value);
  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  Value min(Value lhs, Value rhs);
  Value add(Value lhs, int64_t rhs) { return add(lhs, index(rhs)); }
  Value mul(Value lhs, int64_t rhs) { return mul(lhs, index(rhs)); }
  Value min(Value lhs, int64_t rhs) { return min(lhs, index(rhs)); }
  /// These three take values that are not negative.
  Value div(Value value, int64_t divisor);
  Value rem(Value value, int64_t divisor);
  Value ceilDiv(Value value, int64_t divisor);
  Value less(Value lhs, Value rhs);
  Value equal(Value lhs, int64_t rhs);
  Value product(ArrayRef<Value> values);
  Value dot(ArrayRef<Value> indices, ArrayRef<Value> strides);
  /// Splits a row-major position in `sizes` into indices.
  Values delinearize(Value position, ArrayRef<Value> sizes);

  /// A loop whose body maps the carried values to the next ones.
  Values loop(Value begin, Value end, Value step, ValueRange carried,
              function_ref<Values(Value, ValueRange)> body);
  Values loop(Value begin, Value end, int64_t step, ValueRange carried,
              function_ref<Values(Value, ValueRange)> body);
  void loop(Value begin, Value end, int64_t step,
            function_ref<void(Value)> body);
  Values loopWhile(ValueRange carried,
                   function_ref<Value(ValueRange)> condition,
                   function_ref<Values(ValueRange)> body);
  /// Nested loops from 0 to each of `sizes`.
  Values loopNest(ArrayRef<Value> sizes, ValueRange carried,
                  function_ref<Values(ArrayRef<Value>, ValueRange)> body);
  void branch(Value condition, function_ref<void()> ifTrue,
              function_ref<void()> ifFalse = nullptr);
  /// Runs `body` for each position in `sizes`, on any thread.
  void tasks(ArrayRef<Value> sizes, function_ref<void(ArrayRef<Value>)> body);
  /// Runs `body` for each `step`-th position below `total`. A task has a range
  /// of `chunk` positions.
  void chunks(Value total, int64_t chunk, int64_t step,
              function_ref<void(Value)> body);

  /// Covers `[begin, end)` with vectors of `lanes`, and the rest with one
  /// narrower vector or with scalars. `begin` is a multiple of `lanes`, and so
  /// is `end` unless it is `size`.
  void forEachVector(Value begin, Value end, Value size, int64_t lanes,
                     function_ref<void(Value, int64_t)> body);

  Type getPointerType() { return LLVM::LLVMPointerType::get(getContext()); }
  Value advance(Value pointer, Type elementType, Value offset);
  Value getAddress(const View &view, ArrayRef<Value> indices);
  /// Memory for the arguments of one call. All requests of a function for one
  /// type share it, so that the frame does not grow with the number of kernels.
  Value reserveStack(Type type);
  /// Memory that lasts as long as the task that is being emitted, which must
  /// not be in a loop of that task. Only small buffers stay on the stack.
  Value reserveInTask(Type elementType, int64_t count);
  /// The address of a constant copy of `values`.
  template <typename T>
  Value getTable(ArrayRef<T> values) {
    return getTable(RankedTensorType::get(std::ssize(values),
                                          getIntegerType(8 * sizeof(T))),
                    values.data());
  }
  Value getTable(RankedTensorType type, const void *data);
  /// Makes a contiguous memref of the memory at `pointer`.
  Value wrapPointer(Value pointer, MemRefType type, ValueRange dynamicSizes);
  /// A contiguous, read-only buffer that holds `tensor`.
  Value getBuffer(Value tensor);
  /// A buffer for a tensor of `type`, and that tensor once it is filled.
  Value allocate(ShapedType type, ArrayRef<OpFoldResult> sizes);
  Value getTensor(Value buffer);
  Values getSizes(Value memref);
  /// The size of a contiguous buffer, with a check that it does not overflow.
  Value getBytes(MemRefType type, ValueRange dynamicSizes);
  /// Views `memref` with one loop for each of its dimensions.
  View getView(Value memref);
  /// Views it through `map`. Fails if the map divides.
  std::optional<View> getView(Value memref, AffineMap map);

  /// Between values and an LLVM struct of them.
  Type getStructType(Type field, size_t count);
  Value makeStruct(ValueRange fields);
  Values getFields(Value fields);

  static Type withLanes(Type elementType, int64_t lanes);
  Value splat(Value scalar, int64_t lanes);
  /// Consecutive indices.
  Value countFrom(Value first, int64_t lanes);
  /// Takes a power of two of vectors of one type.
  Value concatenate(ArrayRef<Value> vectors);
  /// Takes a power of two of vectors, each with as many lanes.
  Values transpose(Values rows);
  /// A constant of the type of `value`, a scalar or a vector of integers.
  Value constantLike(Value value, int64_t number);
  /// Widens or narrows the integers of a scalar or a vector.
  Value resize(Value values, Type elementType, bool isSigned = true);
  /// Calls an LLVM intrinsic that has no op.
  Value callIntrinsic(const Twine &name, Type result, ValueRange arguments);
  /// Accesses consecutive elements.
  Value load(Value pointer, Type elementType, int64_t lanes);
  void store(Value value, Value pointer);
  /// Brings what lies some `bytes` ahead into the cache of this `level`. Any
  /// address is safe.
  void prefetch(Value pointer, int64_t bytes, int level = 1);
  /// Accesses a view, whatever its stride along the lanes.
  Value load(const View &view, ArrayRef<Value> indices, Lanes lanes);
  void store(Value value, const View &view, ArrayRef<Value> indices,
             Lanes lanes);
  /// Loads one element for each of a vector of `offsets`.
  Value gather(Value pointer, Type elementType, Value offsets);

  /// Whether `emitBody` can handle more than one lane of `body`. With
  /// `allowsReads`, the body may also index buffers, assert and divide.
  static bool canVectorize(Block &body, bool allowsReads = false);
  /// Emits a scalar `body` for all lanes at once, and returns what it yields.
  /// Arguments that it does not use may be null.
  Values emitBody(Block &body, ArrayRef<Value> arguments,
                  ArrayRef<Value> indices, Lanes lanes);

protected:
  /// A GPU accesses vectors only at multiples of their size.
  bool needsAlignedVectors = false;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_EMITTER_H
