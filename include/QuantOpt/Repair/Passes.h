//===- Passes.h - Passes that measure and repair --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_REPAIR_PASSES_H
#define QUANTOPT_REPAIR_PASSES_H

#include "QuantOpt/Execution/Passes.h"

namespace mlir::quantopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "QuantOpt/Repair/Passes.h.inc"

/// Compares an integer module with the annotated one that it was made from,
/// layer by layer, on the samples that the latter has kept. Returns JSON.
FailureOr<std::string> makeReport(ModuleOp quantized, ModuleOp annotated,
                                  StringRef function, StringRef target);

} // namespace mlir::quantopt

#endif // QUANTOPT_REPAIR_PASSES_H
