//===- FixedRanges.h - Results of known range -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_FIXEDRANGES_H
#define QUANTOPT_ANALYSIS_FIXEDRANGES_H

#include "QuantOpt/Numerics/Grid.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::quantopt {

/// Of logistic and softmax; of tanh and L2 normalization; of log-softmax.
enum class FixedRange : uint8_t { Probability, Unit, LogProbability };

/// Recognises the functions whose results TFLite gives a fixed range, and adds
/// the tensors inside them to `interior`.
std::optional<FixedRange> matchFixedRange(Value tensor,
                                          DenseSet<Value> &interior);

Grid getFixedGrid(FixedRange range, CodeType type);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_FIXEDRANGES_H
