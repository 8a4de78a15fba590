//===- RoundingTest.cpp - Tests of rounding with a covariance -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Rounding.h"
#include "QuantOpt/Numerics/Rotation.h"
#include "QuantOpt/Support/Parallel.h"
#include "Random.h"

#include <gtest/gtest.h>

#include <bit>
#include <map>

using namespace mlir::quantopt;
using Eigen::MatrixXd;

static constexpr Grid kGrid{.scale = 0.25, .min = -127, .max = 127};

static Covariance gather(const MatrixXd &inputs, int64_t taps = 1) {
  Covariance covariance(taps, inputs.rows() / taps,
                        std::vector<float>(inputs.rows()), /*areAlike=*/false);
  covariance.add(flatten(inputs));
  return covariance;
}

/// A block-diagonal matrix of Hadamard matrices, from their closed form.
static MatrixXd makeHadamard(int64_t size, int64_t block) {
  return MatrixXd::NullaryExpr(size, size, [&](int64_t i, int64_t j) {
    if (i / block != j / block)
      return 0;
    return std::popcount<uint64_t>(i & j & (block - 1)) % 2 ? -1 : 1;
  });
}

/// The error in a layer's results on `inputs` with GPTQ, over that with plain
/// rounding.
static double measureGain(const Covariance &covariance, const MatrixXd &inputs,
                          const InputScaling &scaling = {}, int64_t taps = 1) {
  int64_t depth = inputs.rows(), columns = 100;
  LayerMatrix matrix{1, taps, depth / taps,
                     flatten(drawNormal(depth, columns))};
  scaling.undoIn(matrix);
  MatrixXd seen = inputs;
  for (int64_t i = 0; i < depth; ++i)
    seen.row(i) /= scaling.getScale(i % matrix.channels);
  if (scaling.rotation > 0)
    seen = makeHadamard(depth, scaling.rotation) * seen;
  Grid grid = kGrid;
  grid.scale /= std::sqrt(std::max<int64_t>(scaling.rotation, 1));
  auto measure = [&](const std::vector<int32_t> &codes) {
    MatrixXd errors(depth, columns);
    for (int64_t i = 0; i < errors.size(); ++i)
      errors(i) = matrix.weights[i] - grid.dequantize(codes[i]);
    return (errors.transpose() * seen).squaredNorm();
  };
  return measure(covariance.round(matrix, scaling, grid, std::nullopt)) /
         measure(roundToNearest(matrix.weights, grid));
}

static InputScaling makeRotation(int64_t channels) {
  return {{}, getRandomSigns(channels), true, chooseRotation(channels)};
}

TEST(Rotation, EqualsTheHadamardMatrix) {
  MatrixXd values = drawNormal(256, 20).array().round();
  for (int64_t block = 1; block <= 256; block *= 2) {
    MatrixXd expected = makeHadamard(256, block) * values;
    std::vector<float> rotated = flatten(values);
    rotate(rotated, block);
    EXPECT_EQ(rotated, flatten(expected)) << block;

    rotated = flatten(values.leftCols(4).transpose());
    rotate(rotated, block, /*stride=*/4);
    EXPECT_EQ(rotated, flatten(expected.leftCols(4).transpose())) << block;
  }
}

TEST(Rounding, ToNearestEqualsTheGrids) {
  std::vector<float> weights = flatten(100 * drawNormal(101, 3));
  weights[0] = 2.5f * 0.25f;
  std::vector<Grid> grids = {
      kGrid, {0.7, 100, 0, 255}, {0.01, 0, -32768, 32767}};
  std::vector<int32_t> codes = roundToNearest(weights, grids);
  double error = 0, energy = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    EXPECT_EQ(codes[i], grids[i / 101].quantize(weights[i]));
    error += std::pow(weights[i] - grids[i / 101].dequantize(codes[i]), 2);
    energy += std::pow(weights[i], 2);
  }
  EXPECT_NEAR(measureRounding(weights, grids), error / energy, 1e-9);
}

TEST(Covariance, RemovesMostErrorOnNewInputsOfLowRank) {
  MatrixXd samples = drawCorrelated(144, 300, 8, 0.1);
  MatrixXd fresh = drawCorrelated(144, 300, 8, 0.1, /*seed=*/1);
  EXPECT_LT(measureGain(gather(samples), fresh), 0.05);
  EXPECT_LT(measureGain(gather(samples, 9), fresh, {}, 9), 0.05);

  InputScaling scaling = makeRotation(144);
  for (size_t i = 0; i < scaling.scale.size(); i += 3)
    scaling.scale[i] *= 2;
  EXPECT_LT(measureGain(gather(samples), fresh, scaling), 0.1);
}

TEST(Covariance, CutsADeepLayerIntoBlocks) {
  for (int64_t taps : {1, 3}) {
    Covariance covariance = gather(drawCorrelated(2130, 300, 4, 0.1), taps);
    EXPECT_LT(
        measureGain(covariance, drawCorrelated(2130, 50, 4, 0.1, 1), {}, taps),
        0.05);
  }
}

