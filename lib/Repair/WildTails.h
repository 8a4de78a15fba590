//===- WildTails.h - Huge values that no sample can judge -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_REPAIR_WILDTAILS_H
#define QUANTOPT_LIB_REPAIR_WILDTAILS_H

#include "QuantOpt/Repair/Passes.h"
#include "QuantOpt/Transforms/RangePolicy.h"

namespace mlir::quantopt {

/// Keeps a few huge values in a histogram from taking nearly all codes of an
/// automatic range. Without samples, nothing shows whether they are faults or
/// what the model lives on, so a layer takes a range for each token if it can,
/// which is right either way. Other histograms lose those values.
LogicalResult tameWildTails(ModuleOp module, RangePolicy &policy,
                            const RepairPassOptions &options);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_REPAIR_WILDTAILS_H
