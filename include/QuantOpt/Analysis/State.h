//===- State.h - Tensors that last between calls --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_STATE_H
#define QUANTOPT_ANALYSIS_STATE_H

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// Whether `op` loads, stores or appends to an `ml_program.global`.
bool isStateAccess(Operation *op);

/// The elements of the global that `user` calls `name`; null unless they are
/// given and cannot change.
TypedAttr getConstantValue(Operation *user, SymbolRefAttr name);

/// A cache grows along a dynamic axis. All other state has a static shape.
bool isCache(ml_program::GlobalOp global);

/// Whether `tensor` is a load or an append, but for moving, repeating and
/// widening its elements, or writing a few into it.
bool readsState(Value tensor);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_STATE_H
