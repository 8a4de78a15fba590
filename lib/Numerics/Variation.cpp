//===- Variation.cpp - Error against how much a result varies -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Variation.h"

#include "QuantOpt/Numerics/Histogram.h"
#include "QuantOpt/Numerics/Quantile.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace mlir::quantopt;

/// No mask is smaller than this.
static constexpr float kMinFill = 1000;
/// Up to this many columns are each a part. More are split only where their
/// spreads jump by `kScaleGap`, since the worst of many is worst by chance.
static constexpr size_t kMaxSingleColumns = 32;
static constexpr float kScaleGap = 4;
/// An element counts as at most this many spreads from its median.
static constexpr float kMaxDeviation = 5;
/// An item counts as at most this many times what nine in ten stay below.
static constexpr double kMaxItemSize = 2;
/// The values of a column that its median and its spread are taken from.
static constexpr size_t kMaxColumnValues = 512;
/// An item with this many elements in a part shows a scale of its own.
static constexpr double kMinItemSize = 8;
/// Variation below this share of a value is the rounding of `f32`.
static constexpr float kFloatNoise = 1e-5F;
/// A column that varies by less than this share of its value, which is a few
/// roundings, is constant.
static constexpr float kMinVariation = 5e-7F;
/// No choice of units puts a column this far below another. Weights that have
/// decayed to nothing do.
static constexpr float kMinSpreadRatio = 1e-15F;
/// Scores saturate if their distances from 0 or 1 span this factor. Those of a
/// positive quantity with a bell or a box for its distribution span about 10.
static constexpr float kMinSaturation = 100;
/// Scores that stay below this share of another column's are always off.
static constexpr float kMinScore = 1e-2F;

/// Takes the bins of one sign, from the largest magnitude inwards. Returns the
/// least magnitude of a fill.
static float findFills(llvm::ArrayRef<Histogram::Bin> bins) {
  auto magnitude = [](const Histogram::Bin &bin) {
    return std::abs(Histogram::getEdge(bin.key));
  };
  float least = HUGE_VALF;
  while (!bins.empty() && magnitude(bins.front()) >= kMinFill) {
    // An additive mask leaves the values a little apart.
    float top = magnitude(bins.front()), bottom = top;
    uint64_t count = 0;
    for (; !bins.empty() && magnitude(bins.front()) > 0.9F * top;
         bins = bins.drop_front()) {
      count += bins.front().count;
      bottom = magnitude(bins.front());
    }
    if (count < 2 || (!bins.empty() && magnitude(bins.front()) > 0.7F * top))
      break;
    least = bottom;
  }
  return least;
}

Fills::Fills(llvm::ArrayRef<ResultView> exact) {
  Histogram histogram;
  for (const ResultView &view : exact)
    histogram.add(view.values);
  llvm::SmallVector<Histogram::Bin> sides[2];
  for (const Histogram::Bin &bin : histogram.getBins())
    sides[bin.key >= Histogram::kSignBit].push_back(bin);
  above = findFills(llvm::to_vector(llvm::reverse(sides[0])));
  below = -findFills(llvm::to_vector(llvm::reverse(sides[1])));
}

static size_t countElements(llvm::ArrayRef<int64_t> shape) {
  return llvm::product_of(shape);
}

Variation::Variation(llvm::ArrayRef<ResultView> exact, Cut cut, Fills fills)
    : exact(exact), cut(cut), fills(fills),
      columns(countElements(
          exact.front().shape.slice(cut.begin, cut.end - cut.begin))) {
  std::vector<float> spreads = findSpreads();
  if (!cut.isPooled) {
    formParts(std::move(spreads));
    poolScores();
  }
  numParts = std::max<size_t>(numParts, 1);
  shrinkLargeItems();
  weighItems();
}

size_t Variation::countItems(size_t sample) const {
  llvm::ArrayRef<int64_t> shape = exact[sample].shape;
  return shape.empty() || (cut.begin == 0 && cut.end > 0) ? 1 : shape[0];
}