TEST(Covariance, GainsFromMoreSamples) {
  MatrixXd fresh = drawCorrelated(128, 1000, 48, 0.3, /*seed=*/1);
  double last = HUGE_VAL;
  for (int64_t count = 32; count <= 2048; count *= 4) {
    double gain =
        measureGain(gather(drawCorrelated(128, count, 48, 0.3)), fresh);
    EXPECT_LT(gain, last) << count;
    last = gain;
  }
}

TEST(Covariance, HardlyBelievesChanceCorrelations) {
  for (int64_t count : {256, 1024})
    EXPECT_LT(measureGain(gather(drawNormal(128, count, 1)),
                          drawNormal(128, 1000, 2)),
              1.05);
}

TEST(Covariance, KeepsErrorsOutOfInputsThatWakeLater) {
  for (double size : {0.0, 1e-6, 1e-2}) {
    for (int64_t period : {16, 3}) {
      MatrixXd samples = drawNormal(128, 4096, 1);
      for (int64_t i = 0; i < 128; i += period)
        samples.row(i) *= size;
      EXPECT_LT(measureGain(gather(samples), drawNormal(128, 1000, 2),
                            makeRotation(128)),
                1.02);
    }
  }
}

/// From the choice of a scaling to the codes, as a layer in groups goes.
TEST(Covariance, EqualsPlainRoundingWhenMostInputsWakeLater) {
  MatrixXd samples = drawNormal(128, 2048, 1);
  for (int64_t i = 0; i < 128; ++i)
    samples.row(i) *= i % 4 == 0 ? 1 : 0;
  LayerMatrix original{.channels = 128,
                       .weights = flatten(drawNormal(128, 256))};
  InputSample sample{{}, {}, flatten(samples), 2048};
  NoiseModel model(original, sample, {});
  for (const InputScaling &scaling :
       model.listRotations(/*shifts=*/false, /*hasFewBits=*/true)) {
    LayerMatrix matrix = original;
    scaling.undoIn(matrix);
    Grid grid = kGrid;
    grid.scale *= std::abs(scaling.scale.front()) / 8;
    std::vector<int32_t> codes =
        gather(samples).round(matrix, scaling, grid, std::nullopt);
    MatrixXd errors(128, 256);
    for (int64_t i = 0; i < errors.size(); ++i)
      errors(i) = matrix.weights[i] - grid.dequantize(codes[i]);
    errors = makeHadamard(128, scaling.rotation) * errors;
    for (int64_t i = 0; i < 128; ++i)
      errors.row(i) /= scaling.scale[i];
    // Plain rounding is uniform within a step.
    EXPECT_LT(errors.array().square().mean(),
              1.15 * kGrid.scale * kGrid.scale / 12);
  }
}

TEST(Covariance, RoundsPlainlyWithoutEvidence) {
  MatrixXd fresh = drawNormal(32, 10);
  for (const MatrixXd &samples :
       {MatrixXd(32, 0), MatrixXd::Zero(32, 5).eval(), (1e30 * fresh).eval()}) {
    Covariance covariance = gather(samples);
    EXPECT_EQ(measureGain(covariance, fresh), 1);
    covariance.finish();
    EXPECT_EQ(measureGain(covariance, fresh), 1);
  }
}

TEST(Covariance, LosesNothingWhenFinished) {
  MatrixXd samples = drawCorrelated(208, 2000, 8, 0.1);
  samples.row(7).setZero();
  Covariance covariance = gather(samples);
  double before = measureGain(covariance, samples, makeRotation(208));
  covariance.finish();
  EXPECT_NEAR(measureGain(covariance, samples, makeRotation(208)) / before, 1,
              0.05);
}

TEST(Covariance, GivesTheSameCodesOnOneCore) {
  MatrixXd samples = drawCorrelated(512, 600, 8, 0.3);
  LayerMatrix matrix{.channels = 512, .weights = flatten(drawNormal(512, 300))};
  auto round = [&] {
    return gather(samples).round(matrix, {}, kGrid, std::nullopt);
  };
  // A loop within a parallel loop stays on its thread.
  std::vector<int32_t> alone[2];
  forEachInParallel(2, [&](int64_t i) { alone[i] = round(); });
  EXPECT_EQ(round(), alone[0]);
}

TEST(Covariance, KeepsTheBoundOfRuns) {
  constexpr int64_t kTaps = 3, kChannels = 22, kDepth = kTaps * kChannels;
  Covariance covariance = gather(drawCorrelated(kDepth, 200, 4, 0.1), kTaps);
  LayerMatrix matrix{1, kTaps, kChannels, flatten(15 * drawNormal(kDepth, 70))};
  for (Runs runs : {Runs{1}, Runs{2}, Runs{1, /*isUnordered=*/true}}) {
    std::vector<int32_t> codes = covariance.round(matrix, {}, kGrid, runs);
    std::map<std::tuple<int64_t, int64_t, bool>, int32_t> sums;
    int32_t largest = 0;
    for (int64_t i = 0; i < std::ssize(codes); ++i) {
      int32_t &sum =
          sums[{i / kChannels, runs.getRun(i % kChannels), codes[i] < 0}];
      sum += std::abs(codes[i]);
      largest =
          std::max(largest, runs.isUnordered ? 2 * std::abs(codes[i]) : sum);
    }
    EXPECT_EQ(largest, Runs::kLimit);
  }
}
