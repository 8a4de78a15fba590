//===- Measure.h - Running modules on the host ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H

#include "QuantOpt/Execution/Blocks.h"
#include "QuantOpt/Quantize/KeptSamples.h"

namespace mlir::quantopt {

/// The elements of an `f32` tensor.
ArrayRef<float> getFloats(const HostTensor &tensor);

/// Copies a tensor of any type, which is for `port`, as floats.
std::vector<float> toFloats(TensorRef tensor, const Port &port);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H
