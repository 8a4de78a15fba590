//===- Random.h - Seeded matrices for tests -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TEST_NUMERICS_RANDOM_H
#define QUANTOPT_TEST_NUMERICS_RANDOM_H

#include <Eigen/Core>

#include <random>
#include <vector>

/// A matrix of standard normal values, which depend only on the arguments.
inline Eigen::MatrixXd drawNormal(int64_t rows, int64_t columns,
                                  unsigned seed = 0) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  return Eigen::MatrixXd::NullaryExpr(rows, columns,
                                      [&] { return double{normal(engine)}; });
}

/// `count` columns of inputs, which are `rank` common factors plus some
/// `noise`.
inline Eigen::MatrixXd drawCorrelated(int64_t size, int64_t count, int64_t rank,
                                      double noise, unsigned seed = 0) {
  return drawNormal(size, rank, 1000) * drawNormal(rank, count, 2000 + seed) /
             std::sqrt(rank) +
         noise * drawNormal(size, count, 3000 + seed);
}

/// One column after another.
inline std::vector<float> flatten(const Eigen::MatrixXd &matrix) {
  return {matrix.data(), matrix.data() + matrix.size()};
}

#endif // QUANTOPT_TEST_NUMERICS_RANDOM_H
