//===- Lowerings.h - The kinds of op that become TOSA ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_LOWERINGS_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_LOWERINGS_H

#include "TosaBuilder.h"

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

// Each of these builds the results of an op from its operands, which have
// static shapes, or reports why TOSA cannot compute them.

FailureOr<Value> lowerLayer(TosaBuilder &b, LayerOpInterface layer);

/// Takes elementwise ops, reductions and pools.
FailureOr<SmallVector<Value>> lowerStructuredOp(TosaBuilder &b,
                                                linalg::LinalgOp op);

/// Takes the ops of the `tensor` dialect.
FailureOr<Value> lowerMovement(TosaBuilder &b, Operation *op);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_LOWERINGS_H
