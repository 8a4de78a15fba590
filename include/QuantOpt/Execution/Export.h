//===- Export.h - Compiling a module ahead of time ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_EXPORT_H
#define QUANTOPT_EXECUTION_EXPORT_H

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt {

/// Writes a shared library, an object file or assembly, by the extension of
/// `path` (`.so`, `.o` or `.s`), and a C header beside it. The symbols start
/// with `name`, or else with the file's stem. On failure, nothing is written.
LogicalResult exportModule(ModuleOp module, StringRef path, StringRef target,
                           StringRef name = {});

/// The C header that declares `interface`.
std::string makeHeader(const Interface &interface, const Target &target);

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_EXPORT_H
