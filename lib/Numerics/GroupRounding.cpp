//===- GroupRounding.cpp - Rounds weights in groups that share a scale ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/GroupRounding.h"

#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cfloat>
#include <cmath>

using namespace mlir::quantopt;
using llvm::ArrayRef;

/// The search starts from a range that is a little wider than the weights, as
/// a coarser grid may happen to fit them better.
static constexpr int kNumTrials = 12;
static constexpr float kWidestRange = 1.05f;
/// A trial runs GPTQ within its group, and so sees the errors that would really
/// be made. In a longer group than this, the time for that grows with its
/// square, and the errors of all trials average out.
static constexpr int64_t kMaxRehearsedGroup = 128;

namespace {

/// The levels of a format, as `BlockFormat::getUnit` defines them.
struct Levels {
  explicit Levels(const BlockFormat &format)
      : element(format.element), unit(format.getUnit()),
        lowest(static_cast<float>(format.getLevelRange().first)),
        highest(static_cast<float>(format.getLevelRange().second)) {}

  ByteFormat element;
  float unit, lowest, highest;
};

/// A scale and a zero point for one group of each of `kLanes` columns.
struct Trial {
  std::array<BlockFormat::Block, kLanes> blocks;
  /// The distance between two whole levels, and its inverse.
  Lanes step, inverse;
  Lanes zeroPoint;
};

/// Sums over a group, in which each weight counts by its cost.
struct Tally {
  /// Of the squared errors.
  Lanes error = {};
  /// Of `target * level` and of `level^2`. Their quotient is the step that fits
  /// the levels best.
  Lanes products = {}, squares = {};
};

/// Rounds `kLanes` columns of a matrix.
class LaneRounder {
public:
  LaneRounder(const LayerMatrix &matrix, int64_t firstColumn,
              const Feedback &feedback, GroupedWeights &result)
      : feedback(feedback), result(result), levels(result.format),
        firstColumn(firstColumn),
        count(std::min(kLanes, result.columns - firstColumn)),
        weights(gatherLanes(
            ArrayRef(matrix.weights).drop_front(firstColumn * matrix.channels),
            matrix.channels)),
        targets(weights), scratch(weights.size()) {}

  /// Groups take their turns from the last to the first. Returns the cost of
  /// the group's errors.
  double roundGroup(int64_t group);
  /// The sum of the squared weights.
  double getEnergy() const;

private:
  void measureRange(Interval rows);
  void setLane(Trial &trial, int64_t lane, float step, float below) const;
  Tally evaluate(const Trial &trial, Interval rows);
  Trial search(Interval rows);

  const Feedback &feedback;
  GroupedWeights &result;
  Levels levels;
  int64_t firstColumn, count;
  std::vector<Lanes> weights, targets, scratch;
  /// For the current group: how far it reaches below zero, the step at which
  /// the levels just span it, and the inverse of that step.
  Lanes below = {}, fullStep = {}, toFullSteps = {};
};

} // namespace

static float invert(float step) {
  return std::abs(step) < FLT_MIN ? 0 : 1 / step;
}

