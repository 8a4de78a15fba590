//===- FixedRanges.h - Results of known range -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_FIXEDRANGES_H
#define QUANTOPT_ANALYSIS_FIXEDRANGES_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::quantopt {

/// Recognises the functions whose results TFLite gives a fixed range, and adds
/// the tensors inside them to `interior`. It goes by their outline, so it also
/// takes some that only resemble them, such as RMSNorm.
std::optional<FixedRange> matchFixedRange(Value tensor,
                                          DenseSet<Value> &interior);

/// Gives nothing if the `values` that were seen do not fit in the range.
std::optional<Grid> getFixedGrid(FixedRange range, CodeType type,
                                 const Histogram &values);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_FIXEDRANGES_H
