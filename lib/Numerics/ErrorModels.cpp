//===- ErrorModels.cpp - What a grid costs on one side of zero ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ErrorModels.h"

#include <algorithm>
#include <cmath>

using namespace mlir::quantopt;

Side::Side(llvm::ArrayRef<Histogram::Bin> bins, bool negative, float largest) {
  uint32_t sign = negative ? Histogram::kSignBit : 0;
  bins = bins.drop_while([&](Histogram::Bin bin) { return bin.key <= sign; })
             .take_while([&](Histogram::Bin bin) {
               return bin.key < sign + Histogram::kSignBit;
             });
  if (bins.empty())
    return;

  this->largest = largest;
  firstKey = bins.front().key - sign - 1;
  // Rounding to f32 can take a point just below `largest` up to it.
  uint32_t lastKey = Histogram::getKey(largest);
  cells.resize(lastKey - firstKey + 1);
  Cell beyond{largest};
  for (uint32_t key = lastKey; key > firstKey; --key) {
    double count = 0;
    if (bins.back().key == key + sign)
      count = static_cast<double>(bins.consume_back().count);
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

// With no levels, all values round to zero. Level k + 1 then takes over every x
// beyond t = (k + 1/2) s, which saves
//
//   (x - k s)^2 - (x - (k + 1) s)^2 = 2 s (x - t)
//   |x - k s|   - |x - (k + 1) s|   = 2 min(x - t, s / 2).
template <int Power>
void NormModel<Power>::computeErrors(
    double scale, llvm::MutableArrayRef<double> errors) const {
  // Levels beyond the largest value save nothing.
  auto useful =
      static_cast<size_t>(std::min(std::ceil(side.getLargest() / scale),
                                   static_cast<double>(errors.size() - 1)));
  double *__restrict out = errors.data();
  double error = side.getTail<Power>(0);
  double k = 0.5;
  for (size_t level = 0; level < useful; ++level, ++k) {
    out[level] = error;
    if constexpr (Power == 2)
      error -= 2 * scale * side.getTail<1>(k * scale);
    else
      error -=
          2 * (side.getTail<1>(k * scale) - side.getTail<1>((k + 0.5) * scale));
  }
  std::fill(out + useful, errors.end(), error);
}

template class mlir::quantopt::NormModel<1>;
template class mlir::quantopt::NormModel<2>;

/// The integral of p ln p, for `mass` spread evenly over `width`.
static double getEntropy(double mass, double width) {
  return mass > 0 && width > 0 ? mass * std::log(mass / width) : 0;
}

DivergenceModel::DivergenceModel(const Side &side, double binWidth)
    : binWidth(binWidth), sums(1) {
  auto numBins = static_cast<int>(std::ceil(side.getLargest() / binWidth));
  for (int bin = 0; bin < numBins; ++bin) {
    double mass = std::max(0.0, side.getTail<0>(bin * binWidth) -
                                    side.getTail<0>((bin + 1) * binWidth));
    Sums last = sums.back();
    sums.push_back({last.mass + mass, last.support + (mass > 0 ? binWidth : 0),
                    last.entropy + getEntropy(mass, binWidth)});
  }
}

DivergenceModel::Sums DivergenceModel::getSums(double t) const {
  double position = t / binWidth;
  if (position >= static_cast<double>(sums.size() - 1))
    return sums.back();
  auto bin = static_cast<size_t>(position);
  auto interpolate = [&](double Sums::*field) {
    return std::lerp(sums[bin].*field, sums[bin + 1].*field,
                     position - static_cast<double>(bin));
  };
  return {interpolate(&Sums::mass), interpolate(&Sums::support),
          interpolate(&Sums::entropy)};
}

// By the log sum inequality, the divergence is at least the mass that Q lacks.
double DivergenceModel::getClippingError(double scale, int64_t levels) const {
  return sums.back().mass -
         getSums((static_cast<double>(levels) + 0.5) * scale).mass;
}

void DivergenceModel::computeErrors(
    double scale, llvm::MutableArrayRef<double> errors) const {
  double inner = 0;
  Sums low;
  for (size_t level = 0; level < errors.size(); ++level) {
    double end = (static_cast<double>(level) + 0.5) * scale;
    Sums high = getSums(end);
    double mass = high.mass - low.mass;
    double unclipped = high.entropy - low.entropy -
                       getEntropy(mass, high.support - low.support);
    double tail = sums.back().mass - high.mass;
    if (tail <= 0) {
      std::fill(errors.begin() + level, errors.end(), inner + unclipped);
      return;
    }

    // If this is the last level, the tail joins its last bin.
    double lastWidth = std::min({binWidth, scale, end});
    Sums middle = getSums(end - lastWidth);
    double support = middle.support - low.support + lastWidth;
    errors[level] =
        mass <= 0 ? INFINITY
                  : inner + middle.entropy - low.entropy +
                        getEntropy(high.mass - middle.mass + tail, lastWidth) -
                        (mass + tail) * std::log(mass / support);
    inner += unclipped;
    low = high;
  }
}
