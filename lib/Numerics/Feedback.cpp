//===- Feedback.cpp - Passes rounding errors on, as in GPTQ ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Feedback.h"

#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace mlir::quantopt;
using llvm::ArrayRef;
using llvm::MutableArrayRef;
using Strip = Triangle::Strip;

void Triangle::appendBlock(int64_t size) {
  int64_t top = getSize(), end = top + size;
  for (int64_t begin = top; begin < end; begin += kLanes)
    strips.push_back(
        {{begin, std::min(begin + kLanes, end)}, top, countLanes()});
}

ArrayRef<Strip> Triangle::getBlockUpTo(const Strip &strip) const {
  return {&strip - (strip.columns.begin - strip.top) / kLanes, &strip + 1};
}

/// Replaces one block of `H` with `U`, and fills in its part of `D`. Row `i` of
/// `D U` is row `i` of `H`, less `D[k] * U[k][i] * U[k]` for each `k < i`.
static void factorize(ArrayRef<Strip> block, MutableArrayRef<Lanes> matrix,
                      MutableArrayRef<float> costs) {
  int64_t top = block.front().top;
  // Row `k` holds `-D[k] * U[k][i]`, for the columns `i` of one strip.
  std::vector<Lanes> multipliers(block.back().columns.end - top);
  for (const Strip &diagonal : block) {
    auto [begin, end] = diagonal.columns;
    auto setMultipliers = [&](int64_t k) {
      for (int64_t lane = 0; lane < kLanes; ++lane)
        multipliers[k - top][lane] =
            -costs[k] * matrix[diagonal.locate(k)][lane];
    };
    for (int64_t k = top; k < begin; ++k)
      setMultipliers(k);
    for (const Strip &strip : ArrayRef(&diagonal, block.end())) {
      auto eliminate = [&](Interval rows, Interval by) {
        addTransposedProduct(
            matrix.slice(strip.locate(rows.begin), rows.size()),
            &multipliers[by.begin - top][rows.begin - begin],
            matrix.slice(strip.locate(by.begin), by.size()));
      };
      eliminate({begin, end}, {top, begin});
      for (int64_t i = begin; i < end; ++i) {
        eliminate({i, i + 1}, {begin, i});
        Lanes &row = matrix[strip.locate(i)];
        if (&strip == &diagonal)
          costs[i] = row[i - begin];
        for (float inverse = 1 / costs[i]; float &value : row)
          value *= inverse;
        if (&strip == &diagonal)
          setMultipliers(i);
      }
    }
  }
}

Feedback::Feedback(Triangle given, std::vector<Lanes> hessian)
    : layout(std::move(given)), factor(std::move(hessian)),
      costs(layout.getSize()) {
  std::vector<ArrayRef<Strip>> blocks;
  for (const Strip &strip : llvm::reverse(layout.strips))
    if (blocks.empty() || blocks.back().front().top != strip.top)
      blocks.push_back(layout.getBlockUpTo(strip));
  forEachInParallel(
      std::ssize(blocks),
      [&](int64_t block) { factorize(blocks[block], factor, costs); },
      std::ssize(factor) * kLanes);
  // An element of `U` that is not finite spoils the cost of its column.
  if (!llvm::all_of(costs,
                    [](float cost) { return cost > 0 && std::isnormal(cost); }))
    *this = Feedback(layout.getSize());
}

void Feedback::passOn(Interval from, Interval to,
                      MutableArrayRef<Lanes> targets) const {
  auto strip = llvm::partition_point(layout.strips, [&](const Strip &strip) {
    return strip.columns.end <= from.begin;
  });
  for (; strip != layout.strips.end() && strip->columns.begin < from.end;
       ++strip) {
    Interval errors{std::max(from.begin, strip->columns.begin),
                    std::min(from.end, strip->columns.end)};
    Interval rows{std::max(to.begin, strip->top), to.end};
    if (rows.size() > 0)
      addProduct(targets.slice(rows.begin, rows.size()),
                 &factor[strip->locate(rows.begin)]
                        [errors.begin - strip->columns.begin],
                 targets.slice(errors.begin, errors.size()));
  }
}

QUANTOPT_VECTORIZED static void
subtract(Lanes &__restrict result, const Lanes &left, const Lanes &right) {
  for (int64_t lane = 0; lane < kLanes; ++lane)
    result[lane] = left[lane] - right[lane];
}

void Feedback::sweep(Interval rows, ArrayRef<Lanes> weights,
                     MutableArrayRef<Lanes> targets, Rounder round) const {
  // A batch of errors is passed on to all earlier rows in one matrix product.
  for (int64_t end = rows.end; end > rows.begin; end -= kLanes) {
    int64_t begin = std::max(rows.begin, end - kLanes);
    for (int64_t row = end - 1; row >= begin; --row) {
      passOn({row + 1, end}, {row, row + 1}, targets);
      Lanes rounded;
      round(row, targets[row], rounded);
      subtract(targets[row], weights[row], rounded);
    }
    passOn({begin, end}, {rows.begin, begin}, targets);
  }
}
