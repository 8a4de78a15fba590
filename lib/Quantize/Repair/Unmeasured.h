//===- Unmeasured.h - Plans from histograms alone -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_UNMEASURED_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_UNMEASURED_H

#include "LayerTuner.h"

namespace mlir::quantopt {

/// Plans the layers of a function that no sample reaches, which are those not
/// yet `planned`.
///
/// A few huge values in a histogram would take nearly all codes of an automatic
/// range. Nothing shows whether they are faults or what the model lives on, so
/// a layer takes a range for each token if it can, which is right either way.
/// Other histograms lose those values.
FailureOr<PlanAttr>
planWithoutSamples(func::FuncOp function, RangePolicy &policy,
                   const QuantizeOptions &options,
                   const llvm::StringMap<LayerPlanAttr> &planned = {});

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_UNMEASURED_H
