//===- Statistics.h - The statistics that belong to a module --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_STATISTICS_H
#define QUANTOPT_ANALYSIS_STATISTICS_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Statistics.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// The calibrate ops under `root` that need samples.
SmallVector<CalibrateOp> getActivations(Operation *root);

/// Whether calibration counts the values at `mark`.
bool isObserved(CalibrateOp mark);

/// An empty histogram for each activation of an annotated module. Ops of the
/// same name share one.
///
/// The fingerprint covers what the activations depend on: the float constants
/// and the kinds of scalar op. It leaves out their order and the shapes, so
/// statistics carry over to another batch size.
Statistics makeEmptyStatistics(ModuleOp module);

/// Adds the histograms to those of the calibrate ops. Refuses those of another
/// model, and those of no samples.
llvm::Error attachStatistics(ModuleOp module, const Statistics &statistics);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_STATISTICS_H
