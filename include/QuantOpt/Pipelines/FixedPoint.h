//===- FixedPoint.h - Pipelines for integer hardware ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PIPELINES_FIXEDPOINT_H
#define QUANTOPT_PIPELINES_FIXEDPOINT_H

#include "QuantOpt/Pipelines/Stages.h"

namespace mlir::quantopt {

/// Like `buildToInteger`, but each op that has a form without floats takes it.
/// The others stay in float, unless `integerOnly` makes them an error.
void buildToFixedPoint(OpPassManager &pm, ToIntegerOptions options = {});
/// Runs `buildToFixedPoint` only on a module that another tool has quantized.
void buildToFixedPointIfPrequantized(OpPassManager &pm,
                                     ToIntegerOptions options = {});

struct ToTosaOptions {
  /// The size that a dynamic first axis of an argument gets.
  int64_t batch = 1;
  /// Makes an op that needs floats an error.
  bool integerOnly = false;
};

/// `--quantopt-lower-to-tosa`: from a quantized module to valid TOSA 1.0.
void buildLowerToTosa(OpPassManager &pm, ToTosaOptions options = {});

} // namespace mlir::quantopt

#endif // QUANTOPT_PIPELINES_FIXEDPOINT_H
