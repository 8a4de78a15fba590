//===- Rounding.cpp - Weights that cancel their own errors ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Rounding.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Numerics/Rotation.h"
#include "QuantOpt/Support/Parallel.h"
#include "QuantOpt/Support/Storage.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cfloat>
#include <cmath>

using namespace mlir::quantopt;
using llvm::ArrayRef;
using llvm::MutableArrayRef;
using Strip = Triangle::Strip;

/// Time and memory grow with the size of a block. A doubling takes 4 to 13% off
/// the error of a language model's deepest layers.
static constexpr int64_t kMaxBlockSize = 2048;
/// The share of an input's variance that no other input is trusted to explain.
static constexpr float kDamping = 0.01f;
/// The least variance of an input, as a share of the mean. It keeps a singular
/// covariance within the precision of f32.
static constexpr float kFloor = 1e-3f;
/// The prior counts as this many rows for each input of a block.
static constexpr float kPriorRows = 3;
/// The prior's variance is what so many neighbours leave unexplained of an
/// input. Many more would explain a few samples by chance.
static constexpr int64_t kNeighbours = 4 * kLanes;
/// An input counts as silent below about this share of the median variance.
static constexpr float kSilence = 0.1f;

//===----------------------------------------------------------------------===//
// Gathering the covariance
//===----------------------------------------------------------------------===//

Covariance::Covariance(int64_t taps, int64_t channels, ArrayRef<float> means,
                       bool areAlike)
    : channels(channels), means(means), areAlike(areAlike) {
  // No rotation crosses from one strip to another.
  int64_t unit = taps == 1 ? kLanes : 1;
  int64_t count = llvm::divideCeilSigned(taps * channels, kMaxBlockSize);
  int64_t width = llvm::divideCeilSigned(channels, count * unit) * unit;
  blockSize = taps * std::min(width, channels);
  for (int64_t first = 0; first < channels; first += width) {
    for (int64_t tap = 0; tap < taps; ++tap)
      for (int64_t c = first; c < std::min(first + width, channels); ++c)
        elements.push_back(tap * channels + c);
    layout.appendBlock(std::ssize(elements) - layout.getSize());
  }
}

void Covariance::add(ArrayRef<float> rows) {
  assert(!correlations && "the covariance is finished");
  constexpr int64_t kRowsAtOnce = 256;
  int64_t depth = std::ssize(means);
  ArrayRef<Strip> strips = layout.strips;
  sums.resize(layout.countLanes());
  std::vector<Lanes> centered(strips.size() * kRowsAtOnce);
  while (int64_t count = std::min(kRowsAtOnce, std::ssize(rows) / depth)) {
    auto getInputs = [&](const Strip &strip) {
      return MutableArrayRef(centered).slice(
          (&strip - strips.begin()) * kRowsAtOnce, count);
    };
    auto center = [&](int64_t number) {
      auto [begin, end] = strips[number].columns;
      const float *row = rows.data();
      for (Lanes &inputs : getInputs(strips[number])) {
        for (int64_t i = begin; i < end; ++i)
          inputs[i - begin] = row[elements[i]] - means[elements[i]];
        row += depth;
      }
    };
    // The last strips are the longest, and should not be left to the end.
    auto multiply = [&](int64_t done) {
      const Strip &strip = strips.drop_back(done).back();
      for (const Strip &left : layout.getBlockUpTo(strip))
        addTransposedProduct(
            MutableArrayRef(sums).slice(strip.locate(left.columns.begin),
                                        left.columns.size()),
            getInputs(left).front().data(), getInputs(strip));
    };
    forEachInParallel(std::ssize(strips), center, count * depth);
    forEachInParallel(std::ssize(strips), multiply, count * std::ssize(sums));
    numRows += count;
    rows = rows.drop_front(count * depth);
  }
}

/// Calls `visit(index, lane, row, column)` for each element of a matrix, which
/// is stored at `[index][lane]`.
static void forEachElement(const Triangle &layout, const auto &visit) {
  for (Strip strip : layout.strips)
    for (int64_t row = strip.top; row < strip.columns.end; ++row)
      for (int64_t lane = 0; lane < strip.columns.size(); ++lane)
        visit(strip.locate(row), lane, row, strip.columns.begin + lane);
}

