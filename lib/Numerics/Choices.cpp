//===- Choices.cpp - Error in what scores choose --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Choices.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>
#include <cmath>

using namespace mlir::quantopt;

using Array = Eigen::ArrayXf;
/// Eigen's columns lie one after another, so these are our rows.
using Rows = Eigen::Map<const Eigen::ArrayXXf>;

/// Probabilities that are 8-bit codes round down to zero from about here.
static constexpr float kLeastProbability = 1e-3F;
/// Keeps the logarithm of a masked class finite.
static constexpr float kLeastLogit = -80;
/// Where the top logit typically leads the next by more, a softmax would be
/// one-hot, and its divergence would only count chance near-ties.
static constexpr float kMaxLead = 12;
/// Rows that all choose alike have little variation to divide by.
static constexpr double kMinInformation = 0.1;

static Rows getRows(llvm::ArrayRef<float> values, int64_t length) {
  return {values.data(), length, std::ssize(values) / length};
}

static Array getLogs(const Array &row, bool areLogits) {
  Array logits =
      areLogits ? (row - row.maxCoeff()).max(kLeastLogit).eval()
                : (row.max(0) + kLeastProbability / row.size()).log().eval();
  return logits - std::log(logits.exp().sum());
}

/// Leaves out the rows that a NaN or an infinity has made meaningless.
static bool isUsable(const Array &row) {
  return !row.isNaN().any() && std::isfinite(row.maxCoeff());
}

bool Choices::areProbabilities(llvm::ArrayRef<ResultView> exact) {
  return llvm::all_of(exact, [](const ResultView &view) {
    Rows rows = getRows(view.values, view.shape.back());
    return (rows >= 0).all() &&
           ((rows.colwise().sum() - 1).abs() < 1e-2F).all();
  });
}

Choices::Choices(llvm::ArrayRef<ResultView> exact, bool areLogits)
    : exact(exact), areLogits(areLogits) {
  int64_t length = exact.front().shape.back();
  Eigen::ArrayXd mean = Eigen::ArrayXd::Zero(length);
  double entropy = 0;
  std::vector<float> leads;
  for (const ResultView &view : exact) {
    const Rows rows = getRows(view.values, length);
    for (Array row : rows.colwise()) {
      if (!isUsable(row))
        continue;
      Array logs = getLogs(row, areLogits), shares = logs.exp();
      mean += shares.cast<double>();
      entropy -= (shares * logs).sum();
      Eigen::Index top = 0;
      float largest = logs.maxCoeff(&top);
      logs[top] = kLeastLogit;
      leads.push_back(largest - logs.maxCoeff());
    }
  }
  if (leads.empty() || getQuantile(leads, 0.5) > kMaxLead)
    return;
  auto count = static_cast<double>(leads.size());
  mean /= count;
  weight = 1 / std::max(-(mean * mean.log()).sum() - entropy / count,
                        kMinInformation);
}

bool Choices::haveWinners() const {
  constexpr double kMinShare = 0.75;
  int64_t length = exact.front().shape.back();
  auto forEachRow = [&](auto visit) {
    for (const ResultView &view : exact) {
      const Rows rows = getRows(view.values, length);
      for (Array row : rows.colwise())
        if (row.allFinite())
          visit(row);
    }
  };
  Array mean = Array::Zero(length);
  float count = 0, winners = 0;
  forEachRow([&](const Array &row) { mean += (row - mean) / ++count; });
  forEachRow([&](const Array &row) {
    Array scores = row - mean;
    winners += scores.maxCoeff() + scores.minCoeff() > 2 * scores.mean();
  });
  return winners >= kMinShare * count;
}

void Choices::add(Sums &sums, size_t sample, llvm::ArrayRef<float> actual,
                  llvm::ArrayRef<float> targets) const {
  int64_t length = exact[sample].shape.back();
  Rows wanted = getRows(exact[sample].values, length);
  Rows given = getRows(actual, length);
  for (Eigen::Index row = 0; row < wanted.cols(); ++row) {
    if (!isUsable(wanted.col(row)))
      continue;
    Array logs = getLogs(wanted.col(row), areLogits);
    Array others = getLogs(given.col(row), areLogits), shares = logs.exp();
    // The shares add up alike, but this way their rounding cancels.
    float divergence =
        (shares * (logs - others) + (others.exp() - shares)).sum();
    sums.divergence += std::max(divergence, 0.0F);
    sums.ratio += std::clamp(weight * divergence, 0.0, 1.0);
    Eigen::Index top = 0;
    given.col(row).maxCoeff(&top);
    sums.changes += wanted(top, row) < wanted.col(row).maxCoeff();
    ++sums.rows;
    if (row < std::ssize(targets)) {
      auto target = static_cast<Eigen::Index>(targets[row]);
      sums.loss -= others[target];
      sums.exactLoss -= logs[target];
      ++sums.targets;
    }
  }
}

double Choices::getRatio(const Sums &sums) {
  return sums.ratio / std::max(sums.rows, 1.0);
}
