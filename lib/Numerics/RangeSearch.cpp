//===- RangeSearch.cpp - Choosing a scale and a zero point ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/RangeSearch.h"

#include "ErrorModels.h"

#include "QuantOpt/Numerics/Tails.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

using namespace mlir::quantopt;

/// A search tries the multiples of this fraction of its largest scale.
static constexpr int kNumScales = 2048;
/// Below this multiple, neighbouring scales are far enough apart to refine.
static constexpr int kCoarseMultiple = 128;
/// The product of two scales, which an accumulator has, stays a normal f32.
static constexpr double kMinScale = 0x1p-60;
static constexpr double kMaxScale = 0x1p127;

llvm::Expected<RangeMethod>
mlir::quantopt::parseRangeMethod(llvm::StringRef name) {
  // In the order of the enumerators.
  static constexpr std::array<llvm::StringLiteral, 6> kNames = {
      "l2", "l1", "l2-approx", "minmax", "percentile", "kl"};
  const auto *found = llvm::find(kNames, name);
  if (found != kNames.end())
    return static_cast<RangeMethod>(found - kNames.begin());
  return llvm::createStringError(
      "unknown method '" + name +
      "'; expected one of: " + llvm::join(kNames, ", "));
}

llvm::Error RangeOptions::check() const {
  if (type.bits < 2 || type.bits > 16)
    return llvm::createStringError("expected 2 to 16 bits, but got %u",
                                   type.bits);
  if (!(minScale >= 0 && minScale <= kMaxScale))
    return llvm::createStringError(
        "expected a minimum scale of 0 or more, but got %g", minScale);
  if (!(percentile > 50 && percentile <= 100))
    return llvm::createStringError(
        "expected a percentile above 50 and up to 100, but got %g", percentile);
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// From a range to a grid
//===----------------------------------------------------------------------===//

/// The scale that the options allow in place of `wanted`.
static double allowScale(double wanted, const RangeOptions &options) {
  double scale = std::max({wanted, options.minScale, kMinScale});
  if (options.powerOfTwo)
    scale = std::exp2(std::ceil(std::log2(scale)));
  auto rounded = static_cast<float>(std::min(scale, kMaxScale));
  return rounded < options.minScale ? std::nextafter(rounded, FLT_MAX)
                                    : rounded;
}

static bool isBalanced(const RangeOptions &options) {
  return options.balanced && options.type.isSigned;
}

static bool hasFixedZeroPoint(const RangeOptions &options) {
  return options.symmetric || isBalanced(options);
}

/// The smallest grid that spans zero and `[low, high]`, for data that may reach
/// further, down to `min`.
static Grid span(double low, double high, float min,
                 const RangeOptions &options) {
  Grid grid{1, options.type.min(), options.type.min(), options.type.max()};
  if (isBalanced(options))
    grid = {1, 0, -grid.max, grid.max};
  else if (min < 0)
    grid.zeroPoint += (grid.max - grid.min + 1) / 2;
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  // Any scale represents a tensor of zeros.
  if (low == high)
    high = 1;

  auto below = static_cast<double>(grid.zeroPoint - grid.min);
  auto above = static_cast<double>(grid.max - grid.zeroPoint);
  if (hasFixedZeroPoint(options)) {
    grid.scale =
        allowScale(std::max(low < 0 ? -low / below : 0, high / above), options);
    return grid;
  }
  grid.scale = allowScale((high - low) / (below + above), options);
  // A scale that was rounded up leaves spare codes, for both sides in
  // proportion.
  grid.zeroPoint =
      grid.min + std::llrint((below + above) * -low / (high - low));
  return grid;
}

//===----------------------------------------------------------------------===//
// Exhaustive search
//===----------------------------------------------------------------------===//

namespace {

/// Scores grids against the two sides, and remembers the best.
class Search {
public:
  Search(const ErrorModel &negative, const ErrorModel &positive,
         const Grid &spanning, const RangeOptions &options)
      : negative(negative), positive(positive), options(options),
        best(spanning), steps(spanning.max - spanning.min), allowed{0, steps},
        errorsBelow(steps + 1), errorsAbove(steps + 1) {
    if (hasFixedZeroPoint(options))
      allowed.fewest = allowed.most = spanning.zeroPoint - spanning.min;
  }

  Grid searchAll();
  /// Scores a scale with all its zero points, and returns the least error.
  double tryScale(double scale) { return trySplits(scale, allowed); }
  const Grid &getBest() const { return best; }
  double getBestError() const { return bestError; }

private:
  /// How many of the levels may be negative: a range of zero points.
  struct Split {
    int64_t fewest, most;
  };

  /// Scores every `stride`-th multiple of `top / kNumScales` that could win.
  void scanScales(double top, int stride);
  /// Given the least error at `scale`, only scales below this one can do
  /// better.
  double getNextPromising(double scale, double error) const;
  /// Leaves out the splits where one side loses more by clipping alone than the
  /// best grid does in all.
  Split findContenders(double scale) const;
  double trySplits(double scale, Split split);

  const ErrorModel &negative, &positive;
  const RangeOptions &options;
  Grid best;
  double bestError = INFINITY;
  /// The levels besides zero.
  int64_t steps;
  Split allowed;
  std::vector<double> errorsBelow, errorsAbove;
};

} // namespace

Search::Split Search::findContenders(double scale) const {
  auto findFewest = [&](const ErrorModel &side, int64_t fewest, int64_t most) {
    auto counts = llvm::seq_inclusive(fewest, most);
    auto clipsTooMuch = [&](int64_t levels) {
      return side.getClippingError(scale, levels) > bestError;
    };
    return fewest +
           (llvm::partition_point(counts, clipsTooMuch) - counts.begin());
  };
  return {findFewest(negative, allowed.fewest, allowed.most),
          steps - findFewest(positive, steps - allowed.most,
                             steps - allowed.fewest)};
}

double Search::trySplits(double scale, Split split) {
  negative.computeErrors(
      scale, llvm::MutableArrayRef(errorsBelow).take_front(split.most + 1));
  positive.computeErrors(
      scale, llvm::MutableArrayRef(errorsAbove).drop_back(split.fewest));
  double least = INFINITY;
  for (int64_t below = split.fewest; below <= split.most; ++below) {
    double error = errorsBelow[below] + errorsAbove[steps - below];
    least = std::min(least, error);
    if (error < bestError || (error == bestError && scale > best.scale)) {
      bestError = error;
      best.scale = scale;
      best.zeroPoint = best.min + below;
    }
  }
  return least;
}

// Moving the scale from s to t, with the same codes, moves each level by at
// most |s - t| / t of itself. So by the triangle inequality, a grid at t can
// only match the best one if
//
//   norm(error at s) <= norm(best) + (s - t) / t * (norm(values) + norm(best)).
double Search::getNextPromising(double scale, double error) const {
  int power = negative.getNormPower();
  if (power == 0 || error <= bestError)
    return scale;
  auto norm = [&](double sum) {
    return std::pow(std::max(sum, 0.0), 1.0 / power);
  };
  double values =
      negative.getClippingError(scale, 0) + positive.getClippingError(scale, 0);
  return scale / (1 + (norm(error) - norm(bestError)) /
                          (norm(values) + norm(bestError)));
}

void Search::scanScales(double top, int stride) {
  double limit = INFINITY;
  for (int multiple = kNumScales; multiple > 0; multiple -= stride) {
    double scale = allowScale(top * multiple / kNumScales, options);
    if (scale >= limit)
      continue;
    Split contenders = findContenders(scale);
    // Smaller scales only clip more.
    if (contenders.fewest > contenders.most)
      return;
    limit = getNextPromising(scale, trySplits(scale, contenders));
  }
}

Grid Search::searchAll() {
  for (double top = best.scale;; top = best.scale + top / kNumScales) {
    double toBeat = bestError;
    // A coarse look first lets the full one rule out more.
    scanScales(top, kCoarseMultiple);
    scanScales(top, 1);
    if (bestError == toBeat || best.scale >= top * kCoarseMultiple / kNumScales)
      return best;
  }
}

//===----------------------------------------------------------------------===//
// Quantiles
//===----------------------------------------------------------------------===//

/// The least magnitude beyond which `side` has at most `count` values.
static double findCut(const Side &side, double count) {
  // Positive floats are ordered like their bits.
  auto all =
      llvm::seq(std::bit_cast<uint32_t>(static_cast<float>(side.getLargest())));
  auto cut = llvm::partition_point(all, [&](uint32_t bits) {
    return side.getTail<0>(std::bit_cast<float>(bits)) > count;
  });
  return cut == all.end() ? side.getLargest() : std::bit_cast<float>(*cut);
}

/// Caffe2's walk: at each step, the end that gains more from giving up another
/// 1e-5 of the values moves in. Here an end always moves by at least a bin, so
/// neither can get stuck, and the walk goes on past small bumps in the error.
static Grid walkQuantiles(const Side &negative, const Side &positive,
                          double count, const Grid &spanning,
                          const RangeOptions &options) {
  constexpr double kShare = 1e-5;
  constexpr double kPatience = 1.5;
  NormModel<2> below(negative), above(positive);
  Search search(below, above, spanning, options);
  double low = negative.getLargest();
  double high = positive.getLargest();
  double binWidth = (low + high) / kNumScales;
  auto propose = [&](const Side &side, double end) {
    double cut = findCut(side, side.getTail<0>(end) + kShare * count);
    return std::max(0.0, std::min(cut, end - binWidth));
  };
  // How much narrower the range gets for each value that it gives up.
  auto getGain = [&](const Side &side, double end, double next) {
    return (end - next) / std::max(side.getTail<0>(next) - side.getTail<0>(end),
                                   kShare * count);
  };
  auto min = static_cast<float>(-low);
  while (low + high > 0 &&
         search.tryScale(span(-low, high, min, options).scale) <=
             kPatience * search.getBestError()) {
    double nextLow = propose(negative, low);
    double nextHigh = propose(positive, high);
    if (getGain(negative, low, nextLow) > getGain(positive, high, nextHigh))
      low = nextLow;
    else
      high = nextHigh;
  }
  return search.getBest();
}

//===----------------------------------------------------------------------===//
// Entry points
//===----------------------------------------------------------------------===//

static Grid fitGrid(const Histogram &histogram, const RangeOptions &options) {
  float min = histogram.getMin();
  float max = histogram.getMax();
  Grid spanning = span(min, max, min, options);
  if (options.method == RangeMethod::MinMax)
    return spanning;
  llvm::SmallVector<Histogram::Bin> bins = histogram.getBins();
  Side negative(bins, /*negative=*/true, -min);
  Side positive(bins, /*negative=*/false, max);
  double range = negative.getLargest() + positive.getLargest();
  if (range == 0)
    return spanning;

  auto search = [&](const ErrorModel &below, const ErrorModel &above) {
    return Search(below, above, spanning, options).searchAll();
  };
  switch (options.method) {
  case RangeMethod::L1:
    return search(NormModel<1>(negative), NormModel<1>(positive));
  case RangeMethod::KL:
    return search(DivergenceModel(negative, range / kNumScales),
                  DivergenceModel(positive, range / kNumScales));
  case RangeMethod::L2Approx:
    return walkQuantiles(negative, positive,
                         static_cast<double>(histogram.getCount()), spanning,
                         options);
  case RangeMethod::Percentile: {
    double tail = static_cast<double>(histogram.getCount()) *
                  (100 - options.percentile) / 200;
    double low = -findCut(negative, tail);
    double high = findCut(positive, tail);
    // If all but the tails is zero, the tails are what there is to represent.
    return low == high ? spanning : span(low, high, min, options);
  }
  default:
    return search(NormModel<2>(negative), NormModel<2>(positive));
  }
}

static Grid leaveRoom(Grid grid, const RangeOptions &options) {
  if (options.room != 1)
    grid.scale = allowScale(grid.scale * options.room, options);
  return grid;
}

Grid mlir::quantopt::chooseGrid(const Histogram &histogram,
                                const RangeOptions &options) {
  RangeOptions chosen = options;
  double room =
      options.extrapolates ? predictRoom(histogram, options.type.bits) : 1;
  if (room > 1) {
    chosen.method = RangeMethod::MinMax;
    chosen.room = std::max(room, options.room);
  }
  return leaveRoom(fitGrid(histogram, chosen), chosen);
}

Grid mlir::quantopt::chooseGrid(llvm::ArrayRef<float> values,
                                const RangeOptions &options) {
  if (options.method == RangeMethod::MinMax) {
    float min = 0, max = 0;
    for (float value : values) {
      min = std::min(min, value);
      max = std::max(max, value);
    }
    return leaveRoom(span(min, max, min, options), options);
  }
  Histogram histogram;
  histogram.add(values);
  return chooseGrid(histogram, options);
}
