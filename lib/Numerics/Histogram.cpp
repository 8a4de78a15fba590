//===- Histogram.cpp - Streaming, exactly mergeable statistics ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Histogram.h"

#include "llvm/ADT/STLExtras.h"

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

bool Histogram::isValidBin(int64_t key, int64_t count, float min, float max) {
  float edge = getEdge(key);
  return key == getKey(edge) && count > 0 && std::isfinite(min) &&
         std::isfinite(max) && min <= max && edge >= getEdge(getKey(min)) &&
         edge <= getEdge(getKey(max));
}

void Histogram::spread(double low, double high, int64_t count) {
  // Each part gets the values that would fall in it if they were evenly spaced.
  constexpr int64_t kMaxParts = 64;
  int64_t parts = std::min(count, kMaxParts);
  for (int64_t part = 0; part < parts; ++part) {
    double middle = std::lerp(low, high,
                              (static_cast<double>(part) + 0.5) /
                                  static_cast<double>(parts));
    getCounter(getKey(static_cast<float>(middle))) +=
        count / parts + (part < count % parts);
  }
}

std::optional<Histogram>
Histogram::fromEqualBins(float min, float max, llvm::ArrayRef<int64_t> counts) {
  if (!std::isfinite(min) || !std::isfinite(max) || min > max ||
      llvm::any_of(counts, [](int64_t count) { return count < 0; }))
    return std::nullopt;
  Histogram histogram;
  auto getBound = [&](size_t bin) {
    return std::lerp(double{min}, double{max},
                     static_cast<double>(bin) /
                         static_cast<double>(counts.size()));
  };
  for (size_t bin = 0; bin < counts.size(); ++bin)
    histogram.spread(getBound(bin), getBound(bin + 1), counts[bin]);
  return Histogram(histogram.getBins(), min, max);
}

uint64_t *Histogram::getOctave(uint32_t key) {
  std::vector<uint64_t> &octave = octaves[key / kBinsPerOctave];
  if (LLVM_UNLIKELY(octave.empty()))
    octave.resize(kBinsPerOctave);
  return octave.data();
}

uint64_t &Histogram::getCounter(uint32_t key) {
  key = key == kSignBit ? 0 : key;
  return getOctave(key)[key % kBinsPerOctave];
}

namespace {

/// Over the finite values so far. Floats order like these integers.
struct Extremes {
  int32_t lowest = INT32_MAX;
  int32_t highest = INT32_MIN;
  /// The least magnitude that is not counted as zero, as a key.
  uint32_t smallestKey = Histogram::kSignBit;
};

} // namespace

/// Maps between the bits of a float and an integer in the same order.
static int32_t reorder(int32_t bits) {
  return bits ^ ((bits >> 31) & INT32_MAX);
}

static constexpr size_t kBlockSize = 256;
static constexpr uint32_t kInfinityKey = Histogram::kSignBit - kBinsPerOctave;

/// Finds the slot of each value. It has no branch, so that it vectorizes. Zeros
/// get a slot for each position, or each would wait for the one before it.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static void findSlots(const float *values, uint32_t *slots,
                      Extremes &extremes) {
  Extremes local = extremes;
  for (uint32_t i = 0; i < kBlockSize; ++i) {
    uint32_t key = Histogram::getKey(values[i]);
    uint32_t size = key % Histogram::kSignBit;
    int32_t ordered = reorder(std::bit_cast<int32_t>(values[i]));
    local.lowest =
        std::min(local.lowest, size < kInfinityKey ? ordered : INT32_MAX);
    local.highest =
        std::max(local.highest, size < kInfinityKey ? ordered : INT32_MIN);
    local.smallestKey =
        std::min(local.smallestKey, size == 0 ? Histogram::kSignBit : size);
    slots[i] = size == 0 ? Histogram::kNumKeys + i : key;
  }
  extremes = local;
}

/// Counts whole blocks in a flat table of narrow counters, which stays in the
/// cache, and then moves the octaves that may have been touched.
void Histogram::addMany(llvm::ArrayRef<float> values) {
  static thread_local std::vector<uint32_t> table(kNumKeys + kBlockSize);
  uint32_t *counters = table.data();
  Extremes extremes;
  std::array<uint32_t, kBlockSize> slots;
  for (size_t i = 0; i < values.size(); i += kBlockSize) {
    findSlots(&values[i], slots.data(), extremes);
    for (uint32_t slot : slots)
      ++counters[slot];
  }
  // What is not finite lands in octaves that are never read.
  if (extremes.lowest > extremes.highest)
    return;

  auto lowest = std::bit_cast<float>(reorder(extremes.lowest));
  auto highest = std::bit_cast<float>(reorder(extremes.highest));
  min = std::min(min, lowest);
  max = std::max(max, highest);
  for (size_t i = 0; i < kBlockSize; ++i)
    getCounter(0) += std::exchange(counters[kNumKeys + i], 0);
  for (uint32_t last :
       {getKey(std::max(0.0f, highest)), getKey(std::min(-0.0f, lowest))}) {
    uint32_t first = (last & kSignBit) +
                     extremes.smallestKey / kBinsPerOctave * kBinsPerOctave;
    for (uint32_t key = first; key <= last; key += kBinsPerOctave) {
      uint64_t *octave = getOctave(key);
      for (uint32_t bin = 0; bin < kBinsPerOctave; ++bin)
        octave[bin] += std::exchange(counters[key + bin], 0);
    }
  }
}

void Histogram::add(llvm::ArrayRef<float> values) {
  // Fewer would not repay moving the counts, and more could overflow them.
  constexpr size_t kFewest = 1 << 15;
  constexpr size_t kMost = 1 << 30;
  while (values.size() >= kFewest) {
    size_t size = std::min(values.size(), kMost) / kBlockSize * kBlockSize;
    addMany(values.take_front(size));
    values = values.drop_front(size);
  }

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

void Histogram::addTable(const uint64_t *table) {
  // No finite value has rank 0.
  if (table[kNumKeys] == 0)
    return;
  for (uint32_t key = 0; key < kNumKeys; ++key)
    if (table[key] != 0)
      getCounter(key) += table[key];
  auto fromRank = [](uint64_t rank) {
    return std::bit_cast<float>(
        reorder(static_cast<int32_t>(rank) ^ INT32_MIN));
  };
  max = std::max(max, fromRank(table[kNumKeys]));
  min = std::min(min, fromRank(~table[kNumKeys + 1]));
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
