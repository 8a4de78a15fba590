//===- OutputError.cpp - How far a result is from the exact one -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/OutputError.h"

#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace mlir::quantopt;

/// Fewer values than this do not show how a column varies.
static constexpr size_t kMinColumnValues = 8;
/// A shorter row is more likely a few quantities than a distribution.
static constexpr int64_t kMinContrastSize = 8;
/// Labels change in proportion to the size of an error, not its energy. If
/// this share of them does, that counts as 0 dB, and a tenth of it as 20.
static constexpr double kRuinedLabels = 0.5;
static constexpr double kMinRatio = 1e-20;

/// The ways to cut a result, as far as the samples can support them.
static std::vector<Variation::Cut> listCuts(llvm::ArrayRef<ResultView> exact,
                                            bool isPooled) {
  llvm::ArrayRef<int64_t> shape = exact.front().shape;
  size_t rank = shape.size(), total = 0;
  for (const ResultView &view : exact)
    total += view.values.size();
  auto countColumns = [&](size_t begin, size_t end) -> int64_t {
    llvm::ArrayRef<int64_t> sizes = shape.slice(begin, end - begin);
    bool isFixed = llvm::all_of(exact, [&](const ResultView &view) {
      return view.shape.slice(begin, end - begin) == sizes;
    });
    int64_t count = llvm::product_of(sizes);
    return isFixed && total >= kMinColumnValues * count ? count : 0;
  };

  std::vector<Variation::Cut> cuts;
  for (size_t axis = rank > 1 ? 1 : 0; axis < rank; ++axis)
    if (countColumns(axis, axis + 1) > 1)
      cuts.push_back({axis, axis + 1, isPooled});
  // Each element can have an offset of its own, as boxes have their anchors.
  if (cuts.size() > 1 && countColumns(1, rank) > 1)
    cuts.push_back({1, rank, /*isPooled=*/true});
  if (cuts.empty() && total > 1)
    cuts.push_back({0, 0, isPooled});
  if (rank > 0 && !isPooled && countColumns(rank - 1, rank) >= kMinContrastSize)
    cuts.push_back({rank - 1, rank, /*isPooled=*/true, /*isContrast=*/true});
  return cuts;
}

OutputError::OutputError(llvm::ArrayRef<ResultView> views, ResultKind kind)
    : exact(views), kind(kind), fills(views) {
  auto holdsFlags = [](const ResultView &view) {
    return llvm::all_of(view.values, [](float v) { return v == 0 || v == 1; });
  };
  areFlags = kind == ResultKind::Labels && llvm::all_of(exact, holdsFlags);
  if (kind == ResultKind::Labels || exact.empty())
    return;
  // Axes of one element at the end would hide the rows.
  auto haveLast = [&](int64_t size) {
    return llvm::all_of(exact, [&](const ResultView &view) {
      return !view.shape.empty() && view.shape.back() == size;
    });
  };
  while (haveLast(1) && exact.front().shape.size() > 2)
    for (ResultView &view : exact)
      view.shape = view.shape.drop_back();

  llvm::ArrayRef<int64_t> shape = exact.front().shape;
  bool hasRows = !shape.empty() && shape.back() > 1 && haveLast(shape.back());
  bool areProbabilities = hasRows && Choices::areProbabilities(exact);
  if (areProbabilities || (hasRows && kind != ResultKind::Quantities))
    choices.emplace(exact, !areProbabilities);
  std::vector<Variation::Cut> cuts =
      listCuts(exact, /*isPooled=*/areProbabilities);
  std::vector<std::optional<Variation>> made(cuts.size());
  forEachInParallel(
      std::ssize(cuts),
      [&](int64_t cut) { made[cut].emplace(exact, cuts[cut], fills); },
      std::ssize(exact) * std::ssize(exact.front().values));
  for (std::optional<Variation> &variation : made)
    variations.push_back(std::move(*variation));

  double count = 0;
  for (const ResultView &view : exact) {
    for (float value : view.values) {
      power += fills.contains(value) ? 0 : double{value} * value;
      count += !fills.contains(value);
    }
  }
  power /= std::max(count, 1.0);
}

void OutputError::add(Sums &sums, size_t sample, llvm::ArrayRef<float> actual,
                      Focus focus) const {
  if (focus == Focus::Choices && choices && choices->hasDivergence())
    return choices->add(sums.choices, sample, actual);
  sums.variations.resize(variations.size());
  for (auto [variation, own] : llvm::zip_equal(variations, sums.variations))
    variation.add(own, sample, actual);
  if (choices)
    choices->add(sums.choices, sample, actual,
                 tokens.empty() ? llvm::ArrayRef<float>()
                                : llvm::ArrayRef(tokens[sample]).drop_front());
  for (auto [want, got] : llvm::zip_equal(exact[sample].values, actual)) {
    if (kind == ResultKind::Labels) {
      sums.choices.changes += want != got;
      sums.raised += want != 0;
      ++sums.choices.rows;
    } else if (!fills.contains(want)) {
      sums.energy += std::pow(double{want} - got, 2);
      ++sums.count;
    }
  }
}

double OutputError::getRatio(const Sums &sums) const {
  if (kind == ResultKind::Labels) {
    // Flags count against the rarer of their two values.
    double rows = sums.choices.rows;
    if (areFlags)
      rows = 2 * std::min(sums.raised, rows - sums.raised);
    return boundRatio(std::pow(
        sums.choices.changes / std::max(rows, 1.0) / kRuinedLabels, 2));
  }
  // A result that never varies has only its size to be judged by.
  bool varies = llvm::any_of(variations, std::mem_fn(&Variation::varies));
  double worst = boundRatio(
      varies || sums.energy == 0 ? 0 : sums.energy / sums.count / power);
  for (auto [own, variation] : llvm::zip_first(sums.variations, variations))
    worst = std::max(worst, boundRatio(variation.getRatio(own)));
  return std::max(worst, boundRatio(Choices::getRatio(sums.choices)));
}

double OutputError::getTotal(const Sums &sums) const {
  double total = choices && choices->areSoftened() ? sums.choices.ratio : 0;
  for (auto [own, variation] : llvm::zip_first(sums.variations, variations))
    total += variation.getTotal(own);
  return total;
}

bool OutputError::makesChoices() const {
  if (!choices)
    return kind == ResultKind::Labels;
  return kind != ResultKind::Sums || !choices->hasLogits() || !tokens.empty() ||
         choices->haveWinners();
}

void OutputError::setTokens(std::vector<std::vector<float>> given) {
  if (!choices)
    return;
  auto length = static_cast<float>(exact.front().shape.back());
  Choices::Sums sums;
  for (auto [sample, view, own] : llvm::enumerate(exact, given)) {
    if (own.empty() || own.size() * view.shape.back() != view.values.size() ||
        llvm::any_of(own, [&](float id) { return id < 0 || id >= length; }))
      return;
    if (sums.targets == 0)
      choices->add(sums, sample, view.values, llvm::ArrayRef(own).drop_front());
  }
  // A model that does not predict the next token does no better than chance.
  if (sums.exactLoss < sums.targets * std::log(length / 2))
    tokens = std::move(given);
}

double mlir::quantopt::boundRatio(double errorRatio) {
  return errorRatio < 1 / kMinRatio ? std::max(errorRatio, kMinRatio)
                                    : 1 / kMinRatio;
}

double mlir::quantopt::toDecibels(double errorRatio) {
  return -10 * std::log10(errorRatio);
}

double mlir::quantopt::toErrorRatio(double decibels) {
  return std::pow(10, -decibels / 10);
}
