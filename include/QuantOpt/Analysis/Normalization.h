//===- Normalization.h - Layer and RMS normalization ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_NORMALIZATION_H
#define QUANTOPT_ANALYSIS_NORMALIZATION_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::quantopt {

/// If `tensor` is another divided by the root of its own mean square, adds the
/// tensors on the way to `interior`. Those include a centering before it, and
/// `tensor` itself if constants go on to scale or shift it.
void findNormalizationSteps(Value tensor, DenseSet<Value> &interior);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_NORMALIZATION_H
