//===- Rotation.h - Spreads large values over their neighbours ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_ROTATION_H
#define QUANTOPT_NUMERICS_ROTATION_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <vector>

namespace mlir::quantopt {

/// Multiplies each `block` of values by the Hadamard matrix of that size, as
/// `quantopt.rotate` does. Doing so twice multiplies them by `block`. The
/// values of a block are `stride` apart. Both numbers are powers of two, and a
/// `block` of 0 leaves the values alone.
void rotate(llvm::MutableArrayRef<float> values, int64_t block,
            int64_t stride = 1);

/// The block for a layer with this many input channels; 0 if none is
/// worthwhile.
int64_t chooseRotation(int64_t channels);

/// A fixed, random sign for each channel. Without the signs, a rotation would
/// gather what all channels have in common into one channel.
std::vector<float> getRandomSigns(int64_t channels);

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_ROTATION_H
