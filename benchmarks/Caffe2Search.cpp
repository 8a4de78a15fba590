//===- Caffe2Search.cpp - The baseline for the range search ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Caffe2's exhaustive L2 search, written plainly from its description. It
// scores every window of bins against every bin, and the compiler vectorizes
// that sum.

#include <algorithm>
#include <cmath>

/// Finds the window of `counts` that is best cut into `numCells` equal cells,
/// and writes its first bin and its length to `window`.
extern "C" void searchWindows(const float *counts, int numBins, int numCells,
                              int *window) {
  float best = INFINITY;
  auto lastCell = static_cast<float>(numCells - 1);
  for (int length = 1; length <= numBins; ++length) {
    float cellWidth = static_cast<float>(length) / static_cast<float>(numCells);
    // Three times the integral of the squared error, from the window's start.
    auto integral = [&](float x) {
      float cell =
          std::min(std::max(std::floor(x / cellWidth), 0.0f), lastCell);
      float offset = x - (cell + 0.5f) * cellWidth;
      return cell * cellWidth * cellWidth * cellWidth / 4 +
             offset * offset * offset;
    };
    for (int first = 0; first + length <= numBins; ++first) {
      float error = 0;
      for (int bin = 0; bin < numBins; ++bin) {
        auto x = static_cast<float>(bin - first);
        error += counts[bin] * (integral(x + 1) - integral(x));
      }
      if (error < best) {
        best = error;
        window[0] = first;
        window[1] = length;
      }
    }
  }
}
