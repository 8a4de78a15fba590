//===- Strided.h - Walking arrays in another order ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_STRIDED_H
#define QUANTOPT_SUPPORT_STRIDED_H

#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <cstring>
#include <utility>

namespace mlir::quantopt {

/// Visits the elements of `shape` in row-major order, passing the running
/// index and the dot product of the element's position with `strides`.
template <typename Visitor>
void walkStrided(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides,
                 const Visitor &visit) {
  if (shape.empty())
    return visit(0, 0);
  int64_t size = llvm::product_of(shape);
  int64_t rowSize = shape.back();
  int64_t rowStride = strides.back();
  llvm::SmallVector<int64_t> position(shape.size());
  for (int64_t index = 0, offset = 0; index < size; index += rowSize) {
    for (int64_t i = 0; i < rowSize; ++i)
      visit(index + i, offset + i * rowStride);
    for (int64_t dim = std::ssize(shape) - 2; dim >= 0; --dim) {
      offset += strides[dim];
      if (++position[dim] < shape[dim])
        break;
      offset -= std::exchange(position[dim], 0) * strides[dim];
    }
  }
}

/// Copies an array with the given `strides` to a row-major one. Elements have
/// 1, 2, 4 or 8 bytes.
inline void copyStrided(const char *source, char *target, size_t elementSize,
                        llvm::ArrayRef<int64_t> shape,
                        llvm::ArrayRef<int64_t> strides) {
  if (shape.empty()) {
    std::memcpy(target, source, elementSize);
    return;
  }
  // Neighbours in the target may be far apart in the source. A narrow strip of
  // columns reads from few enough places for all of them to stay in the cache.
  constexpr int64_t kStrip = 32;
  int64_t columns = shape.back(), step = strides.back();
  if (step == 1 && columns > kStrip)
    return walkStrided(
        shape.drop_back(), strides.drop_back(), [=](int64_t row, int64_t from) {
          std::memcpy(target + row * columns * elementSize,
                      source + from * elementSize, columns * elementSize);
        });
  // With the size known, a copy is one load and one store.
  auto copyAs = [&]<typename T>(T) {
    auto copyStrip = [&](int64_t strip) {
      int64_t first = strip * kStrip, last = std::min(first + kStrip, columns);
      walkStrided(shape.drop_back(), strides.drop_back(),
                  [=](int64_t row, int64_t from) {
                    for (int64_t i = first; i < last; ++i)
                      std::memcpy(target + (row * columns + i) * sizeof(T),
                                  source + (from + i * step) * sizeof(T),
                                  sizeof(T));
                  });
    };
    if (sizeof(T) == elementSize)
      forEachInParallel((columns + kStrip - 1) / kStrip, copyStrip,
                        llvm::product_of(shape));
  };
  copyAs(int8_t{});
  copyAs(int16_t{});
  copyAs(int32_t{});
  copyAs(int64_t{});
}

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_STRIDED_H
