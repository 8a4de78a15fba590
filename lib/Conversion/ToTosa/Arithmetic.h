//===- Arithmetic.h - The ops of arith and math ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_ARITHMETIC_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_ARITHMETIC_H

#include "TosaBuilder.h"

namespace mlir::quantopt {

/// Applies `op`, a scalar op of `arith` or `math`, to tensors that broadcast.
/// Returns null if TOSA cannot. An `index` or an `i64` is held as an `i32`.
Value lowerArithmetic(TosaBuilder &b, Operation *op, ValueRange operands);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_ARITHMETIC_H
