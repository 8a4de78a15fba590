//===- Pipelines.h - The passes, composed ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PIPELINES_PIPELINES_H
#define QUANTOPT_PIPELINES_PIPELINES_H

#include "QuantOpt/Repair/Passes.h"

namespace mlir::quantopt {

enum class Scheme : uint8_t { Int8, Dynamic, TFLite, FP8 };

struct QuantizeOptions {
  /// Takes the defaults of the scheme, some of which follow the type of the
  /// `activations`.
  explicit QuantizeOptions(Scheme scheme = Scheme::Int8,
                           StringRef activations = {});

  Scheme scheme;
  /// Its `function` applies to all stages.
  CalibratePassOptions calibration;
  RepairPassOptions ranges;
  ToIntegerPassOptions integers;
};

/// `--quantopt-prepare`.
void buildPrepare(OpPassManager &pm);

/// `--quantopt-mark` and `--quantopt-convert`: the stages of the pipeline below
/// that come before and after calibration.
void buildMark(OpPassManager &pm, const QuantizeOptions &options);
void buildConvert(OpPassManager &pm, const QuantizeOptions &options);

/// `--quantopt-quantize`: from a float module to the portable integer one.
void buildQuantize(OpPassManager &pm, const QuantizeOptions &options);

/// Registers the dialect, and the upstream dialects and extensions that the
/// passes work with.
void registerDialects(DialectRegistry &registry);

/// Registers QuantOpt's passes and pipelines.
void registerPasses();

} // namespace mlir::quantopt

#endif // QUANTOPT_PIPELINES_PIPELINES_H
