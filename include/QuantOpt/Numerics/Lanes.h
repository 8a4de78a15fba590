//===- Lanes.h - Arithmetic on many columns at once -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_LANES_H
#define QUANTOPT_NUMERICS_LANES_H

#include "llvm/ADT/ArrayRef.h"

#include <array>
#include <cstdint>
#include <vector>

/// Compiles a function for each vector width, of which the loader picks the
/// host's widest. No lane reads another and nothing contracts to an FMA, so all
/// versions give the same bits. Clang 22 fails to emit a constructor that only
/// such a function calls, which shows when linking.
#define QUANTOPT_VECTORIZED [[gnu::target_clones("avx512f", "avx2", "default")]]

namespace mlir::quantopt {

inline constexpr int64_t kLanes = 64;

/// One value from each of `kLanes` columns of a matrix.
struct alignas(64) Lanes : std::array<float, kLanes> {};

/// Transposes the first `kLanes` of `columns`, which lie one after another and
/// have `depth` values each. Row `i` of the result holds element `order[i]` of
/// each column, or element `i` without an `order`. Spare lanes are zero.
std::vector<Lanes> gatherLanes(llvm::ArrayRef<float> columns, int64_t depth,
                               llvm::ArrayRef<int64_t> order = {});

/// The matrix product `sums[i] += left[i][k] * right[k]`, over all `i` and `k`.
/// `left` points to the corner of a submatrix in an array of `Lanes`. Unlike a
/// BLAS, this adds in an order that does not depend on the CPU.
void addProduct(llvm::MutableArrayRef<Lanes> sums, const float *left,
                llvm::ArrayRef<Lanes> right);
/// As `addProduct`, for `sums[i] += left[k][i] * right[k]`.
void addTransposedProduct(llvm::MutableArrayRef<Lanes> sums, const float *left,
                          llvm::ArrayRef<Lanes> right);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_LANES_H