static void forEachOnDiagonal(const Triangle &layout, auto &matrix,
                              const auto &visit) {
  for (const Strip &strip : layout.strips)
    for (int64_t i = strip.columns.begin; i < strip.columns.end; ++i)
      visit(i, matrix[strip.locate(i)][i - strip.columns.begin]);
}

static std::vector<float> getDiagonal(const Triangle &layout,
                                      ArrayRef<Lanes> matrix) {
  std::vector<float> diagonal(layout.getSize());
  forEachOnDiagonal(layout, matrix,
                    [&](int64_t i, float value) { diagonal[i] = value; });
  return diagonal;
}

void Covariance::finish() {
  if (sums.empty())
    return;
  roots = getDiagonal(layout, sums);
  for (float &root : roots)
    root = std::sqrt(root);
  // The rounding errors of a block have a norm of a tenth of `kDamping`.
  auto buffer = Storage::allocate(sums.size() * kLanes * sizeof(int16_t));
  llvm::fill(buffer->getBuffer(), 0);
  auto *fractions = reinterpret_cast<int16_t *>(buffer->getBufferStart());
  forEachElement(layout, [&](int64_t index, int64_t lane, int64_t row,
                             int64_t column) {
    float fraction = sums[index][lane] / roots[row] / roots[column] * INT16_MAX;
    // In this order, the NaN of an input that never varied becomes a number.
    fractions[index * kLanes + lane] = static_cast<int16_t>(std::min<float>(
        INT16_MAX,
        std::max<float>(-INT16_MAX, fraction + std::copysign(0.5f, fraction))));
  });
  correlations = Storage::adopt(std::move(buffer));
  sums = std::vector<Lanes>();
}

//===----------------------------------------------------------------------===//
// Estimating the Hessian
//===----------------------------------------------------------------------===//

std::vector<Lanes> Covariance::getScaled(const InputScaling &scaling) const {
  std::vector<Lanes> matrix = sums;
  matrix.resize(layout.countLanes());
  if (correlations) {
    auto borrowed = Storage::borrow(correlations->getBytes());
    const auto *fractions =
        reinterpret_cast<const int16_t *>(correlations->getBytes().data());
    forEachElement(
        layout, [&](int64_t index, int64_t lane, int64_t row, int64_t column) {
          matrix[index][lane] =
              static_cast<float>(fractions[index * kLanes + lane]) / INT16_MAX *
              roots[row] * roots[column];
        });
  }
  std::vector<float> factors(elements.size());
  float largest = FLT_MIN;
  forEachOnDiagonal(layout, matrix, [&](int64_t i, float sum) {
    factors[i] = 1 / scaling.getScale(elements[i] % channels);
    largest = std::max(largest, std::sqrt(sum) * std::abs(factors[i]));
  });
  for (float &factor : factors)
    factor /= largest;
  forEachElement(layout, [&](int64_t index, int64_t lane, int64_t row,
                             int64_t column) {
    matrix[index][lane] = matrix[index][lane] * factors[row] * factors[column];
  });
  return matrix;
}

/// For each input, the variance that the inputs before it do not explain, among
/// at most `kNeighbours`.
static std::vector<float> getUnexplained(const Triangle &layout,
                                         ArrayRef<Lanes> covariance) {
  Triangle narrow;
  std::vector<Lanes> near;
  for (const Strip &strip : layout.strips) {
    auto [begin, end] = strip.columns;
    int64_t top = begin - (begin - strip.top) % kNeighbours;
    narrow.strips.push_back({strip.columns, top, std::ssize(near)});
    llvm::append_range(near, covariance.slice(strip.locate(top), end - top));
  }
  return Feedback(std::move(narrow), std::move(near)).getCosts();
}

/// The median of `values` over the inputs whose `variances` are not zero.
static float getMedianOfLive(ArrayRef<float> values,
                             ArrayRef<float> variances) {
  std::vector<float> live;
  for (auto [value, variance] : llvm::zip_equal(values, variances))
    if (variance > 0)
      live.push_back(value);
  return getQuantile(std::move(live), 0.5);
}

