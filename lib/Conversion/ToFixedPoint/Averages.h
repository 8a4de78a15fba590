//===- Averages.h - TFLite's pools and means ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_AVERAGES_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_AVERAGES_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::quantopt {

/// Gives an average pool, a mean or a sum that ends in `op`, and that starts
/// from a `dequantize`, the integer arithmetic of TFLite's kernel for it.
LogicalResult convertAverage(QuantizeOp op, PatternRewriter &rewriter);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_AVERAGES_H
