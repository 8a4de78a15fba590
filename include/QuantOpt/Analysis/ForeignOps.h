//===- ForeignOps.h - Ops of other compilers ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_FOREIGNOPS_H
#define QUANTOPT_ANALYSIS_FOREIGNOPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// Whether the back ends know `op`, whatever its regions hold.
bool isLowerable(Operation *op);

/// The function that computes the same as `op`; null if `op` names none.
FlatSymbolRefAttr getReference(Operation *op);
/// What that function takes: the operands of `op`, and then the values that its
/// regions capture.
SmallVector<Value> getReferenceOperands(Operation *op);

/// Whether QuantOpt has no way to run `op`.
bool isOpaque(Operation *op);
/// The first opaque op among `op` and the ops within it, or null.
Operation *findOpaque(Operation *op);

/// The ops in the body of `function` that are opaque or hold an opaque op, and
/// all that depend on those. No sample can reach them.
SetVector<Operation *> findUnreachedOps(func::FuncOp function);

/// Follows the name of a foreign op in the name of the function that stands in
/// for it, as in `npu.act#3`.
inline constexpr char kStandInSeparator = '#';
/// The name of a foreign op, or of the function that it calls.
StringRef getForeignName(Operation *op);

/// The `roots`, and the symbols of `module` that they use, directly or not.
SetVector<Operation *> findUsedSymbols(ModuleOp module,
                                       ArrayRef<Operation *> roots);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_FOREIGNOPS_H