/// Finds the `nearest` level to each target, and the value that it stands for.
/// Adds the errors to `tally`, times `toUnits` so that no square overflows.
QUANTOPT_VECTORIZED static void
roundRow(const Levels &levels, const Trial &trial, const Lanes &target,
         float cost, const Lanes &toUnits, Lanes &__restrict nearest,
         Lanes &__restrict rounded, Tally &__restrict tally) {
  Lanes exact;
  // In this order, NaN becomes the lowest level.
  for (int64_t i = 0; i < kLanes; ++i)
    exact[i] =
        std::min(float{levels.highest},
                 std::max(float{levels.lowest},
                          target[i] * trial.inverse[i] + trial.zeroPoint[i]));
  if (ArrayRef<int8_t> table = levels.element.table; !table.empty()) {
    nearest.fill(table.front());
    for (size_t code = 1; code < table.size(); ++code) {
      auto border = static_cast<float>(table[code - 1] + table[code]) / 2;
      auto gap = static_cast<float>(table[code] - table[code - 1]);
      for (int64_t i = 0; i < kLanes; ++i)
        nearest[i] += exact[i] > border ? gap : 0;
    }
  } else if (levels.element.isInteger()) {
    for (int64_t i = 0; i < kLanes; ++i)
      nearest[i] = std::rint(exact[i]);
  } else {
    // The gap between small floats doubles with each power of two.
    constexpr auto kExponentMask = std::bit_cast<uint32_t>(HUGE_VALF);
    float share = 1 / static_cast<float>(1 << levels.element.mantissaBits);
    for (int64_t i = 0; i < kLanes; ++i) {
      auto power = std::bit_cast<float>(std::bit_cast<uint32_t>(exact[i]) &
                                        kExponentMask);
      float gap = std::max(1.0f, power * share);
      nearest[i] = std::rint(exact[i] / gap) * gap;
    }
  }
  for (int64_t i = 0; i < kLanes; ++i) {
    float level = nearest[i] - trial.zeroPoint[i];
    rounded[i] = level * trial.step[i];
    float error = (target[i] - rounded[i]) * toUnits[i];
    tally.error[i] += cost * error * error;
    tally.products[i] += cost * level * (target[i] * toUnits[i]);
    tally.squares[i] += cost * level * level;
  }
}

void LaneRounder::setLane(Trial &trial, int64_t lane, float step,
                          float below) const {
  const BlockFormat &format = result.format;
  BlockFormat::Block &block = trial.blocks[lane];
  block.scale = format.roundScaleUp(step / levels.unit);
  trial.step[lane] = format.decodeScale(block.scale) * levels.unit;
  trial.inverse[lane] = invert(trial.step[lane]);
  if (format.hasZeroPoints())
    trial.zeroPoint[lane] = block.zeroPoint =
        std::lrint(std::min(levels.highest, below * trial.inverse[lane]));
}

QUANTOPT_VECTORIZED static void
widen(const Lanes &values, Lanes &__restrict below, Lanes &__restrict above) {
  for (int64_t i = 0; i < kLanes; ++i) {
    below[i] = -values[i] > below[i] ? -values[i] : below[i];
    above[i] = values[i] > above[i] ? values[i] : above[i];
  }
}

void LaneRounder::measureRange(Interval rows) {
  Lanes above = below = {};
  for (const Lanes &target : ArrayRef(targets).slice(rows.begin, rows.size()))
    widen(target, below, above);
  const BlockFormat &format = result.format;
  for (int64_t i = 0; i < count; ++i) {
    fullStep[i] = std::max(below[i], above[i]) / levels.highest;
    if (format.hasZeroPoints())
      fullStep[i] = above[i] / levels.highest + below[i] / levels.highest;
    // Signed integers reach further below zero. A negative scale turns that
    // side to the largest weight.
    else if (format.getScaleBits() > 8 && -levels.lowest > levels.highest)
      fullStep[i] = (below[i] > above[i] ? below[i] : -above[i]) /
                    (-levels.lowest - 0.25f);
    toFullSteps[i] = invert(fullStep[i]);
  }
}

Tally LaneRounder::evaluate(const Trial &trial, Interval rows) {
  Tally tally;
  auto round = [&](int64_t row, const Lanes &target, Lanes &rounded) {
    Lanes nearest;
    roundRow(levels, trial, target, feedback.getCosts()[row], toFullSteps,
             nearest, rounded, tally);
  };
  if (rows.size() > kMaxRehearsedGroup || feedback.isPlain()) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      round(row, targets[row], scratch.front());
    return tally;
  }
  std::copy_n(&targets[rows.begin], rows.size(), &scratch[rows.begin]);
  feedback.sweep(rows, weights, scratch, round);
  return tally;
}

