//===- Rotation.cpp - The CPU kernel for a rotation by itself -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emit/Hadamard.h"
#include "Kernels.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

void cpu::emitRotation(RotateOp op) {
  Emitter e(op);
  Type f32 = e.getF32Type();
  int64_t block = op.getBlockAttr().getInt();
  Value result = e.allocate(
      op.getType(), tensor::getMixedSizes(e, e.getLoc(), op.getInput()));
  Value source = e.getView(e.getBuffer(op.getInput())).pointer;
  Value target = e.getView(result).pointer;
  Value size = e.product(e.getSizes(result));
  e.chunks(size, kElementsPerTask, block, [&](Value position) {
    Value values = e.load(e.advance(source, f32, position), f32, block);
    e.store(rotateBlocks(e, values, block), e.advance(target, f32, position));
  });
  IRRewriter(op).replaceOp(op, e.getTensor(result));
}
