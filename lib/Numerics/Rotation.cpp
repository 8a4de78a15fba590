//===- Rotation.cpp - Spreads large values over their neighbours ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Rotation.h"

#include "QuantOpt/Numerics/Lanes.h"

#include <numeric>
#include <random>

using namespace mlir;

/// A block divides an outlier by its square root. Larger blocks gain little
/// more, and divide fewer models' widths.
static constexpr int64_t kMinBlock = 16, kMaxBlock = 64;

/// Replaces each two of `values` that are `half` apart with their sum and their
/// difference. A `half` of an `integral_constant` type lets the loops unroll.
[[gnu::always_inline]] static inline void
addButterflies(llvm::MutableArrayRef<float> values, auto half) {
  for (float *low = values.begin(); low != values.end(); low += 2 * half) {
    for (int64_t i = 0; i < half; ++i) {
      float a = low[i], b = low[i + half];
      low[i] = a + b;
      low[i + half] = a - b;
    }
  }
}

/// Runs the stages whose distances are from `first` up to, but without, `last`.
/// Only short distances need loops of their own.
template <int64_t Half = 1>
[[gnu::always_inline]] static inline void
runStages(llvm::MutableArrayRef<float> values, int64_t first, int64_t last) {
  if constexpr (Half == kMaxBlock) {
    for (int64_t half = std::max(first, Half); half < last; half *= 2)
      addButterflies(values, half);
  } else {
    if (first <= Half && Half < last)
      addButterflies(values, std::integral_constant<int64_t, Half>());
    runStages<2 * Half>(values, first, last);
  }
}

QUANTOPT_VECTORIZED static void rotatePart(llvm::MutableArrayRef<float> values,
                                           int64_t block, int64_t stride) {
  runStages(values, stride, block * stride);
}

void quantopt::rotate(llvm::MutableArrayRef<float> values, int64_t block,
                      int64_t stride) {
  // A part stays in the first-level cache through all stages.
  int64_t size = std::max(block * stride, kMaxBlock * kMaxBlock);
  for (int64_t first = 0; first < std::ssize(values); first += size)
    rotatePart(values.drop_front(first).take_front(size), block, stride);
}

int64_t quantopt::chooseRotation(int64_t channels) {
  int64_t block = std::gcd(channels, kMaxBlock);
  return block < kMinBlock ? 0 : block;
}

std::vector<float> quantopt::getRandomSigns(int64_t channels) {
  std::mt19937 random(channels);
  std::vector<float> signs(channels);
  for (float &sign : signs)
    sign = random() % 2 ? -1 : 1;
  return signs;
}
