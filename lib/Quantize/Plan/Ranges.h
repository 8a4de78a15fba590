//===- Ranges.h - Choosing and building the casts of a mark ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_RANGES_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_RANGES_H

#include "RangePolicy.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// Rounds each row of `input`, which is laid out as that of `layer`, to int8
/// with a scale of its own, or with one for each group of so many channels.
/// The codes reach `max`.
Value buildPerTokenCast(OpBuilder &builder, Value input,
                        const Contraction &layer,
                        int64_t groupSize = EncodingAttr::kWholeAxis,
                        int64_t max = INT8_MAX);

/// Reports a mark that has no histogram, and returns null.
EncodingAttr chooseActivationParams(CalibrateOp op,
                                    const RangeOptions &options);

/// Reports an override that applies to no use of a mark in `module`, or that
/// does not suit one.
LogicalResult checkOverrides(ModuleOp module, RangePolicy &policy);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_RANGES_H
