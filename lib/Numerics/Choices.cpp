//===- Choices.cpp - Error in what scores choose --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Choices.h"

#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Support/Parallel.h"
#include "llvm/ADT/STLExtras.h"

#include <Eigen/Core>
#include <cmath>

using namespace mlir::quantopt;

using Array = Eigen::ArrayXf;
/// Eigen's columns lie one after another, so these are our rows.
using Rows = Eigen::Map<const Eigen::ArrayXXf>;

/// Probabilities that are 8-bit codes round down to zero from about here.
static constexpr float kLeastProbability = 1e-3F;
/// The same for probabilities in 16-bit floats.
static constexpr float kLeastSoftProbability = 1e-7F;
/// The step of probabilities that are 8-bit codes.
static constexpr float kProbabilityStep = 1.0F / 256;
/// Probabilities are softened until the top logit of this many rows leads the
/// next by at most `kCloseLead`.
static constexpr size_t kMinCloseCalls = 4;
static constexpr float kCloseLead = 2;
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

static Array getSoftLogs(const Array &probabilities, float temperature) {
  return getLogs((probabilities.max(0) + kLeastSoftProbability).log() /
                     temperature,
                 /*areLogits=*/true);
}

/// How far the largest of `logs` lies above the next.
static float getLead(Array logs) {
  Eigen::Index top = 0;
  float largest = logs.maxCoeff(&top);
  logs[top] = kLeastLogit;
  return largest - logs.maxCoeff();
}

static float getDivergence(const Array &logs, const Array &others) {
  // The shares add up alike, but this way their rounding cancels.
  Array shares = logs.exp();
  float sum = (shares * (logs - others) + (others.exp() - shares)).sum();
  return std::max(sum, 0.0F);
}

/// Leaves out the rows that a NaN or an infinity has made meaningless.
static bool isUsable(const Array &row) {
  return !row.isNaN().any() && std::isfinite(row.maxCoeff());
}

template <typename Visit>
static void forEachUsableRow(llvm::ArrayRef<ResultView> views, Visit visit) {
  for (const ResultView &view : views) {
    const Rows rows = getRows(view.values, view.shape.back());
    for (Array row : rows.colwise())
      if (isUsable(row))
        visit(row);
  }
}

static float findTemperature(llvm::ArrayRef<ResultView> probabilities) {
  std::vector<float> leads;
  forEachUsableRow(probabilities, [&](const Array &row) {
    leads.push_back(getLead(getSoftLogs(row, 1)));
  });
  if (leads.size() < kMinCloseCalls)
    return 1;
  std::ranges::sort(leads);
  return std::max(leads[kMinCloseCalls - 1] / kCloseLead, 1.0F);
}

bool Choices::areProbabilities(llvm::ArrayRef<ResultView> exact) {
  return llvm::all_of(exact, [](const ResultView &view) {
    Rows rows = getRows(view.values, view.shape.back());
    return (rows >= 0).all() &&
           ((rows.colwise().sum() - 1).abs() < 1e-2F).all();
  });
}

Choices::Choices(llvm::ArrayRef<ResultView> exact, bool areLogits)
    : exact(exact), areLogits(areLogits),
      temperature(areLogits ? 1 : findTemperature(exact)) {
  int64_t length = exact.front().shape.back();
  Eigen::ArrayXd mean = Eigen::ArrayXd::Zero(length);
  double entropy = 0;
  std::vector<float> leads;
  forEachUsableRow(exact, [&](const Array &row) {
    Array logs =
        areSoftened() ? getSoftLogs(row, temperature) : getLogs(row, areLogits);
    Array shares = logs.exp();
    mean += shares.cast<double>();
    entropy -= (shares * logs).sum();
    leads.push_back(getLead(std::move(logs)));
  });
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
    forEachUsableRow(exact, [&](const Array &row) {
      if (row.allFinite())
        visit(row);
    });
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

void Choices::add(Sums &total, size_t sample, llvm::ArrayRef<float> actual,
                  llvm::ArrayRef<float> targets) const {
  int64_t length = exact[sample].shape.back();
  Rows wanted = getRows(exact[sample].values, length);
  Rows given = getRows(actual, length);
  std::vector<Sums> byRow(wanted.cols());
  auto addRow = [&](int64_t row) {
    if (!isUsable(wanted.col(row)))
      return;
    Sums &sums = byRow[row];
    Array logs = getLogs(wanted.col(row), areLogits);
    Array others = getLogs(given.col(row), areLogits);
    float divergence = getDivergence(logs, others);
    sums.divergence += divergence;
    if (areSoftened()) {
      // A code of zero says nothing of the logit behind it.
      Array shown = (given.col(row) == 0 && wanted.col(row) < kProbabilityStep)
                        .select(wanted.col(row), given.col(row));
      divergence = getDivergence(getSoftLogs(wanted.col(row), temperature),
                                 getSoftLogs(shown, temperature));
    }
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
  };
  forEachInParallel(wanted.cols(), addRow, wanted.size());
  for (const Sums &row : byRow)
    for (double Sums::*sum :
         {&Sums::divergence, &Sums::changes, &Sums::rows, &Sums::ratio,
          &Sums::loss, &Sums::exactLoss, &Sums::targets})
      total.*sum += row.*sum;
}

double Choices::getRatio(const Sums &sums) {
  return sums.ratio / std::max(sums.rows, 1.0);
}
