//===- Hadamard.cpp - The Hadamard transform, in registers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hadamard.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Each element is added to its partner, with its own sign changed if it is the
/// second of the pair.
static Value emitStage(Emitter &e, Value values, int64_t half) {
  auto type = cast<VectorType>(values.getType());
  SmallVector<int64_t> partners;
  SmallVector<int32_t> signs;
  for (int64_t lane : llvm::seq(type.getNumElements())) {
    partners.push_back(lane ^ half);
    signs.push_back(lane & half ? INT32_MIN : 0);
  }
  Value bits = arith::BitcastOp::create(e, type.clone(e.getI32Type()), values);
  bits = arith::XOrIOp::create(
      e, bits, arith::ConstantOp::create(e, e.getI32VectorAttr(signs)));
  Value own = arith::BitcastOp::create(e, type, bits);
  return arith::AddFOp::create(
      e, vector::ShuffleOp::create(e, values, values, partners), own);
}

Value quantopt::rotateBlocks(Emitter &e, Value values, int64_t block) {
  for (int64_t half = 1; half < block; half *= 2)
    values = emitStage(e, values, half);
  return values;
}
