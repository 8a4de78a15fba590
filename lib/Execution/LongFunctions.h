//===- LongFunctions.h - Cutting entry points into parts --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_EXECUTION_LONGFUNCTIONS_H
#define QUANTOPT_LIB_EXECUTION_LONGFUNCTIONS_H

#include "llvm/IR/Module.h"

namespace mlir::quantopt {

/// Moves consecutive stretches of each long entry point into functions of their
/// own. LLVM's time and memory grow with the square of a function's size, and a
/// mixture of experts calls thousands of kernels.
void cutLongFunctions(llvm::Module &module);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_EXECUTION_LONGFUNCTIONS_H
