//===- Grid.h - Integer codes and the values they stand for ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_GRID_H
#define QUANTOPT_NUMERICS_GRID_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::quantopt {

/// An integer type that holds codes, spelled like `u8` or `i16`.
struct CodeType {
  unsigned bits = 8;
  bool isSigned = false;

  /// Accepts 2 to 32 bits, and `i64` for wide accumulators.
  static std::optional<CodeType> parse(llvm::StringRef text);
  std::string str() const;

  int64_t min() const;
  int64_t max() const;
  /// The width of the machine integer that stores a code.
  unsigned storageBits() const;

  bool operator==(const CodeType &) const = default;
};

/// Where a value that lies halfway between two codes goes.
enum class Ties { ToEven, AwayFromZero };

/// The values `(code - zeroPoint) * scale` for the codes `min` to `max`.
///
/// These methods define the arithmetic, and generated code matches them bit
/// for bit.
struct Grid {
  /// A double, so that an accumulator's scale, the product of two floats, is
  /// exact.
  double scale = 1;
  int64_t zeroPoint = 0;
  int64_t min = 0;
  int64_t max = 255;

  /// Infinities saturate, and NaN is read as zero.
  int64_t quantize(float value, Ties ties = Ties::ToEven) const;
  float dequantize(int64_t code) const;
  /// Moves a code of `source` onto this grid.
  int64_t requantize(int64_t code, const Grid &source,
                     Ties ties = Ties::ToEven) const;
  /// The same with a `FixedPoint` multiplier, for 32-bit codes or for wider
  /// ones.
  int64_t requantizeInFixedPoint(int64_t code, const Grid &source,
                                 bool isWide) const;
  /// The factor that `requantize` applies to the codes of `source`.
  float getMultiplier(const Grid &source) const;

  bool operator==(const Grid &) const = default;
};

/// Whether `scale` is still finite and positive once it is rounded to f32.
bool isValidScale(double scale);

/// Returns the accumulator code of `bias`, unless it exceeds `limit` in size.
std::optional<int64_t> quantizeBias(double bias, double scale, int64_t limit);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_GRID_H
