//===- Ports.h - Casts at the boundaries of functions ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOINTEGER_PORTS_H
#define QUANTOPT_LIB_CONVERSION_TOINTEGER_PORTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// The entry points whose types may change: they have one block, and no caller.
SmallVector<func::FuncOp> getSimpleEntryPoints(ModuleOp module);

/// Undoes `--quantopt-make-ports-integer`: entry points take and give floats,
/// and hold the casts themselves.
void makePortsFloat(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOINTEGER_PORTS_H
