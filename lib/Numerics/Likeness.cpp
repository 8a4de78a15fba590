//===- Likeness.cpp - How much samples repeat each other ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Likeness.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>
#include <cmath>
#include <numbers>
#include <numeric>

using namespace mlir::quantopt;

static constexpr int64_t kValuesPerTensor = 256;
static constexpr int64_t kMinSamples = 8;
/// Squared distances, as shares of the typical one. Samples are alike if their
/// nearest neighbours are within the first, and count as one within the second.
static constexpr float kAlike = 0.1F, kSame = 0.5F;
/// The steps of a random walk of `n` samples are `3 / n` of that distance, so
/// for a few samples, the first bound rises to twice that, or at most to this.
static constexpr float kWalkStep = 3, kMaxAlike = 0.3F;
/// A value counts as at most this many spreads from the median.
static constexpr float kClippedDeviation = 3;
static constexpr int kPowerIterations = 20;

void Likeness::add(llvm::ArrayRef<llvm::ArrayRef<float>> tensors) {
  ++count;
  for (llvm::ArrayRef<float> values : tensors) {
    for (int64_t i = 0; i < kValuesPerTensor; ++i) {
      // Unlike an even stride, this keeps in step with no axis.
      double place = std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
      float value = values.empty()
                        ? 0
                        : values[static_cast<size_t>(
                              place * static_cast<double>(values.size()))];
      sketches.push_back(std::isfinite(value) ? value : 0);
    }
  }
}

/// Gives all rows of `points` the same say, whatever their units.
static void standardize(Eigen::MatrixXf &points) {
  for (auto row : points.rowwise()) {
    row.array() -= getQuantile(std::vector<float>(row.begin(), row.end()), 0.5);
    Eigen::RowVectorXf sizes = row.cwiseAbs();
    float spread = getWildLimit({sizes.begin(), sizes.end()}) / kWildFactor;
    if (spread > 0)
      row = (row / spread)
                .cwiseMax(-kClippedDeviation)
                .cwiseMin(kClippedDeviation);
    row.array() -= row.mean();
  }
}

Likeness::Finding Likeness::find() const {
  Finding finding{false, static_cast<double>(count),
                  std::vector<size_t>(count)};
  std::iota(finding.order.begin(), finding.order.end(), 0);
  if (count < kMinSamples || sketches.empty())
    return finding;
  Eigen::MatrixXf points = Eigen::Map<const Eigen::MatrixXf>(
      sketches.data(), std::ssize(sketches) / count, count);
  standardize(points);
  Eigen::MatrixXf products = points.transpose() * points;
  Eigen::VectorXf norms = products.diagonal();
  Eigen::MatrixXf distances =
      (-2 * products + norms.replicate(1, count)).rowwise() + norms.transpose();
  float typical = getQuantile(
      std::vector<float>(distances.data(), distances.data() + distances.size()),
      0.5);
  auto numSame =
      static_cast<double>((distances.array() <= kSame * typical).count());
  distances.diagonal().setConstant(HUGE_VALF);
  Eigen::VectorXf nearest = distances.rowwise().minCoeff();
  finding.areAlike =
      getQuantile(std::vector<float>(nearest.begin(), nearest.end()), 0.5) <
      typical * std::clamp(2 * kWalkStep / static_cast<float>(count), kAlike,
                           kMaxAlike);
  if (!finding.areAlike)
    return finding;
  finding.worth *= static_cast<double>(count) / numSame;

  // Along the principal component, a slow signal runs from one end to the
  // other.
  Eigen::Index farthest = 0;
  norms.maxCoeff(&farthest);
  Eigen::VectorXf positions = products.col(farthest);
  for (int i = 0; i < kPowerIterations; ++i)
    positions = products * positions.normalized();
  std::ranges::sort(finding.order, {}, [&](size_t i) {
    return std::pair(-positions[static_cast<int64_t>(i)], i);
  });
  return finding;
}
