//===- FoldMarks.h - The steps of --quantopt-fold-qparams -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_FOLDMARKS_H
#define QUANTOPT_TRANSFORMS_FOLDMARKS_H

#include "QuantOpt/Transforms/RangePolicy.h"

namespace mlir::quantopt {

/// Rounds each row of `input`, which is laid out as that of `layer`, to int8
/// with a scale of its own.
Value buildPerTokenCast(OpBuilder &builder, Value input,
                        const Contraction &layer);

/// Reports a mark that has no histogram, and returns null.
ParamsAttr chooseActivationParams(CalibrateOp op, const RangeOptions &options);

/// What `--quantopt-fold-qparams` does to the marks that are left in `module`.
LogicalResult foldMarks(ModuleOp module, RangePolicy &policy,
                        AutomaticRange automatic = {});

/// Stores embedding tables in int8, with a scale for each row. Returns whether
/// there are any.
bool quantizeTables(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_FOLDMARKS_H
