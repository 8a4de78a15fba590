//===- LayerNoise.cpp - What rounding adds to a layer's sums --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/LayerNoise.h"

#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>
#include <cmath>

using namespace mlir::quantopt;

using Array = Eigen::ArrayXf;
/// Eigen's columns lie one after another, so these are our rows, or columns.
using Lines = Eigen::Map<const Eigen::ArrayXXf>;

static Eigen::Map<const Array> view(const std::vector<float> &values) {
  return {values.data(), std::ssize(values)};
}

static std::vector<float> toVector(const Array &values) {
  return {values.begin(), values.end()};
}

/// Raises the lower half of `values` to their median, so that a channel which
/// the samples barely stirred is not magnified.
static Array raiseToMedian(const Array &values) {
  std::vector<float> sorted = toVector(values);
  auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  return values.max(std::max(*middle, values.maxCoeff() * 1e-4f));
}

void InputSample::Ranges::add(llvm::ArrayRef<float> values, int64_t channels) {

  low.resize(channels, HUGE_VALF);
  high.resize(channels, -HUGE_VALF);
  for (; !values.empty(); values = values.drop_front(channels)) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      float value = std::isfinite(values[channel]) ? values[channel] : 0;
      low[channel] = std::min(low[channel], value);
      high[channel] = std::max(high[channel], value);
    }
  }
}

NoiseModel::NoiseModel(const LayerMatrix &matrix, const InputSample &sample)
    : matrix(matrix), sample(sample) {
  int64_t depth = matrix.getDepth();
  int64_t size = matrix.groups * depth;
  const Lines rows(sample.rows.data(), size, std::ssize(sample.rows) / size);
  Array sum = Array::Zero(size), squares = sum, nonzero = sum;
  for (auto row : rows.colwise()) {
    sum += row;
    nonzero += (row != 0).cast<float>();
  }
  auto count = static_cast<float>(rows.cols());
  means = toVector(sum / count);
  for (auto row : rows.colwise())
    squares += (row - view(means)).square();
  variances = toVector(squares / count);
  nonzeroShares = toVector(nonzero / count);

  Lines columns(matrix.weights.data(), depth, matrix.getColumns());
  Array energy = Array::Zero(size), largest = energy;
  for (int64_t column = 0; column < columns.cols(); ++column) {
    int64_t first = matrix.getGroup(column) * depth;
    energy.segment(first, depth) += columns.col(column).square();
    auto part = largest.segment(first, depth);
    part = part.max(columns.col(column).abs());
  }
  energies = toVector(energy);
  largestWeights.resize(matrix.groups * matrix.channels);
  for (int64_t element = 0; element < size; ++element) {
    float &weight = largestWeights[getChannel(element)];
    weight = std::max(weight, largest[element]);
  }
}

int64_t NoiseModel::getChannel(int64_t element) const {
  return element / matrix.getDepth() * matrix.channels +
         element % matrix.channels;
}

double NoiseModel::getSquaredStep(const InputScaling &scaling) const {
  int64_t size = std::ssize(sample.all.low);
  Array shift = scaling.shift.empty() ? Array::Zero(size).eval()
                                      : Array(view(scaling.shift));
  Array factor = scaling.scale.empty() ? Array::Ones(size).eval()
                                       : Array(view(scaling.scale).inverse());
  if (!scaling.isPerToken) {
    double low = ((view(sample.all.low) - shift) * factor).minCoeff();
    double high = ((view(sample.all.high) - shift) * factor).maxCoeff();
    return std::pow((std::max(high, 0.0) - std::min(low, 0.0)) / UINT8_MAX, 2);
  }
  const Lines rows(sample.rows.data(), size, std::ssize(sample.rows) / size);
  double sum = 0;
  for (auto row : rows.colwise())
    sum += std::pow(((row - shift) * factor).abs().maxCoeff() / INT8_MAX, 2);
  return sum / static_cast<double>(rows.cols());
}

Noise NoiseModel::predict(const InputScaling &scaling) const {
  int64_t depth = matrix.getDepth();
  Array scales(matrix.groups * depth);
  std::vector<double> groupVariances(matrix.groups);
  Noise noise;
  for (int64_t element = 0; element < scales.size(); ++element) {
    scales[element] = scaling.getScale(getChannel(element));
    double square = std::pow(scales[element], 2);
    // Zeros are exact until they are shifted.
    double share = scaling.shift.empty() ? nonzeroShares[element] : 1;
    noise.input += share * square * energies[element];
    groupVariances[element / depth] += variances[element] / square;
  }
  Lines columns(matrix.weights.data(), depth, matrix.getColumns());
  for (int64_t column = 0; column < columns.cols(); ++column) {
    int64_t group = matrix.getGroup(column);
    double largest =
        (columns.col(column) * scales.segment(group * depth, depth))
            .abs()
            .maxCoeff();
    noise.weights += std::pow(largest / INT8_MAX, 2) * groupVariances[group];
  }
  // The error within a step is uniform.
  return {noise.input * getSquaredStep(scaling) / 12, noise.weights / 12};
}

std::vector<InputScaling> NoiseModel::listScalings(bool mayShift) const {
  std::vector<std::vector<float>> shifts = {{}};
  if (mayShift)
    shifts.push_back(means);
  Array weights = view(largestWeights);
  std::vector<InputScaling> scalings;
  for (const std::vector<float> &shift : shifts) {
    scalings.push_back({shift, {}});
    Array center =
        shift.empty() ? Array::Zero(weights.size()).eval() : Array(view(shift));
    Array ranges =
        (view(sample.early.high) - center).max(center - view(sample.early.low));
    if (ranges.maxCoeff() <= 0 || weights.maxCoeff() <= 0)
      continue;
    ranges = raiseToMedian(ranges / ranges.maxCoeff());
    Array pull = (weights / weights.maxCoeff()).max(1e-3f);
    constexpr std::pair<float, float> kPowers[] = {
        {0.25, 0}, {0.5, 0}, {0.75, 0}, {1, 0}, {0.5, 0.5}, {0.75, 0.25}};
    for (auto [ofRanges, ofWeights] : kPowers)
      scalings.push_back(
          {shift, toVector(ranges.pow(ofRanges) / pull.pow(ofWeights))});
  }
  return scalings;
}
