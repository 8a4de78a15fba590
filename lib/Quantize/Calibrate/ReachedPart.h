//===- ReachedPart.h - The part of a function that can run ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_CALIBRATE_REACHEDPART_H
#define QUANTOPT_LIB_QUANTIZE_CALIBRATE_REACHEDPART_H

#include "QuantOpt/Execution/Blocks.h"

namespace mlir::quantopt {

/// Copies `function`, and the symbols that it uses, into a module that can be
/// compiled. Foreign ops become calls to their references. The copy ends at any
/// opaque op, and returns what its marks have affected up to there.
FailureOr<FunctionCopy> copyReachedPart(func::FuncOp function);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_CALIBRATE_REACHEDPART_H
