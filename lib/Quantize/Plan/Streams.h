//===- Streams.h - Channels that can be rescaled for free -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_STREAMS_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_STREAMS_H

#include "Plan/Layer.h"

namespace mlir::quantopt {

/// Tensors that have the same channels, and lie between layers. A positive
/// factor for each channel passes through all ops between them, such as ReLU,
/// pooling and sums. So the model keeps its meaning if the `writers` divide
/// their weights and biases by such factors, and the `readers` multiply theirs.
struct Stream {
  SmallVector<StringRef> writers, readers;
  /// The marks among the tensors, each with the axes that count its channels.
  SmallVector<std::pair<Value, SmallVector<int64_t>>> marks;
};

/// Finds the streams that convolutions write. Layers that share their weights
/// belong to none.
std::vector<Stream> findStreams(func::FuncOp function);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_STREAMS_H
