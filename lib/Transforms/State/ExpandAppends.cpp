//===- ExpandAppends.cpp - Appends as upstream ops ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPANDAPPENDSPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

std::string quantopt::describeOverflow(AppendOp op) {
  return ("the cache '" + op.getCache() + "' is full: it holds at most " +
          Twine(op.getCapacity()) + "; reset it, or give it a larger capacity")
      .str();
}

void quantopt::expandAppend(AppendOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t axis = AppendOp::getAxis(op.getType());
  Value past =
      ml_program::GlobalLoadOp::create(b, op.getType(), op.getCacheAttr());
  Value whole = tensor::ConcatOp::create(b, op.getType(), axis,
                                         ValueRange{past, op.getInput()});
  Value length = tensor::DimOp::create(b, whole, axis);
  Value capacity =
      arith::ConstantIndexOp::create(b, op.getCapacityAttr().getInt());
  cf::AssertOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::sle, length, capacity),
      describeOverflow(op));
  ml_program::GlobalStoreOp::create(b, op.getCacheAttr(), whole);
  IRRewriter(op).replaceOp(op, whole);
}

namespace {

struct ExpandAppendsPass
    : quantopt::impl::ExpandAppendsPassBase<ExpandAppendsPass> {
  void runOnOperation() override { getOperation().walk(expandAppend); }
};

} // namespace
