//===- Runs.cpp - Products that add up in 16 bits -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Runs.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir::quantopt;

Runs Runs::getLongest(int64_t channels) {
  bool divides = llvm::divideCeilSigned(channels, kStepDepth) % kMaxSteps == 0;
  return {divides ? kMaxSteps : 1};
}

double Runs::getSafeScale(llvm::ArrayRef<float> column,
                          int64_t channels) const {
  double largest = 0;
  for (float weight : isUnordered ? column : llvm::ArrayRef<float>())
    largest = std::max(largest, 2.0 * std::abs(weight));
  int64_t span = kStepDepth * steps;
  for (; !column.empty(); column = column.drop_front(channels)) {
    for (int64_t start = 0; start < channels; start += span) {
      for (int64_t first : {start, start + 2}) {
        double sum = 0, magnitudes = 0;
        for (int64_t pair = first; pair < start + span; pair += kStepDepth) {
          for (int64_t i : {pair, pair + 1}) {
            double weight = i < channels ? column[i] : 0;
            sum += weight;
            magnitudes += std::abs(weight);
          }
        }
        // The larger of the sums of the positive and the negative weights.
        largest = std::max(largest, (magnitudes + std::abs(sum)) / 2);
      }
    }
  }
  // Rounding adds up to a half for each weight.
  return largest / static_cast<double>(kLimit - steps);
}

llvm::SmallVector<Runs::Outlier>
Runs::split(llvm::MutableArrayRef<int8_t> column, unsigned denseBits) const {
  llvm::SmallVector<Outlier> outliers;
  auto moveOut = [&](int64_t index) {
    outliers.push_back({index, std::exchange(column[index], 0)});
  };
  for (int64_t i = 0; denseBits < 8 && i < std::ssize(column); ++i)
    if (column[i] != 0 && !llvm::isIntN(denseBits, column[i]))
      moveOut(i);

  int64_t span = kStepDepth * steps;
  // Returns the largest weight of one sign, if the weights of that sign add up
  // to too much.
  auto findExcess = [&](int64_t first, int sign) -> std::optional<int64_t> {
    int64_t sum = 0;
    for (int64_t pair = first; pair < first + span; pair += kStepDepth)
      sum += std::max(0, sign * column[pair]) +
             std::max(0, sign * column[pair + 1]);
    if (sum <= kLimit)
      return std::nullopt;
    int64_t largest = first;
    for (int64_t pair = first; pair < first + span; pair += kStepDepth)
      for (int64_t i : {pair, pair + 1})
        if (sign * column[i] > sign * column[largest])
          largest = i;
    return largest;
  };
  for (int64_t start = 0; start < std::ssize(column); start += span)
    for (int64_t first : {start, start + 2})
      for (int sign : {1, -1})
        while (std::optional<int64_t> index = findExcess(first, sign))
          moveOut(*index);
  return outliers;
}
