//===- Passes.h - The passes that decide ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_PASSES_H
#define QUANTOPT_QUANTIZE_PASSES_H

#include "QuantOpt/Execution/Passes.h"
#include "QuantOpt/Quantize/Options.h"

namespace mlir::quantopt {

class Planner;

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "QuantOpt/Quantize/Passes.h.inc"

std::unique_ptr<Pass> createAttachProfilePass(const QuantizeOptions &options);
/// This one keeps samples for `--quantopt-plan`.
std::unique_ptr<Pass> createCalibratePass(const QuantizeOptions &options);
std::unique_ptr<Pass> createSkipHistogramsPass(const QuantizeOptions &options);
/// A `planner` goes on from where it has got to with the module.
std::unique_ptr<Pass> createPlanPass(const QuantizeOptions &options,
                                     Planner *planner);
std::unique_ptr<Pass> createFoldQParamsPass(const QuantizeOptions &options);

/// The metadata of a remark on one layer, which a summary also counts.
inline constexpr llvm::StringLiteral kDetailTag = "quantopt.detail";

/// Compares an integer module with the annotated one that it was made from,
/// layer by layer, on the samples that the latter has kept. Returns JSON.
FailureOr<std::string> makeReport(ModuleOp quantized, ModuleOp annotated,
                                  StringRef function, StringRef target);

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_PASSES_H
