//===- RowsOp.cpp - Ops that run a row at a time --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

using namespace mlir;
using namespace mlir::quantopt;

LogicalResult RowsOp::verify() {
  // rows_c1
  Block &body = getBody().front();
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (!yield || getNumResults() == 0 ||
      !llvm::equal(body.getArgumentTypes(), getOperandTypes()) ||
      !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("expected a body that takes the inputs and yields the "
                       "results, but got the type ")
           << FunctionType::get(getContext(), body.getArgumentTypes(),
                                yield ? TypeRange(yield.getValues())
                                      : TypeRange());
  return success();
}
