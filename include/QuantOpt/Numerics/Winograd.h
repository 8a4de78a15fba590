//===- Winograd.h - Exact 3x3 convolution in tiles ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_WINOGRAD_H
#define QUANTOPT_NUMERICS_WINOGRAD_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"

#include <array>
#include <cstdint>

/// Winograd's F(4x4, 3x3) gives a 4x4 tile of results from 36 products, where
/// the definition takes 144. Each of its three transforms applies to the rows
/// of a square and then to the columns.
///
/// Here they are scaled to have integer coefficients, so the tile comes out
/// times 576, modulo 2^32. As 576 is 9 * 64, and 9 has an inverse modulo 2^32,
/// that determines any sum of 26 bits.
namespace mlir::quantopt::winograd {

inline constexpr int64_t kTaps = 3;
inline constexpr int64_t kTile = 4;
inline constexpr int64_t kPatch = kTile + kTaps - 1;
inline constexpr int64_t kProducts = kPatch * kPatch;

/// A result times this, shifted right by that, is the sum.
inline constexpr int32_t kInverse = 0x38E38E39;
inline constexpr int32_t kShift = 6;

// `T` needs `+`, `-` and `<<`.

template <typename T>
std::array<T, kPatch> transformWeights(const std::array<T, kTaps> &g) {
  T zero = g[0] - g[0];
  T ends = g[0] + g[2];
  T even = g[0] + (g[2] << 2);
  return {(g[0] << 2) + (g[0] << 1), zero - ((ends + g[1]) << 2),
          (g[1] - ends) << 2,        even + (g[1] << 1),
          even - (g[1] << 1),        (g[2] << 2) + (g[2] << 1)};
}

/// Bytes grow by at most 100 times in two dimensions, and so fit in 16 bits.
template <typename T>
std::array<T, kPatch> transformInputs(const std::array<T, kPatch> &d) {
  T even = d[4] - d[2];
  T odd = d[3] - d[1];
  T wideEven = d[4] - (d[2] << 2);
  T wideOdd = d[3] - (d[1] << 2);
  T twice = odd << 1;
  return {((d[0] - d[2]) << 2) + even,
          wideEven + wideOdd,
          wideEven - wideOdd,
          even + twice,
          even - twice,
          d[5] - d[3] - (odd << 2)};
}

template <typename T>
std::array<T, kTile> transformProducts(const std::array<T, kPatch> &m) {
  T nearSum = m[1] + m[2];
  T nearGap = m[1] - m[2];
  T farSum = m[3] + m[4];
  T farGap = m[3] - m[4];
  return {m[0] + nearSum + farSum, nearGap + (farGap << 1),
          nearSum + (farSum << 2), nearGap + (farGap << 3) + (m[5] << 2)};
}

/// Transforms the square whose elements `get(row, column)` gives, and passes
/// each of the result to `put(row, column, value)`.
template <typename T, size_t In, size_t Out, typename Get, typename Put>
void transformSquare(std::array<T, Out> (*transform)(const std::array<T, In> &),
                     const Get &get, const Put &put) {
  std::array<std::array<T, In>, Out> half;
  for (size_t column = 0; column < In; ++column) {
    std::array<T, In> line;
    for (size_t row = 0; row < In; ++row)
      line[row] = get(row, column);
    for (auto [row, value] : llvm::enumerate(transform(line)))
      half[row][column] = value;
  }
  for (size_t row = 0; row < Out; ++row)
    for (auto [column, value] : llvm::enumerate(transform(half[row])))
      put(row, column, value);
}

/// Whether an output channel with these weights is exact for all `u8` inputs.
inline bool isExact(llvm::ArrayRef<int32_t> column) {
  // A weight grows by at most 12 times in each dimension.
  constexpr int64_t kMaxWeight = INT16_MAX / (12 * 12);
  int64_t sums[2] = {};
  for (int32_t weight : column) {
    if (std::abs(weight) > kMaxWeight)
      return false;
    sums[weight < 0] += std::abs(weight);
  }
  return UINT8_MAX * std::max(sums[0], sums[1]) <= INT32_MAX >> kShift;
}

} // namespace mlir::quantopt::winograd

#endif // QUANTOPT_NUMERICS_WINOGRAD_H
