//===- Constants.h - Reading and making large constants -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_CONSTANTS_H
#define QUANTOPT_DIALECT_CONSTANTS_H

#include "QuantOpt/Support/Strided.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Value.h"

#include <functional>
#include <optional>
#include <vector>

namespace mlir::quantopt {

/// The elements of a constant as row-major bytes, however it is stored: inline,
/// as a splat or in a resource. An `i1` takes a byte.
///
/// The elements of a deferred resource, such as the weights of a large model,
/// are computed by `get` and freed with their last `ConstantData`.
class ConstantData {
public:
  /// Views elements that are stored elsewhere.
  ConstantData(ShapedType type, ArrayRef<char> bytes);

  /// Fails for other attributes, and for a resource without its data.
  static std::optional<ConstantData> get(Attribute attr);
  static std::optional<ConstantData> get(Value value);
  /// Whether `get` would succeed. This computes no deferred elements.
  static bool isReadable(Attribute attr);
  static bool isReadable(Value value);
  /// The XXH3 hash of the bytes of a readable constant. A resource keeps it.
  static uint64_t hash(Attribute attr);

  ShapedType getType() const { return type; }
  int64_t size() const { return type.getNumElements(); }
  ArrayRef<char> getBytes() const {
    return expanded.empty() ? stored : ArrayRef(expanded);
  }

  float getFloat(int64_t index) const;
  /// This is inline, as packing reads every weight through it.
  int64_t getInteger(int64_t index, bool isSigned = true) const {
    switch (elementSize) {
    case 1:
      return isSigned ? load<int8_t>(index) : load<uint8_t>(index);
    case 2:
      return isSigned ? load<int16_t>(index) : load<uint16_t>(index);
    case 4:
      return isSigned ? int64_t{load<int32_t>(index)} : load<uint32_t>(index);
    default:
      return load<int64_t>(index);
    }
  }

private:
  template <typename T>
  T load(int64_t index) const {
    T value;
    std::memcpy(&value, getBytes().data() + index * sizeof(T), sizeof(T));
    return value;
  }

  ShapedType type;
  size_t elementSize;
  ArrayRef<char> stored;
  std::shared_ptr<const void> reading;
  /// Holds the elements if the attribute does not store each as whole bytes.
  std::vector<char> expanded;
};

/// The bytes that an element takes in memory, or 0 if `type` is no plain
/// integer, index or float.
size_t getElementSize(Type type);

/// Makes a constant from the bytes that `fill` writes over zeros. A large one
/// becomes a resource, which is aligned for kernels and not copied again.
ElementsAttr makeConstant(ShapedType type,
                          function_ref<void(MutableArrayRef<char>)> fill);

/// Writes the elements of a constant over zeros, given those of its source.
using Derivation =
    std::function<void(const ConstantData &source, MutableArrayRef<char>)>;

/// Makes a constant from the readable constant `source`. If the source is
/// deferred then so is the result, and `derive` is kept to run on any thread.
/// `recipe` must tell apart all derivations between the same two types.
ElementsAttr deriveConstant(ShapedType type, Attribute source,
                            const Twine &recipe, Derivation derive);

/// Converts a readable constant of f16 or bf16 to f32.
ElementsAttr widenConstant(ElementsAttr halves);

/// Stores `value` as element `index` of `bytes`, which holds `type`.
void setInteger(MutableArrayRef<char> bytes, Type type, int64_t index,
                int64_t value);
void setFloat(MutableArrayRef<char> bytes, Type type, int64_t index,
              float value);

/// The strides with which `walkStrided` numbers the channels along `axes`.
SmallVector<int64_t> getChannelStrides(ArrayRef<int64_t> shape,
                                       ArrayRef<int64_t> axes);

} // namespace mlir::quantopt

#endif // QUANTOPT_DIALECT_CONSTANTS_H
