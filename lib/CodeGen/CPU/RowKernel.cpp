//===- RowKernel.cpp - A few whole rows for each task ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emit/RowFrame.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

class RowKernel : public RowFrame {
public:
  RowKernel(Emitter &e, RowsOp rows) : RowFrame(e, rows) {}
  void emit(const Target &target);

private:
  Values sweep(int64_t columns, int64_t lanes, ValueRange carried,
               function_ref<Values(Value, ValueRange)> step) override {
    return e.loop(e.index(0), e.index(columns), lanes, carried, step);
  }
  Value reduce(const Combiner &combiner, Value partial, Value init) override {
    return combiner.reduce(e, partial, init);
  }
  Value findLargest(ByteCodec &codec, Value magnitudes) override {
    return codec.reduce(magnitudes);
  }
};

} // namespace

void RowKernel::emit(const Target &target) {
  int64_t columns = cast<ShapedType>(rows.getType(0)).getShape().back();
  int64_t chunk = llvm::divideCeilSigned(cpu::kElementsPerTask, columns);
  e.tasks(e.ceilDiv(numRows, chunk), [&](ArrayRef<Value> task) {
    reserveRows([&](Type elementType, int64_t count) {
      return e.reserveInTask(elementType, count);
    });
    Value first = e.mul(task[0], chunk);
    e.loop(first, e.min(e.add(first, chunk), numRows), 1,
           [&](Value number) { emitRow(number, target.getLoopLanes()); });
  });
  replaceOp();
}

void cpu::emitRows(RowsOp op, const Target &target) {
  Emitter e(op);
  RowKernel(e, op).emit(target);
}