/// Calls `visit(item, column, value, error)` for each finite exact value.
template <typename Visit>
void Variation::walk(size_t sample, llvm::ArrayRef<float> actual,
                     Visit visit) const {
  auto [values, shape] = exact[sample];
  if (values.empty())
    return;
  size_t inner =
      cut.begin == cut.end ? 1 : countElements(shape.drop_front(cut.end));
  size_t itemSize = values.size() / countItems(sample);
  for (size_t first = 0; first < values.size();
       first += inner * columns.size()) {
    double offset = 0, errorOffset = 0, count = 0;
    for (size_t i = first; cut.isContrast && i < first + columns.size(); ++i) {
      if (fills.contains(values[i]))
        continue;
      offset += values[i];
      errorOffset += double{values[i]} - actual[i];
      ++count;
    }
    offset /= std::max(count, 1.0);
    errorOffset /= std::max(count, 1.0);
    size_t item = first / itemSize;
    for (size_t column = 0, i = first; column < columns.size(); ++column)
      for (size_t end = i + inner; i < end; ++i)
        if (std::isfinite(values[i]))
          visit(item, column, values[i] - offset,
                double{values[i]} - actual[i] - errorOffset);
  }
}

static bool spanMagnitudes(std::vector<float> scores) {
  for (float &score : scores)
    score = std::min(score, 1 - score);
  std::erase(scores, 0.0F);
  return getQuantile(scores, 0.9) > kMinSaturation * getQuantile(scores, 0.1);
}

/// Sets the centers. A column that is mostly constant has no spread.
std::vector<float> Variation::findSpreads() {
  size_t total = 0;
  for (const ResultView &view : exact)
    total += view.values.size();
  // Each column keeps an even choice of its values, in a row of a table.
  size_t length = total / columns.size();
  size_t width = std::min(length, kMaxColumnValues);
  std::vector<float> table(columns.size() * width, NAN);
  std::vector<uint32_t> seen(columns.size());
  for (size_t sample = 0; sample < exact.size(); ++sample)
    walk(sample, exact[sample].values,
         [&](size_t, size_t column, double value, double) {
           table[column * width + seen[column]++ * width / length] =
               static_cast<float>(value);
           float &top = columns[column].topScore;
           top = value < 0 || value > 1
                     ? HUGE_VALF
                     : std::max(top, static_cast<float>(value));
         });

  std::vector<float> spreads, values;
  for (auto [index, column] : llvm::enumerate(columns)) {
    llvm::ArrayRef<float> row =
        llvm::ArrayRef(table).slice(index * width, width);
    auto isFill = [&](float value) { return fills.contains(value); };
    column.isAllFills = llvm::all_of(row, isFill);
    values.clear();
    for (float value : row)
      if (column.isAllFills ? !std::isnan(value) : !isFill(value))
        values.push_back(value);
    column.saturates = column.topScore <= 1 && spanMagnitudes(values);
    column.center = getQuantile(values, 0.5);
    for (float &value : values)
      value = std::abs(value - column.center);
    bool varies =
        getQuantile(values, 0.75) > kMinVariation * std::abs(column.center);
    std::erase(values, 0.0F);
    float spread = std::max(getQuantile(values, 0.9),
                            kFloatNoise * std::abs(column.center));
    column.limit = cut.isPooled ? HUGE_VALF : kMaxDeviation * spread;
    spreads.push_back(varies && !column.saturates ? spread : 0);
  }
  return spreads;
}

/// A column without a spread joins the part of a typical column.
void Variation::formParts(std::vector<float> spreads) {
  float least = kMinSpreadRatio * std::ranges::max(spreads);
  for (float &spread : spreads)
    spread = spread < least ? 0 : spread;
  auto order = llvm::to_vector(llvm::make_filter_range(
      llvm::seq(columns.size()), [&](size_t i) { return spreads[i] > 0; }));
  if (order.empty())
    return;
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::pair(spreads[i], i); });
  for (size_t begin = 0, end = 1; begin < order.size(); begin = end++) {
    while (columns.size() > kMaxSingleColumns && end < order.size() &&
           spreads[order[end]] < kScaleGap * spreads[order[end - 1]])
      ++end;
    // The larger half is scaled down, but the smaller is not magnified.
    float typical = spreads[order[(begin + end - 1) / 2]];
    for (size_t index : llvm::ArrayRef(order).slice(begin, end - begin)) {
      columns[index].unit = std::max(spreads[index], typical);
      columns[index].part = numParts;
    }
    ++numParts;
  }
  Column typical = columns[order[order.size() / 2]];
  for (auto [column, spread] : llvm::zip_equal(columns, spreads)) {
    if (spread == 0) {
      column.unit = typical.unit;
      column.part = typical.part;
    }
    column.limit = kMaxDeviation * column.unit;
  }
}

/// Probabilities have one unit, so the columns that saturate form one part. A
/// score that goes from 1e-14 to 1e-12 has then hardly changed.
void Variation::poolScores() {
  float top = 0, otherTop = 0;
  for (const Column &column : columns) {
    float &own = column.saturates ? top : otherTop;
    own = column.topScore <= 1 ? std::max(own, column.topScore) : own;
  }
  if (top <= kMinScore * otherTop)
    return;
  for (Column &column : columns) {
    if (column.saturates || numParts == 0) {
      column.unit = column.limit = top;
      column.part = numParts;
    }
  }
  ++numParts;
}

