//===- FixedPointFunctions.h - Exponentials, quotients and roots ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTFUNCTIONS_H
#define QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTFUNCTIONS_H

#include "IntegerBuilder.h"
#include "Scaled.h"

namespace mlir::quantopt {

/// Fails unless `x` is known not to be positive. A larger result would leave
/// too few bits for the small ones.
std::optional<Scaled> buildExponential(OpBuilder &builder, Location loc,
                                       const Scaled &x);

/// `term / sum`, where no term of the sum is negative.
Scaled buildShare(IntegerBuilder &i, const Scaled &term, const Scaled &sum);

/// Fails unless `x` is positive, and varies little enough for its largest value
/// to have a precise reciprocal.
std::optional<Scaled> buildReciprocal(IntegerBuilder &i, const Scaled &x);

/// `sqrt(x)` or `1 / sqrt(x)`. Fails if `x` may be negative. Zero is read as
/// 2^-30 of the largest `x`.
std::optional<Scaled> buildRoot(IntegerBuilder &i, const Scaled &x,
                                bool inverts);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOFIXEDPOINT_FIXEDPOINTFUNCTIONS_H
