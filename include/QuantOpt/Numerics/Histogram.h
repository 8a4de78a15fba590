//===- Histogram.h - Streaming, exactly mergeable statistics --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_HISTOGRAM_H
#define QUANTOPT_NUMERICS_HISTOGRAM_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace mlir::quantopt {

/// Counts floats on a fixed log-linear grid: a value's bin is its sign, its
/// exponent and the top bits of its mantissa.
///
/// As the grid never moves, one pass is enough, the order and batching of the
/// values do not matter, and an outlier costs the rest no resolution.
class Histogram {
public:
  static constexpr unsigned kMantissaBits = 10;
  static constexpr unsigned kKeyShift = 23 - kMantissaBits;
  static constexpr uint32_t kNumKeys = 1u << (32 - kKeyShift);
  /// The bit of a key that is set for negative values.
  static constexpr uint32_t kSignBit = kNumKeys / 2;

  struct Bin {
    uint32_t key;
    uint64_t count;
    bool operator==(const Bin &) const = default;
  };

  static uint32_t getKey(float value) {
    return std::bit_cast<uint32_t>(value) >> kKeyShift;
  }
  /// The edge of a bin that is nearer to zero.
  static float getEdge(uint32_t key) {
    return std::bit_cast<float>(key << kKeyShift);
  }

  Histogram() = default;
  /// Restores a histogram from what its accessors returned.
  Histogram(llvm::ArrayRef<Bin> bins, float min, float max);
  /// Whether that constructor can take such a bin.
  static bool isValidBin(int64_t key, int64_t count, float min, float max);
  /// Spreads the counts of equal bins over `[min, max]` onto the fixed grid.
  /// Fails for negative counts, and for bounds that are no finite range.
  static std::optional<Histogram> fromEqualBins(float min, float max,
                                                llvm::ArrayRef<int64_t> counts);

  /// Counts the finite `values`. No scale can represent the others.
  void add(llvm::ArrayRef<float> values);
  /// Adds what a GPU has counted: a count for each key, then the rank of the
  /// highest value, and the complement of that of the lowest. A rank is a
  /// float's bits, all flipped if it is negative and else the sign alone.
  static constexpr size_t kTableSize = kNumKeys + 2;
  void addTable(const uint64_t *table);
  void merge(const Histogram &other);

  /// The bins that are not empty, by ascending key. Zeros have key 0, with the
  /// subnormals that are too small for any scale to tell from zero.
  llvm::SmallVector<Bin> getBins() const;
  uint64_t getCount() const;
  /// The exact extremes; zero if nothing was counted.
  float getMin() const { return min <= max ? min + 0.0f : 0; }
  float getMax() const { return min <= max ? max + 0.0f : 0; }

  template <typename Archive>
  void transfer(Archive &archive) {
    for (std::vector<uint64_t> &octave : octaves)
      archive(octave);
    archive(min, max);
  }

private:
  uint64_t *getOctave(uint32_t key);
  uint64_t &getCounter(uint32_t key);
  void addMany(llvm::ArrayRef<float> values);
  void spread(double low, double high, int64_t count);

  /// One array of counts for each sign and exponent, allocated on first use.
  std::array<std::vector<uint64_t>, (kNumKeys >> kMantissaBits)> octaves;
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_HISTOGRAM_H
