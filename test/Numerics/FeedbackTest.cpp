//===- FeedbackTest.cpp - Tests of GPTQ's feedback ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Feedback.h"
#include "Random.h"

#include <Eigen/LU>
#include <gtest/gtest.h>

#include <numeric>

using namespace mlir::quantopt;
using Eigen::MatrixXd;

/// Zeros `hessian` outside of the diagonal `blocks`, and factorizes it.
static Feedback factorize(MatrixXd &hessian,
                          const std::vector<int64_t> &blocks) {
  Triangle layout;
  for (int64_t size : blocks) {
    int64_t top = layout.getSize();
    hessian.block(0, top, top, size).setZero();
    hessian.block(top, 0, size, top).setZero();
    layout.appendBlock(size);
  }
  std::vector<Lanes> lanes(layout.countLanes());
  for (const Triangle::Strip &strip : layout.strips)
    for (int64_t row = strip.top; row < strip.columns.end; ++row)
      for (int64_t i = 0; i < strip.columns.size(); ++i)
        lanes[strip.locate(row)][i] =
            static_cast<float>(hessian(row, strip.columns.begin + i));
  return {layout, lanes};
}

/// The reference is Optimal Brain Quantization, which GPTQ speeds up: after
/// each row it updates the remaining weights and the inverse of the Hessian.
TEST(Feedback, GivesTheTargetsOfOptimalBrainQuantization) {
  for (const std::vector<int64_t> &blocks :
       {std::vector<int64_t>{1}, {5}, {64}, {65}, {150}, {70, 3, 128}}) {
    int64_t size = std::reduce(blocks.begin(), blocks.end());
    MatrixXd inputs = drawCorrelated(size, 500, 6, 0.5);
    MatrixXd hessian = inputs * inputs.transpose() / 500;
    Feedback feedback = factorize(hessian, blocks);

    MatrixXd original = 4 * drawNormal(size, kLanes), expected = original;
    MatrixXd inverse = hessian.inverse();
    std::vector<Lanes> weights = gatherLanes(flatten(original), size);
    std::vector<Lanes> targets(weights.begin(), weights.end());
    double cost = 0;
    auto round = [&](int64_t row, const Lanes &target, Lanes &rounded) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        EXPECT_NEAR(target[lane], expected(row, lane), 1e-3);
        rounded[lane] = std::rint(target[lane]);
        cost += feedback.getCosts()[row] *
                std::pow(target[lane] - rounded[lane], 2);
        expected.col(lane) -= inverse.col(row) / inverse(row, row) *
                              (expected(row, lane) - rounded[lane]);
      }
      inverse -= inverse.col(row) * inverse.row(row) / inverse(row, row);
    };
    // Two sweeps that meet within a strip equal one.
    int64_t middle = size / 3;
    feedback.sweep({middle, size}, weights, targets, round);
    feedback.passOn({middle, size}, {0, middle}, targets);
    feedback.sweep({0, middle}, weights, targets, round);

    MatrixXd errors = original - expected;
    EXPECT_NEAR(cost / (errors.transpose() * hessian * errors).trace(), 1,
                1e-3);
  }
}

TEST(Feedback, IsPlainForAHessianThatIsNotPositiveDefinite) {
  for (double corner : {0.0, -1.0, 0.2, double{NAN}, HUGE_VAL}) {
    MatrixXd hessian{{1, 0.5}, {0.5, corner}};
    Feedback feedback = factorize(hessian, {2});
    EXPECT_TRUE(feedback.isPlain()) << corner;
    EXPECT_EQ(feedback.getCosts().vec(), std::vector<float>(2, 1));
  }
}

/// Whichever version of the product this CPU runs has to equal plain loops.
TEST(Lanes, AddsProductsInOrder) {
  std::vector<Lanes> left = gatherLanes(flatten(drawNormal(64, 64, 1)), 64);
  std::vector<Lanes> right = gatherLanes(flatten(drawNormal(37, 64, 2)), 37);
  for (int64_t rows : {1, 4, 6, 23, 64}) {
    std::vector<Lanes> sums(rows), transposed(rows);
    addProduct(sums, left.front().data(), right);
    addTransposedProduct(transposed, left.front().data(), right);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        float sum = 0, transposedSum = 0;
        for (size_t k = 0; k < right.size(); ++k) {
          sum += left[i][k] * right[k][lane];
          transposedSum += left[k][i] * right[k][lane];
        }
        ASSERT_EQ(sums[i][lane], sum);
        ASSERT_EQ(transposed[i][lane], transposedSum);
      }
    }
  }
}
