//===- Tool.h - What the command-line tools share -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PIPELINES_TOOL_H
#define QUANTOPT_PIPELINES_TOOL_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {

/// Has `--version` name QuantOpt's version, and that of its MLIR.
void setVersionPrinter();

/// Parses the module at `path` and passes it to `action`, printing the
/// diagnostics of both. Returns the exit code.
int runOnModuleFile(StringRef path,
                    function_ref<LogicalResult(ModuleOp)> action);

/// Prints `error`, if it is one, as a diagnostic without a location.
LogicalResult printError(llvm::Error error);

} // namespace mlir::quantopt

#endif // QUANTOPT_PIPELINES_TOOL_H
