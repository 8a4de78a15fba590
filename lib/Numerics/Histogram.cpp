//===- Histogram.cpp - Streaming, exactly mergeable statistics ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Histogram.h"

#include <algorithm>
#include <cmath>

using namespace mlir::quantopt;

static constexpr uint32_t kBinsPerOctave = 1u << Histogram::kMantissaBits;

Histogram::Histogram(llvm::ArrayRef<Bin> bins, float min, float max) {
  for (Bin bin : bins)
    getCounter(bin.key) += bin.count;
  if (!bins.empty()) {
    this->min = min;
    this->max = max;
  }
}

uint64_t &Histogram::getCounter(uint32_t key) {
  key = key == kSignBit ? 0 : key;
  std::vector<uint64_t> &octave = octaves[key / kBinsPerOctave];
  if (LLVM_UNLIKELY(octave.empty()))
    octave.resize(kBinsPerOctave);
  return octave[key % kBinsPerOctave];
}

void Histogram::add(llvm::ArrayRef<float> values) {
  float lowest = min;
  float highest = max;
  for (float value : values) {
    if (LLVM_UNLIKELY(!std::isfinite(value)))
      continue;
    ++getCounter(getKey(value));
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  min = lowest;
  max = highest;
}

void Histogram::merge(const Histogram &other) {
  for (Bin bin : other.getBins())
    getCounter(bin.key) += bin.count;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

llvm::SmallVector<Histogram::Bin> Histogram::getBins() const {
  llvm::SmallVector<Bin> bins;
  for (uint32_t octave = 0; octave < octaves.size(); ++octave)
    for (uint32_t bin = 0; bin < octaves[octave].size(); ++bin)
      if (uint64_t count = octaves[octave][bin])
        bins.push_back({octave * kBinsPerOctave + bin, count});
  return bins;
}

uint64_t Histogram::getCount() const {
  uint64_t total = 0;
  for (Bin bin : getBins())
    total += bin.count;
  return total;
}