bool Variation::counts(const Column &column, double value) const {
  return column.isAllFills || !fills.contains(static_cast<float>(value));
}

/// The error of a huge item is huge in all its parts, even where its value is
/// small by chance. So it shrinks as a whole.
void Variation::shrinkLargeItems() {
  std::vector<double> all;
  for (size_t sample = 0; sample < exact.size(); ++sample) {
    std::vector<Energies> items(countItems(sample));
    walk(sample, exact[sample].values,
         [&](size_t item, size_t index, double value, double) {
           const Column &column = columns[index];
           if (!counts(column, value))
             return;
           double deviation = (value - column.center) / column.unit;
           items[item].signal += deviation * deviation;
           ++items[item].count;
         });
    std::vector<double> &sizes = shrinks.emplace_back();
    for (const Energies &item : items)
      sizes.push_back(std::sqrt(item.signal / std::max(item.count, 1.0)));
    llvm::append_range(all, sizes);
  }
  std::erase(all, 0.0);
  double limit = kMaxItemSize * getQuantile(all, 0.9);
  for (std::vector<double> &sizes : shrinks)
    for (double &size : sizes)
      size = size > limit ? limit / size : 1;
}

std::vector<Variation::Energies>
Variation::sumItems(size_t sample, llvm::ArrayRef<float> actual) const {
  std::vector<Energies> items(countItems(sample) * numParts);
  walk(sample, actual,
       [&](size_t item, size_t index, double value, double error) {
         const Column &column = columns[index];
         if (!counts(column, value))
           return;
         double shrink = shrinks[sample][item];
         double deviation = shrink * std::abs(value - column.center);
         error *= shrink;
         double factor = deviation > column.limit && column.limit > 0
                             ? column.limit / deviation / column.unit
                             : 1.0 / column.unit;
         Energies &sums = items[item * numParts + column.part];
         sums.signal += deviation * factor * deviation * factor;
         sums.error += error * factor * error * factor;
         ++sums.count;
       });
  return items;
}

void Variation::weighItems() {
  std::vector<std::vector<double>> byPart(numParts);
  std::vector<double> sizes(numParts);
  for (size_t sample = 0; sample < exact.size(); ++sample) {
    std::vector<Energies> items = sumItems(sample, exact[sample].values);
    for (auto [index, item] : llvm::enumerate(items)) {
      if (item.count > 0)
        byPart[index % numParts].push_back(item.signal / item.count);
      sizes[index % numParts] += item.count;
    }
  }
  for (auto [items, size] : llvm::zip_equal(byPart, sizes)) {
    auto count = static_cast<double>(items.size());
    std::erase(items, 0.0);
    // A few elements can be near their medians by chance, so for small items
    // only the largest are scaled down.
    double high = getQuantile(items, 0.9);
    double floor = size >= kMinItemSize * count
                       ? std::max(getQuantile(items, 0.25), 1e-3 * high)
                       : 2 * high;
    double sum = 0;
    for (double signal : items)
      sum += signal / std::max(signal, floor);
    floors.push_back(floor);
    signals.push_back(sum / std::max(count, 1.0));
  }
}

void Variation::add(Sums &sums, size_t sample,
                    llvm::ArrayRef<float> actual) const {
  sums.resize(numParts);
  std::vector<Energies> items = sumItems(sample, actual);
  for (auto [index, item] : llvm::enumerate(items)) {
    size_t part = index % numParts;
    if (item.count == 0 || signals[part] == 0)
      continue;
    sums[part].first +=
        item.error / std::max(item.signal, item.count * floors[part]);
    ++sums[part].second;
  }
}

bool Variation::varies() const { return llvm::sum_of(signals) > 0; }

double Variation::getTotal(const Sums &sums) const {
  double total = 0;
  for (auto [sum, signal] : llvm::zip_first(sums, signals))
    total += sum.second > 0 ? sum.first / signal : 0;
  return total / static_cast<double>(numParts);
}

double Variation::getRatio(const Sums &sums) const {
  double worst = 0;
  for (auto [sum, signal] : llvm::zip_first(sums, signals)) {
    double ratio = sum.second > 0 ? sum.first / sum.second / signal : 0;
    worst = std::isnan(ratio) ? HUGE_VAL : std::max(worst, ratio);
  }
  return worst;
}
