//===- Windows.h - Convolutions and pools ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_WINDOWS_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_WINDOWS_H

#include "Casts.h"

namespace mlir::quantopt {

/// How a window slides along one axis of an image.
struct Window {
  int64_t taps = 1, stride = 1, dilation = 1;
  /// The padding ahead of the image, and the number of positions.
  int64_t low = 0, count = 1;
};

/// Convolves `input`, `[N, S..., C]`, along two or three axes. The weights are
/// `[K..., C, F]`, or if `isDepthwise` `[K..., 1, C * F]`. The sums have the
/// type of `bias`, which has an element for each channel, or one for all.
Value convolve(TosaBuilder &b, Codes input, Codes weights, Value bias,
               ArrayRef<Window> windows, bool isDepthwise);

/// These pool `[N, H, W, C]`. Integers are summed in 32 bits.
Value sumWindows(TosaBuilder &b, Codes input, ArrayRef<Window> windows);
Value findWindowMaxima(TosaBuilder &b, Value input, ArrayRef<Window> windows);

/// Turns a `rescale` of `sumWindows` into an `avg_pool2d`, if that rounds
/// alike.
LogicalResult formAveragePool(tosa::RescaleOp op, PatternRewriter &rewriter);

/// The type in which TOSA sums products of `input`.
Type getSumType(TosaBuilder &b, Value input);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_WINDOWS_H