/// Turns the covariance of some inputs into the covariance of their rotation.
static void rotateCovariance(MutableArrayRef<Lanes> covariance, int64_t block) {
  assert(kLanes % block == 0 && "a rotation crosses from one strip to another");
  // Each strip has a whole number of blocks of rows, so all can go as one.
  MutableArrayRef<float> values(covariance.front().data(),
                                covariance.size() * kLanes);
  rotate(values, block);
  rotate(values, block, /*stride=*/kLanes);
}

/// GPTQ moves the error to where the inputs hardly vary. A sample always has
/// such directions by chance, so its covariance is mixed with a prior in which
/// each input has some variance of its own.
Feedback Covariance::factorize(const InputScaling &scaling) const {
  std::vector<Lanes> hessian = getScaled(scaling);
  std::vector<float> variances = getDiagonal(layout, hessian);
  float median = getMedianOfLive(variances, variances);
  float mean = llvm::sum_of(variances) / static_cast<float>(variances.size());
  forEachOnDiagonal(layout, hessian, [&](int64_t, float &variance) {
    variance += (areAlike ? 1 : kDamping) * variance + kFloor * mean;
  });

  // Inputs that are smooth or of low rank get a small prior, and keep the large
  // gain that GPTQ has on them.
  float prior = getMedianOfLive(getUnexplained(layout, hessian), variances) *
                kPriorRows * static_cast<float>(blockSize) /
                static_cast<float>(numRows + 1);
  forEachOnDiagonal(layout, hessian, [&](int64_t i, float &variance) {
    // An input that was silent in the samples says nothing of its size once it
    // wakes, so it counts as a typical input.
    float silence = 1 / (1 + variances[i] / (kSilence * median));
    variance += prior + silence * silence * median;
  });
  if (scaling.rotation > 0)
    rotateCovariance(hessian, scaling.rotation);
  return {layout, std::move(hessian)};
}

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

namespace {

/// The grids of `kLanes` columns, with their bounds in steps from zero.
struct LaneGrids {
  Lanes scale, lowest, highest;
};

/// What the codes of a run can still add up to, on either side of zero.
struct Headroom {
  explicit Headroom(float limit) {
    below.fill(limit);
    above.fill(limit);
  }
  Lanes below, above;
};

} // namespace

/// `Grid::quantize` less the zero point, in a form that vectorizes.
static float countSteps(float value, float scale, float lowest, float highest) {
  return std::rint(std::min(highest, std::max(lowest, value / scale)));
}

/// Rounds `target` to `steps` that fit `headroom`, and takes those out of it.
QUANTOPT_VECTORIZED static void roundRow(const LaneGrids &grids,
                                         const Lanes &target,
                                         Headroom &__restrict headroom,
                                         Lanes &__restrict steps,
                                         Lanes &__restrict rounded) {
  for (int64_t i = 0; i < kLanes; ++i) {
    float step = countSteps(target[i], grids.scale[i], grids.lowest[i],
                            grids.highest[i]);
    step =
        std::min(float{headroom.above[i]}, std::max(-headroom.below[i], step));
    headroom.below[i] += std::min(step, 0.0f);
    headroom.above[i] -= std::max(step, 0.0f);
    steps[i] = step;
    rounded[i] = step * grids.scale[i];
  }
}

