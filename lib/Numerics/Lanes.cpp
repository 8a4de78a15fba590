//===- Lanes.cpp - Arithmetic on many columns at once ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Lanes.h"

#include <cstring>

using namespace mlir;
using namespace mlir::quantopt;

std::vector<Lanes> quantopt::gatherLanes(llvm::ArrayRef<float> columns,
                                         int64_t depth,
                                         llvm::ArrayRef<int64_t> order) {
  std::vector<Lanes> rows(order.empty() ? depth : order.size());
  int64_t count = std::min(kLanes, std::ssize(columns) / depth);
  // Columns that are a power of two apart compete for one set of the cache, so
  // only a few are read together.
  constexpr int64_t kColumnsAtOnce = 8;
  for (int64_t first = 0; first < count; first += kColumnsAtOnce) {
    int64_t last = std::min(first + kColumnsAtOnce, count);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const float *element = &columns[order.empty() ? i : order[i]];
      for (int64_t lane = first; lane < last; ++lane)
        rows[i][lane] = element[lane * depth];
    }
  }
  return rows;
}

/// Computes the product for as many tiles of `Rows` rows as there are from
/// `done` on, and returns the number of rows done. The sums of `Vectors`
/// vectors of each row stay in registers while `right` is read.
template <int64_t Rows, int64_t Vectors, bool IsTransposed>
[[gnu::always_inline]] static inline int64_t
addTiles(llvm::MutableArrayRef<Lanes> sums, const float *left,
         llvm::ArrayRef<Lanes> right, int64_t done) {
  constexpr int64_t kWidth = 16;
  constexpr int64_t kRowStride = IsTransposed ? 1 : kLanes;
  using Vector [[gnu::vector_size(kWidth * sizeof(float))]] = float;
  for (; done + Rows <= std::ssize(sums); done += Rows) {
    for (int64_t first = 0; first < kLanes; first += Vectors * kWidth) {
      Vector tile[Rows * Vectors] = {}, loaded;
      const float *factors = left + done * kRowStride;
      for (const Lanes &row : right) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < Rows * Vectors; ++i) {
          std::memcpy(&loaded, &row[first + i % Vectors * kWidth],
                      sizeof(loaded));
          tile[i] += factors[i / Vectors * kRowStride] * loaded;
        }
        factors += kLanes / kRowStride;
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < Rows * Vectors; ++i) {
        float *target =
            &sums.data()[done + i / Vectors][first + i % Vectors * kWidth];
        std::memcpy(&loaded, target, sizeof(loaded));
        loaded += tile[i];
        std::memcpy(target, &loaded, sizeof(loaded));
      }
    }
  }
  return done;
}

template <bool IsTransposed>
[[gnu::always_inline]] static inline void
addAllTiles(llvm::MutableArrayRef<Lanes> sums, const float *left,
            llvm::ArrayRef<Lanes> right) {
  // These tiles take 16 of AVX-512's 32 registers, and 12 of AVX2's 16.
  int64_t done = 0;
  if (__builtin_cpu_supports("avx512f"))
    done = addTiles<4, 4, IsTransposed>(sums, left, right, done);
  done = addTiles<6, 1, IsTransposed>(sums, left, right, done);
  addTiles<1, 4, IsTransposed>(sums, left, right, done);
}

QUANTOPT_VECTORIZED static void addSquare(llvm::MutableArrayRef<Lanes> sums,
                                          const float *left, bool isTransposed,
                                          llvm::ArrayRef<Lanes> right) {
  if (isTransposed)
    addAllTiles<true>(sums, left, right);
  else
    addAllTiles<false>(sums, left, right);
}

void quantopt::addProduct(llvm::MutableArrayRef<Lanes> sums, const float *left,
                          llvm::ArrayRef<Lanes> right) {
  assert(std::ssize(right) <= kLanes && "the rows of `left` are shorter");
  addSquare(sums, left, /*isTransposed=*/false, right);
}

void quantopt::addTransposedProduct(llvm::MutableArrayRef<Lanes> sums,
                                    const float *left,
                                    llvm::ArrayRef<Lanes> right) {
  // A square of each operand fits in the first-level cache.
  for (int64_t k = 0; k < std::ssize(right); k += kLanes)
    addSquare(sums, left + k * kLanes, /*isTransposed=*/true,
              right.drop_front(k).take_front(kLanes));
}
