//===- QuantOptOps.td - Ops of the quantopt dialect -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTOPS_TD
#define QUANTOPT_DIALECT_QUANTOPTOPS_TD

include "QuantOpt/Dialect/QuantOptCastOps.td"
include "QuantOpt/Dialect/QuantOptLayerOps.td"

#endif // QUANTOPT_DIALECT_QUANTOPTOPS_TD
