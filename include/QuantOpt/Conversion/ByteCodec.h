//===- ByteCodec.h - The arithmetic of scaled blocks, as IR ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CONVERSION_BYTECODEC_H
#define QUANTOPT_CONVERSION_BYTECODEC_H

#include "QuantOpt/Numerics/ByteFormat.h"
#include "mlir/IR/Builders.h"

namespace mlir::quantopt {

/// Builds what `ByteFormat` computes, for scalars and for vectors. It borrows a
/// builder, and so shares its insertion point.
class ByteCodec {
public:
  ByteCodec(OpBuilder &builder, Location loc, const ByteFormat &format)
      : builder(builder), loc(loc), format(format) {}

  /// Converts floats of any width.
  Value convert(Value floats, Type elementType);

  /// Where the search for a block's largest magnitude starts.
  Value getFloor();
  /// The magnitudes of `values`, or zero where they are not finite.
  Value getFiniteMagnitude(Value values);
  /// Integers have no code for NaN or infinity, so those stay in the
  /// magnitudes, and make the scale NaN.
  Value getMagnitude(Value values);
  /// The larger of two magnitudes, and the largest in a vector of them.
  Value merge(Value lhs, Value rhs);
  Value reduce(Value magnitudes);
  Value include(Value largest, Value values) {
    return merge(largest, getMagnitude(values));
  }
  /// The scale of a block, and the factor that takes its values to codes.
  Value getScale(Value largest);
  Value getFactor(Value largest);

  /// Between `f32` and `i8`.
  Value encode(Value values);
  Value decode(Value codes);

  /// Picks an entry of `table` for each integer, by its low bits. The table has
  /// a power of two of them.
  Value lookUp(Value indices, ArrayRef<int8_t> table);

protected:
  template <typename OpTy, typename... Args>
  Value create(Args &&...args) {
    return OpTy::create(builder, loc, std::forward<Args>(args)...);
  }
  static Type withElement(Value shape, Type elementType);
  Value floatsLike(Value shape, float value);
  Value wordsLike(Value shape, int32_t value);
  Value toBits(Value floats);
  Value fromBits(Value words);
  /// These give `i32`.
  Value encodeInteger(Value values);
  Value encodeInTable(Value values);

  OpBuilder &builder;
  Location loc;
  ByteFormat format;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_CONVERSION_BYTECODEC_H
