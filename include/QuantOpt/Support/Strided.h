//===- Strided.h - Walking arrays in another order ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_STRIDED_H
#define QUANTOPT_SUPPORT_STRIDED_H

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
  // With the size known, a copy is one load and one store.
  auto copyAs = [&]<typename T>(T) {
    if (sizeof(T) == elementSize)
      walkStrided(shape, strides, [=](int64_t to, int64_t from) {
        std::memcpy(target + to * sizeof(T), source + from * sizeof(T),
                    sizeof(T));
      });
  };
  copyAs(int8_t{});
  copyAs(int16_t{});
  copyAs(int32_t{});
  copyAs(int64_t{});
}

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_STRIDED_H
