//===- Tails.cpp - What the largest values of a histogram mean ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Tails.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace mlir::quantopt;

/// The bulk leaves out one in this many of the values that are not zero.
static constexpr uint64_t kBulkPeriod = 100;
/// A tail is wild if it leaves the bulk fewer steps than this.
static constexpr float kMinBulkSteps = 4;
/// How a tail falls off is read from the largest values: the square root of
/// their number, within these bounds.
static constexpr uint64_t kMinTailValues = 16, kMaxTailValues = 128;
/// At an exponent of 2, no range would be wide enough.
static constexpr double kMinExponent = 3;
static constexpr double kMaxRoom = 4;
/// The estimate is rough, so room has to promise this many times less error.
static constexpr double kMinGain = 2;
/// More values than this have shown their tail. On image models, room for them
/// costs more than it saves.
static constexpr double kMaxValues = 5e4;

namespace {

/// The magnitudes that are not zero, from the largest down.
struct Magnitudes {
  explicit Magnitudes(const Histogram &values) : bins(values.getBins()) {
    llvm::erase_if(bins, [](Histogram::Bin bin) { return bin.key == 0; });
    for (Histogram::Bin &bin : bins) {
      bin.key &= ~Histogram::kSignBit;
      count += bin.count;
    }
    std::ranges::sort(bins, std::greater(), &Histogram::Bin::key);
  }

  /// The one that has `rank` others before it, or else zero.
  float operator[](uint64_t rank) const {
    for (Histogram::Bin bin : bins) {
      if (rank < bin.count)
        return Histogram::getEdge(bin.key);
      rank -= bin.count;
    }
    return 0;
  }

  llvm::SmallVector<Histogram::Bin> bins;
  uint64_t count = 0;
};

} // namespace

std::optional<Histogram> mlir::quantopt::cutWildTail(const Histogram &values,
                                                     unsigned bits) {
  Magnitudes sizes(values);
  float bulk = sizes[sizes.count / kBulkPeriod];
  // With fewer bits, the range search clips by itself.
  auto steps = static_cast<float>(1 << std::max(bits, 8U));
  if (sizes[0] <= steps / kMinBulkSteps * bulk)
    return std::nullopt;
  llvm::SmallVector<Histogram::Bin> bins = values.getBins();
  llvm::erase_if(bins, [&](Histogram::Bin bin) {
    return std::abs(Histogram::getEdge(bin.key)) > kWildFactor * bulk;
  });
  float low = HUGE_VALF, high = -HUGE_VALF;
  for (Histogram::Bin bin : bins) {
    for (uint32_t key : {bin.key, bin.key + 1}) {
      low = std::min(low, Histogram::getEdge(key));
      high = std::max(high, Histogram::getEdge(key));
    }
  }
  return Histogram(bins, std::max(low, values.getMin()),
                   std::min(high, values.getMax()));
}

double mlir::quantopt::predictRoom(const Histogram &values, unsigned bits) {
  if (static_cast<double>(values.getCount()) > kMaxValues)
    return 1;
  Magnitudes sizes(values);
  auto count = static_cast<double>(sizes.count);
  uint64_t length = std::clamp(static_cast<uint64_t>(std::sqrt(count)),
                               kMinTailValues, kMaxTailValues);
  double start = sizes[length], largest = sizes[0];
  if (start == 0 || start == largest)
    return 1;
  // Hill's estimate of the exponent in P(size > x) ~ x^-exponent.
  double logs = 0;
  for (uint64_t rank = 0; rank < length; ++rank)
    logs += std::log(sizes[rank] / start);
  double exponent = std::max(static_cast<double>(length) / logs, kMinExponent);

  // One new value in `count` passes the peak. Scaling channels by their
  // extremes makes the largest value that was seen too small for that.
  double peak = std::max(largest, start * std::pow(length, 1 / exponent));
  // For a range up to `r * peak`, the mean squared error is
  // `rounding * r^2 + clipping * r^(2 - exponent)`.
  double clipping = 2 * peak * peak / (exponent - 1) / (exponent - 2) / count;
  double extent = std::max<double>(values.getMax(), 0) -
                  std::min<double>(values.getMin(), 0);
  double rounding = std::pow(extent * peak / largest / (1 << bits), 2) / 12;
  double best =
      std::pow((exponent - 2) * clipping / (2 * rounding), 1 / exponent);
  auto predictError = [&](double r) {
    return rounding * r * r + clipping * std::pow(r, 2 - exponent);
  };
  if (predictError(largest / peak) < kMinGain * predictError(best))
    return 1;
  return std::clamp(best * peak / largest, 1.0, kMaxRoom);
}