Trial LaneRounder::search(Interval rows) {
  measureRange(rows);
  Trial best = {}, trial = {};
  Lanes leastError, fitted = {};
  leastError.fill(HUGE_VALF);
  auto consider = [&] {
    Tally tally = evaluate(trial, rows);
    for (int64_t i = 0; i < count; ++i) {
      if (!(tally.error[i] < leastError[i]))
        continue;
      leastError[i] = tally.error[i];
      fitted[i] = tally.products[i] / tally.squares[i];
      best.blocks[i] = trial.blocks[i];
      for (auto member : {&Trial::step, &Trial::inverse, &Trial::zeroPoint})
        (best.*member)[i] = (trial.*member)[i];
    }
  };

  // Clipping pays the more, the fewer the levels and the more the weights.
  float span = std::min(0.75f, std::log2(static_cast<float>(rows.size())) / 4 /
                                   std::sqrt(levels.highest - levels.lowest));
  if (result.format.getScaleBits() == 8)
    span = std::max(span, 0.5f);
  for (int number = 0; number < kNumTrials; ++number) {
    float share = kWidestRange - (span + kWidestRange - 1) *
                                     static_cast<float>(number) /
                                     (kNumTrials - 1);
    for (int64_t i = 0; i < count; ++i)
      setLane(trial, i, fullStep[i] * share, below[i] * share);
    consider();
  }
  // The least-squares step for the levels that won.
  for (int64_t i = 0; i < count; ++i) {
    float step = fullStep[i] * fitted[i];
    if (fitted[i] > 0)
      setLane(trial, i, step, step * best.zeroPoint[i]);
  }
  consider();
  return best;
}

double LaneRounder::roundGroup(int64_t group) {
  int64_t begin = group * result.groupSize;
  Interval rows{begin, std::min(begin + result.groupSize, std::ssize(weights))};
  Trial best = search(rows);
  std::copy_n(best.blocks.begin(), count,
              &result.blocks[group * result.columns + firstColumn]);
  Tally tally;
  feedback.sweep(
      rows, weights, targets,
      [&](int64_t row, const Lanes &target, Lanes &rounded) {
        Lanes nearest;
        roundRow(levels, best, target, feedback.getCosts()[row], toFullSteps,
                 nearest, rounded, tally);
        char *codes = &result.codes[row * result.columns + firstColumn];
        bool isInteger = levels.element.isInteger();
        for (int64_t i = 0, end = count; i < end; ++i)
          codes[i] = static_cast<char>(
              isInteger ? static_cast<int>(nearest[i])
                        : levels.element.encode(nearest[i] * levels.unit));
      });
  feedback.passOn(rows, {0, begin}, targets);
  double error = 0;
  for (int64_t i = 0; i < count; ++i)
    error += double{tally.error[i]} * fullStep[i] * fullStep[i];
  return error;
}

double LaneRounder::getEnergy() const {
  std::array<double, kLanes> sums = {};
  for (const Lanes &row : weights)
    for (int64_t i = 0; i < kLanes; ++i)
      sums[i] += double{row[i]} * row[i];
  return llvm::sum_of(sums);
}

GroupRounder::GroupRounder(const LayerMatrix &matrix, BlockFormat format,
                           int64_t groupSize)
    : result{format,
             std::min(groupSize, matrix.channels),
             matrix.getColumns(),
             std::vector<char>(matrix.weights.size()),
             {}} {
  result.blocks.resize(llvm::divideCeilSigned(matrix.channels, groupSize) *
                       result.columns);
  if (format.scaleKind == ScaleKind::E4M3) {
    BlockFormat::Extent extent;
    for (float weight : matrix.weights)
      extent.add(weight);
    result.format.tensorScale =
        std::max(extent.getLargest(), ByteFormat::kMinMagnitude) /
        (kE4M3.max * format.element.max);
  }
}

double GroupRounder::round(const LayerMatrix &matrix,
                           const Feedback &feedback) {
  int64_t parts = llvm::divideCeilSigned(result.columns, kLanes);
  std::vector<double> errors(parts), energies(parts);
  forEachInParallel(
      parts,
      [&](int64_t part) {
        LaneRounder rounder(matrix, part * kLanes, feedback, result);
        for (int64_t group = std::ssize(result.blocks) / result.columns - 1;
             group >= 0; --group)
          errors[part] += rounder.roundGroup(group);
        energies[part] = rounder.getEnergy();
      },
      std::ssize(matrix.weights));
  return llvm::sum_of(errors) / llvm::sum_of(energies, DBL_MIN);
}
