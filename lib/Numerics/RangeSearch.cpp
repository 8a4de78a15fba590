//===- RangeSearch.cpp - Choosing a scale and a zero point ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The levels of a deployed grid are multiples of its scale s, and the zero
// point only decides how many of them lie on each side of zero. Adding level
// k + 1 to a side moves every value x beyond t = (k + 1/2) s one level out,
// which lowers its squared error by
//
//   (x - k s)^2 - (x - (k + 1) s)^2 = 2 s (x - t).
//
// So the error of a grid is sum(x^2) less a running sum over the levels of each
// side, and one pass over the levels scores all the zero points of a scale.

#include "QuantOpt/Numerics/RangeSearch.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>

using namespace mlir::quantopt;

/// A search tries the multiples of this fraction of its largest scale.
static constexpr int kNumScales = 2048;
/// Below this multiple, neighbouring scales are far enough apart to refine.
static constexpr int kCoarseMultiple = 128;
/// The product of two scales, which an accumulator has, stays a normal f32.
static constexpr double kMinScale = 0x1p-60;

static double roundScale(double scale) {
  return static_cast<float>(std::max(scale, kMinScale));
}

namespace {

/// The magnitudes on one side of zero, taken as uniform within each bin.
class Side {
public:
  Side(llvm::ArrayRef<Histogram::Bin> bins, uint32_t sign, float largest);

  /// The sum of `x - t` over the values beyond `t`.
  double getExcess(double t) const {
    if (t >= largest)
      return 0;
    const Cell &cell = getCell(t);
    double inside = cell.end - t;
    return cell.excess + inside * (cell.count + inside * cell.density / 2);
  }

  /// The sum of `(x - t)^2` over the values beyond `t`.
  double getSquaredExcess(double t) const {
    if (t >= largest)
      return 0;
    const Cell &cell = getCell(t);
    double inside = cell.end - t;
    return cell.squaredExcess +
           inside * (2 * cell.excess +
                     inside * (cell.count + inside * cell.density / 3));
  }

  /// Sets `gains[n]` to what `n` levels save over rounding all values to zero.
  void computeGains(double scale, llvm::MutableArrayRef<double> gains) const {
    gains[0] = 0;
    for (size_t k = 0; k + 1 < gains.size(); ++k)
      gains[k + 1] =
          gains[k] +
          2 * scale * getExcess((static_cast<double>(k) + 0.5) * scale);
  }

private:
  /// A bin, with the moments about its end of all values from there on.
  struct Cell {
    double end = 0;
    double density = 0;
    double count = 0;
    double excess = 0;
    double squaredExcess = 0;
  };

  const Cell &getCell(double t) const {
    uint32_t key = Histogram::getKey(static_cast<float>(t));
    return cells[std::max(key, firstKey) - firstKey];
  }

  double largest;
  /// The key of `cells[0]`, an empty cell that reaches down to zero.
  uint32_t firstKey = 0;
  std::vector<Cell> cells;
};

/// Scores grids against a histogram, and remembers the best.
class L2Search {
public:
  L2Search(const Histogram &histogram, const Grid &spanning, bool symmetric);
  Grid run();

private:
  /// Scores the multiples of `top / kNumScales`, and returns the multiple that
  /// last improved on the best grid.
  std::optional<int> scanScales(double top);
  bool improve(double scale);

  Side negative, positive;
  bool symmetric;
  Grid best;
  double bestError = std::numeric_limits<double>::infinity();
  std::vector<double> gainsBelow, gainsAbove;
};

} // namespace

Side::Side(llvm::ArrayRef<Histogram::Bin> bins, uint32_t sign, float largest)
    : largest(largest) {
  llvm::SmallVector<Histogram::Bin> own;
  for (Histogram::Bin bin : bins)
    if (bin.key != 0 && (bin.key & Histogram::kSignBit) == sign)
      own.push_back({bin.key - sign, bin.count});
  if (own.empty()) {
    this->largest = 0;
    return;
  }

  firstKey = own.front().key - 1;
  cells.resize(own.back().key - firstKey + 1);
  Cell beyond{largest};
  for (uint32_t key = own.back().key; key > firstKey; --key) {
    double count = 0;
    if (own.back().key == key)
      count = static_cast<double>(own.pop_back_val().count);
    double start = Histogram::getEdge(key);
    double width = beyond.end - start;
    beyond.density = width > 0 ? count / width : 0;
    cells[key - firstKey] = beyond;
    beyond.squaredExcess +=
        width * (2 * beyond.excess + width * (beyond.count + count / 3));
    beyond.excess += width * (beyond.count + count / 2);
    beyond.count += count;
    beyond.end = start;
  }
  beyond.density = 0;
  cells[0] = beyond;
}

