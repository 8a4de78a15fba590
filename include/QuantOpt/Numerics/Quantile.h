//===- Quantile.h - Order statistics --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_QUANTILE_H
#define QUANTOPT_NUMERICS_QUANTILE_H

#include <algorithm>
#include <vector>

namespace mlir::quantopt {

/// The value that has `share` of the others below it, rounded down, so that the
/// largest of a few is no upper quantile. Zero if there are no values.
template <typename T>
T getQuantile(std::vector<T> values, double share) {
  if (values.empty())
    return 0;
  auto place =
      values.begin() + static_cast<std::ptrdiff_t>(
                           share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

/// A magnitude is wild if it is this many times what nine in ten stay below.
inline constexpr float kWildFactor = 8;

/// The magnitude beyond which one is wild among `magnitudes`. Zeros, as of
/// padding or silence, do not lower it.
inline float getWildLimit(std::vector<float> magnitudes) {
  std::erase(magnitudes, 0.0F);
  return kWildFactor * getQuantile(std::move(magnitudes), 0.9);
}

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_QUANTILE_H
