//===- LayerNoise.cpp - What rounding adds to a layer's sums --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/LayerNoise.h"
#include "QuantOpt/Numerics/Rotation.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>
#include <cmath>

using namespace mlir::quantopt;

/// The mean of samples that are alike is taken for a lasting offset only if it
/// is about this many times their spread.
static constexpr float kMinOffset = 64;
/// The tail of a layer's input is read from this many of its largest rows.
static constexpr int64_t kTailRows = 8;
static constexpr int64_t kMaxRotatedColumns = 256;

using Array = Eigen::ArrayXf;
/// Eigen's columns lie one after another, so each holds a row of an
/// `InputSample`, or a column of a `LayerMatrix`.
using Lines = Eigen::Map<const Eigen::ArrayXXf>;

static Eigen::Map<const Array> view(const std::vector<float> &values) {
  return {values.data(), std::ssize(values)};
}

static std::vector<float> toVector(const Array &values) {
  return {values.begin(), values.end()};
}

/// Raises the lower half of `values` to their median, or further by `room`, so
/// that a channel that was barely active in the samples is not magnified. Zeros
/// do not lower the median, however many they are.
static Array raiseToMedian(const Array &values, float room) {
  std::vector<float> active = toVector(values);
  std::erase(active, 0.0f);
  return values.max(std::max(room * getQuantile(std::move(active), 0.5),
                             values.maxCoeff() * 1e-4f));
}

