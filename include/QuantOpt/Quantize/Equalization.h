//===- Equalization.h - Evening out the channels of images ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_EQUALIZATION_H
#define QUANTOPT_QUANTIZE_EQUALIZATION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::quantopt {

/// A change to the float weights of one layer.
struct ChannelFactors {
  std::string layer;
  /// Whether `factors` multiply the weights of each input channel. Otherwise
  /// they multiply the weights and the bias of each output channel.
  bool areForInput;
  std::vector<float> factors;
};

/// An image has one range, so a few large channels leave the others few codes.
/// Chooses factors that shrink such channels, and that together keep the
/// meaning of a marked `function`. Its module's kept samples show the sizes.
FailureOr<std::vector<ChannelFactors>> planEqualization(func::FuncOp function);

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_EQUALIZATION_H
