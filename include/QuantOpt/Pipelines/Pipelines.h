//===- Pipelines.h - The passes, composed ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PIPELINES_PIPELINES_H
#define QUANTOPT_PIPELINES_PIPELINES_H

#include "QuantOpt/Quantize/Passes.h"

namespace mlir::quantopt {

/// `--quantopt-mark` and `--quantopt-convert`: the stages of the pipeline below
/// that come before and after calibration.
void buildMark(OpPassManager &pm, const QuantizeOptions &options);
void buildMarkForSamples(OpPassManager &pm, const QuantizeOptions &options);
void buildConvert(OpPassManager &pm, const QuantizeOptions &options);
void buildConvertWith(OpPassManager &pm, const QuantizeOptions &options,
                      Planner *planner);

/// `--quantopt-to-fp8`: plans a marked module in FP8, and converts it.
void buildConvertToFP8(OpPassManager &pm, bool isForExport = false);

/// `--quantopt-repair`: plans a calibrated module, and fake-quantizes it.
void buildRepair(OpPassManager &pm, const QuantizeOptions &options);

/// `--quantopt-quantize`: from a float module to the portable integer one.
void buildQuantize(OpPassManager &pm, const QuantizeOptions &options);

/// Registers the dialect, and the upstream dialects and extensions that the
/// passes work with.
void registerDialects(DialectRegistry &registry);

/// Registers QuantOpt's passes and pipelines.
void registerPasses();

} // namespace mlir::quantopt

#endif // QUANTOPT_PIPELINES_PIPELINES_H
