//===- Fit.cpp - Ranges that follow each sample ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Fit.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>

using namespace mlir::quantopt;

/// A rare, large peak would leave all other samples few codes. So the range
/// ends at this many times what nine samples in ten stay below.
static constexpr float kMaxPeak = 1.5f;
/// A sample keeps the range unless it is this much quieter, 3 dB, than nearly
/// all that were seen.
static constexpr float kQuieter = 0.7f;
/// The negative side of a GELU or a SiLU does not shrink with a quieter input.
/// With few steps there, it would keep the scale from shrinking too.
static constexpr float kMinSide = 1.0f / 16;

static float invert(int64_t steps) {
  return steps == 0 ? 0 : 1 / static_cast<float>(steps);
}

FitRule::FitRule(const Grid &grid, float leastFill)
    : above(invert(grid.max - grid.zeroPoint)),
      below(invert(grid.min - grid.zeroPoint)),
      least(leastFill * static_cast<float>(grid.scale)),
      usual(static_cast<float>(grid.scale)) {}

void Peaks::add(llvm::ArrayRef<float> sample) {
  Eigen::Map<const Eigen::ArrayXf> values(sample.data(), std::ssize(sample));
  if (sample.empty())
    return;
  float low = values.minCoeff<Eigen::PropagateNaN>();
  float high = values.maxCoeff();
  // Neither silence nor a sample with a NaN says anything of the range.
  if (!std::isfinite(high - low) || (low == 0 && high == 0))
    return;
  lows.push_back(std::max(-low, 0.0f));
  highs.push_back(std::max(high, 0.0f));
}

static float chooseEnd(std::vector<float> peaks) {
  std::erase(peaks, 0.0f);
  return std::min(getQuantile(peaks, 1), kMaxPeak * getQuantile(peaks, 0.9));
}

FittedRange Peaks::chooseRange(CodeType type, double room,
                               Unknowns unknowns) const {
  float low = chooseEnd(lows), high = chooseEnd(highs);
  float side = (unknowns.sizes ? 2 : 1) * kMinSide * (low + high);
  Grid grid =
      chooseGrid({low > 0 || unknowns.signs ? -std::max(low, side) : 0,
                  std::max(high, side)},
                 {.method = RangeMethod::MinMax, .type = type, .room = room});
  FitRule rule(grid, /*leastFill=*/0);
  std::vector<float> fills;
  for (auto [below, above] : llvm::zip_equal(lows, highs))
    fills.push_back(std::max(-below * rule.below, above * rule.above) /
                    rule.usual);
  return {grid,
          std::clamp(kQuieter * getQuantile(fills, 0.05),
                     unknowns.sizes ? 0.5f : FittedRange::kMinFill, 1.0f)};
}