L2Search::L2Search(const Histogram &histogram, const Grid &spanning,
                   bool symmetric)
    : negative(histogram.getBins(), Histogram::kSignBit, -histogram.getMin()),
      positive(histogram.getBins(), 0, histogram.getMax()),
      symmetric(symmetric), best(spanning),
      gainsBelow(spanning.max - spanning.min + 1), gainsAbove(gainsBelow) {}

bool L2Search::improve(double scale) {
  negative.computeGains(scale, gainsBelow);
  positive.computeGains(scale, gainsAbove);
  double total = negative.getSquaredExcess(0) + positive.getSquaredExcess(0);
  int64_t first = symmetric ? best.zeroPoint : best.min;
  int64_t last = symmetric ? best.zeroPoint : best.max;
  bool improved = false;
  for (int64_t zeroPoint = first; zeroPoint <= last; ++zeroPoint) {
    double error = total - gainsBelow[zeroPoint - best.min] -
                   gainsAbove[best.max - zeroPoint];
    if (error < bestError) {
      bestError = error;
      best.scale = scale;
      best.zeroPoint = zeroPoint;
      improved = true;
    }
  }
  return improved;
}

std::optional<int> L2Search::scanScales(double top) {
  std::optional<int> winner;
  // Going down, so that ties go to the larger scale.
  for (int multiple = kNumScales; multiple > 0; --multiple) {
    double scale = roundScale(top * multiple / kNumScales);
    // Even with every level on both sides, this and all smaller scales would
    // lose more by clipping alone.
    double reach = scale * static_cast<double>(best.max - best.min);
    if (negative.getSquaredExcess(reach) + positive.getSquaredExcess(reach) >
        bestError)
      break;
    if (improve(scale))
      winner = multiple;
  }
  return winner;
}

Grid L2Search::run() {
  double top = best.scale;
  while (std::optional<int> multiple = scanScales(top)) {
    if (*multiple >= kCoarseMultiple)
      break;
    top *= (*multiple + 1.0) / kNumScales;
  }
  return best;
}

/// Gives `grid` the smallest scale that spans `[min, max]`, which holds zero.
static Grid span(Grid grid, double min, double max, bool keepZeroPoint) {
  // Any scale represents a tensor of zeros.
  if (min == max)
    max = 1;
  auto below = static_cast<double>(grid.zeroPoint - grid.min);
  auto above = static_cast<double>(grid.max - grid.zeroPoint);
  if (keepZeroPoint) {
    grid.scale = roundScale(std::max(min < 0 ? -min / below : 0, max / above));
    return grid;
  }
  grid.scale = roundScale((max - min) / (below + above));
  grid.zeroPoint =
      std::min<int64_t>(grid.min + std::llrint(-min / grid.scale), grid.max);
  return grid;
}

Grid mlir::quantopt::chooseGrid(const Histogram &histogram,
                                const RangeOptions &options) {
  float min = std::min(histogram.getMin(), 0.0f);
  float max = std::max(histogram.getMax(), 0.0f);
  Grid grid{1, options.type.min(), options.type.min(), options.type.max()};
  if (min < 0)
    grid.zeroPoint += (grid.max - grid.min + 1) / 2;
  grid = span(grid, min, max, options.symmetric);
  if (options.method == RangeMethod::MinMax)
    return grid;
  return L2Search(histogram, grid, options.symmetric).run();
}

Grid mlir::quantopt::chooseWeightGrid(float min, float max, CodeType type) {
  Grid grid{1, 0, type.isSigned ? -type.max() : 0, type.max()};
  return span(grid, std::min(min, 0.0f), std::max(max, 0.0f), type.isSigned);
}