std::vector<int32_t> Covariance::round(const LayerMatrix &matrix,
                                       const InputScaling &scaling,
                                       ArrayRef<Grid> grids,
                                       std::optional<Runs> runs) const {
  int64_t depth = matrix.getDepth(), columns = matrix.getColumns();
  Feedback feedback = factorize(scaling);
  std::vector<int32_t> codes(matrix.weights.size());
  auto roundLanes = [&](int64_t part) {
    int64_t first = part * kLanes, count = std::min(kLanes, columns - first);
    auto getGrid = [&](int64_t lane) {
      return grids[(first + lane) / (columns / std::ssize(grids))];
    };
    LaneGrids own;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      Grid grid = getGrid(lane % count);
      own.scale[lane] = static_cast<float>(grid.scale);
      own.lowest[lane] = static_cast<float>(grid.min - grid.zeroPoint);
      own.highest[lane] = static_cast<float>(grid.max - grid.zeroPoint);
    }
    std::vector<Lanes> weights = gatherLanes(
        ArrayRef(matrix.weights).drop_front(first * depth), depth, elements);
    std::vector<Lanes> targets(weights.begin(), weights.end()), steps(depth);
    bool isShared = runs && !runs->isUnordered;
    int64_t runsPerTap = isShared ? runs->getRun(channels - 1) + 2 : 0;
    std::vector<Headroom> shared(matrix.taps * runsPerTap,
                                 Headroom(Runs::kLimit));
    feedback.sweep({0, depth}, weights, targets,
                   [&](int64_t row, const Lanes &target, Lanes &rounded) {
                     int64_t element = elements[row];
                     // Any two weights may meet in an unordered run, so each
                     // gets half.
                     Headroom alone(runs ? Runs::kLimit / 2.0f : HUGE_VALF);
                     roundRow(own, target,
                              isShared
                                  ? shared[element / channels * runsPerTap +
                                           runs->getRun(element % channels)]
                                  : alone,
                              steps[element], rounded);
                   });
    for (int64_t lane = 0; lane < count; ++lane) {
      int64_t zeroPoint = getGrid(lane).zeroPoint;
      for (int64_t i = 0; i < depth; ++i)
        codes[(first + lane) * depth + i] = static_cast<int32_t>(
            static_cast<int64_t>(steps[i][lane]) + zeroPoint);
    }
  };
  forEachInParallel(llvm::divideCeilSigned(columns, kLanes), roundLanes,
                    std::ssize(codes));
  return codes;
}

void Covariance::round(const LayerMatrix &matrix, const InputScaling &scaling,
                       GroupRounder &rounder) const {
  rounder.round(matrix, factorize(scaling));
}

QUANTOPT_VECTORIZED static void roundAll(MutableArrayRef<float> values,
                                         const Grid &grid) {
  auto scale = static_cast<float>(grid.scale);
  auto lowest = static_cast<float>(grid.min - grid.zeroPoint);
  auto highest = static_cast<float>(grid.max - grid.zeroPoint);
  for (float &value : values)
    value = countSteps(value, scale, lowest, highest);
}

/// The steps from zero of the nearest code of `grid` to each of `weights`.
static std::vector<float> countAllSteps(ArrayRef<float> weights,
                                        const Grid &grid) {
  std::vector<float> steps = weights;
  roundAll(steps, grid);
  return steps;
}

std::vector<int32_t> mlir::quantopt::roundToNearest(ArrayRef<float> weights,
                                                    ArrayRef<Grid> grids) {
  int64_t size = std::ssize(weights) / std::ssize(grids);
  std::vector<int32_t> codes(weights.size());
  auto roundPart = [&](int64_t part) {
    std::vector<float> steps =
        countAllSteps(weights.slice(part * size, size), grids[part]);
    for (int64_t i = 0; i < size; ++i)
      codes[part * size + i] = static_cast<int32_t>(
          static_cast<int64_t>(steps[i]) + grids[part].zeroPoint);
  };
  forEachInParallel(std::ssize(grids), roundPart, std::ssize(weights));
  return codes;
}

double mlir::quantopt::measureRounding(ArrayRef<float> weights,
                                       ArrayRef<Grid> grids) {
  int64_t size = std::ssize(weights) / std::ssize(grids);
  std::vector<double> errors(grids.size()), energies(grids.size());
  auto measurePart = [&](int64_t part) {
    ArrayRef<float> values = weights.slice(part * size, size);
    auto scale = static_cast<float>(grids[part].scale);
    double error = 0, energy = 0;
    for (auto [value, steps] :
         llvm::zip_equal(values, countAllSteps(values, grids[part]))) {
      double gap = value - steps * scale;
      error += gap * gap;
      energy += double{value} * value;
    }
    errors[part] = error;
    energies[part] = energy;
  };
  forEachInParallel(std::ssize(grids), measurePart, std::ssize(weights));
  return llvm::sum_of(errors) / llvm::sum_of(energies, DBL_MIN);
}