void mlir::quantopt::tameRows(llvm::MutableArrayRef<float> rows, int64_t size) {
  Eigen::Map<Eigen::MatrixXf> lines(rows.data(), size, std::ssize(rows) / size);
  Array norms = lines.colwise().norm();
  float limit = getWildLimit(toVector(norms));
  for (auto [index, norm] : llvm::enumerate(toVector(norms)))
    if (norm > limit)
      lines.col(static_cast<int64_t>(index)) *= limit / norm;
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

void InputScaling::undoIn(LayerMatrix &matrix) const {
  if (scale.empty() && rotation == 0)
    return;
  int64_t channels = matrix.channels, depth = matrix.getDepth();
  Array factors = scale.empty() ? Array::Ones(matrix.groups * channels).eval()
                                : Array(view(scale));
  factors /= static_cast<float>(std::max<int64_t>(rotation, 1));
  forEachInParallel(
      matrix.getColumns(),
      [&](int64_t column) {
        float *weights = &matrix.weights[column * depth];
        Eigen::Map<Eigen::ArrayXXf>(weights, channels, matrix.taps).colwise() *=
            factors.segment(matrix.getGroup(column) * channels, channels);
        rotate({weights, weights + depth}, rotation);
      },
      std::ssize(matrix.weights));
}

/// The largest magnitude among `values` once they are rotated.
static float findPeak(Array values, int64_t rotation) {
  rotate({values.data(), static_cast<size_t>(values.size())}, rotation);
  return values.abs().maxCoeff();
}

NoiseModel::NoiseModel(const LayerMatrix &matrix, const InputSample &sample,
                       Caution caution)
    : matrix(matrix), sample(sample), caution(caution) {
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
  if (caution.areAlike) {
    Array mean = view(means), noise = kMinOffset * kMinOffset * squares / count;
    Array doubted =
        (noise > 0).select(mean * noise / (mean.square() + noise), 0);
    means = toVector(mean - doubted);
    squares += count * doubted.square();
  }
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
  weightNorms.resize(largestWeights.size());
  for (int64_t element = 0; element < size; ++element) {
    float &weight = largestWeights[getChannel(element)];
    weight = std::max(weight, largest[element]);
    float &norm = weightNorms[getChannel(element)];
    norm = std::hypot(norm, std::sqrt(energy[element]));
  }
}

int64_t NoiseModel::getChannel(int64_t element) const {
  return element / matrix.getDepth() * matrix.channels +
         element % matrix.channels;
}

std::pair<double, std::vector<float>>
NoiseModel::getExtents(const InputScaling &scaling) const {
  int64_t size = std::ssize(sample.all.low);
  Array shift = scaling.shift.empty() ? Array::Zero(size).eval()
                                      : Array(view(scaling.shift));
  Array factor = scaling.scale.empty() ? Array::Ones(size).eval()
                                       : Array(view(scaling.scale).inverse());
  double low = ((view(sample.all.low) - shift) * factor).minCoeff();
  double high = ((view(sample.all.high) - shift) * factor).maxCoeff();
  // The windows of a convolution are too many for a new one to stand out.
  std::vector<float> peaks;
  const Lines rows(sample.rows.data(), size, std::ssize(sample.rows) / size);
  for (int64_t row = 0; matrix.taps == 1 && row < rows.cols(); ++row)
    peaks.push_back(
        findPeak((rows.col(row) - shift) * factor, scaling.rotation));
  return {std::max(high, 0.0) - std::min(low, 0.0), std::move(peaks)};
}

/// One new row in `numRows` passes all that were seen. Returns the mean square
/// of its excess, over all rows, for a tail that falls off exponentially.
static double predictExcess(std::vector<float> peaks, double numRows) {
  if (std::ssize(peaks) <= kTailRows)
    return 0;
  std::ranges::nth_element(peaks, peaks.begin() + kTailRows, std::greater());
  double excess = view(peaks).head(kTailRows).mean() - peaks[kTailRows];
  return 2 * excess * excess / numRows;
}

NoiseModel::Prediction NoiseModel::predict(const InputScaling &scaling) const {
  int64_t depth = matrix.getDepth();
  Array scales(matrix.groups * depth);
  std::vector<double> groupVariances(matrix.groups);
  Noise noise;
  for (int64_t element = 0; element < scales.size(); ++element) {
    scales[element] = scaling.getScale(getChannel(element));
    double square = std::pow(scales[element], 2);
    // Zeros are exact until they are shifted.
    double share = scaling.shift.empty() && scaling.rotation == 0
                       ? nonzeroShares[element]
                       : 1;
    noise.input += share * square * energies[element];
    groupVariances[element / depth] += variances[element] / square;
  }
  // Some columns of a large layer stand for all, as rotating them takes long.
  Lines columns(matrix.weights.data(), depth, matrix.getColumns());
  int64_t stride =
      scaling.rotation == 0 ? 1 : columns.cols() / kMaxRotatedColumns + 1;
  for (int64_t column = 0; column < columns.cols(); column += stride) {
    int64_t group = matrix.getGroup(column);
    double largest =
        findPeak(columns.col(column) * scales.segment(group * depth, depth),
                 scaling.rotation);
    noise.weights += std::pow(largest / INT8_MAX, 2) * groupVariances[group] *
                     static_cast<double>(stride);
  }
  // A rotation multiplies the input's energy by its size, and divides the
  // weights' energy.
  if (scaling.rotation > 0) {
    noise.input /= static_cast<double>(scaling.rotation);
    noise.weights /= static_cast<double>(scaling.rotation);
  }

  // The error within a step is uniform.
  auto [extent, peaks] = getExtents(scaling);
  double step = extent * caution.room / UINT8_MAX;
  double tokenSteps =
      peaks.empty() ? 0 : (view(peaks) / INT8_MAX).square().mean();
  return {{noise.input * step * step / 12, noise.weights / 12,
           noise.input / static_cast<double>(scales.size()) *
               predictExcess(peaks, sample.numRows)},
          {noise.input * tokenSteps / 12, noise.weights / 12}};
}

std::vector<InputScaling> NoiseModel::listScalings(bool mayShift) const {
  auto room = static_cast<float>(caution.room);
  std::vector<std::vector<float>> shifts = {{}};
  if (mayShift)
    shifts.push_back(means);
  Array weights = view(largestWeights), norms = view(weightNorms);
  std::vector<InputScaling> scalings;
  for (const std::vector<float> &shift : shifts) {
    scalings.push_back({shift, {}});
    Array center =
        shift.empty() ? Array::Zero(weights.size()).eval() : Array(view(shift));
    Array ranges =
        (view(sample.early.high) - center).max(center - view(sample.early.low));
    if (ranges.maxCoeff() <= 0 || weights.maxCoeff() <= 0)
      continue;
    Array raised = raiseToMedian(ranges / ranges.maxCoeff(), room);
    Array pull = (weights / weights.maxCoeff()).max(1e-3f);
    constexpr std::pair<float, float> kPowers[] = {
        {0.25, 0}, {0.5, 0}, {0.75, 0}, {1, 0}, {0.5, 0.5}, {0.75, 0.25}};
    for (auto [ofRanges, ofWeights] : kPowers)
      scalings.push_back(
          {shift, toVector(raised.pow(ofRanges) / pull.pow(ofWeights))});

    // A channel in small units looks like a channel that was barely active.
    // What it adds to the sums tells them apart.
    auto addByEffect = [&](const Array &sizes) {
      Array effects = sizes * norms;
      if (!(effects.maxCoeff() > 0))
        return;
      effects = raiseToMedian(effects / effects.maxCoeff(), room);
      for (float power : {0.5f, 0.75f, 1.0f})
        scalings.push_back(
            {shift, toVector(effects.pow(power) /
                             (norms / norms.maxCoeff()).max(1e-9f))});
    };
    addByEffect(ranges);
    // A token's own range follows the typical values, and not the extremes.
    if (std::ssize(means) == center.size())
      addByEffect((view(variances) + (view(means) - center).square()).sqrt());
  }
  return scalings;
}

std::vector<InputScaling> NoiseModel::listRotations(bool shifts,
                                                    bool hasFewBits) const {
  int64_t rotation = chooseRotation(matrix.channels);
  Array sizes =
      (shifts ? view(variances).eval() : view(variances) + view(means).square())
          .sqrt();
  Array norms = view(weightNorms);
  if (rotation == 0 || !((sizes * norms).maxCoeff() > 0))
    return {};
  std::vector<float> signs = getRandomSigns(matrix.channels);

  auto balance = [&](const Array &pull, bool favoursWeights) {
    Array effects = sizes * pull;
    effects = raiseToMedian(effects / effects.maxCoeff(), 1).sqrt();
    if (favoursWeights)
      effects = effects.sqrt();
    return InputScaling{shifts ? means : std::vector<float>(),
                        toVector(view(signs) * effects / pull),
                        /*isPerToken=*/true, rotation};
  };
  // With plain rounding, the noise is the input's energy times the weights'
  // energy, which is least if both have the same share in each channel. Perfect
  // GPTQ would leave only the determinant of the covariance, and do best with
  // weights of one norm in all channels. Few bits take the mean of those two.
  return {balance(Array::Ones(norms.size()), /*favoursWeights=*/false),
          balance((norms / norms.maxCoeff()).max(1e-9f), hasFewBits)};
}
