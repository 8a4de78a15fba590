//===- BlockCasts.cpp - Vector kernels for scaled blocks ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each block is quantized as soon as its largest magnitude is known, while it
// is still in the cache.

#include "Emit/BlockFrame.h"
#include "Kernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

namespace {

class BlockKernel : BlockFrame {
public:
  BlockKernel(Emitter &e, BlockCastOpInterface op, const Target &target)
      : BlockFrame(e, op), maxLanes(target.getLoopLanes()) {}
  void emit();

private:
  /// Takes the indices of some elements, and maps the values that it carries.
  using VisitFn = function_ref<Values(ArrayRef<Value>, Lanes, ValueRange)>;
  /// Visits a block in whole vectors, and the ends of its rows one by one.
  Values sweep(ArrayRef<Value> position, ValueRange carried, VisitFn visit);
  Value loadFloats(ArrayRef<Value> indices, Lanes lanes) {
    return codec.convert(e.load(floats, indices, lanes), e.getF32Type());
  }
  void quantize(ArrayRef<Value> position);
  void dequantize(ArrayRef<Value> position);

  int64_t maxLanes;
};

} // namespace

Values BlockKernel::sweep(ArrayRef<Value> position, ValueRange carried,
                          VisitFn visit) {
  Values origin, extents;
  for (auto [index, extent, size] : llvm::zip_equal(position, block, sizes)) {
    origin.push_back(e.mul(index, extent));
    extents.push_back(isZeroInteger(e.rem(size, extent))
                          ? e.index(extent)
                          : e.min(e.sub(size, origin.back()), extent));
  }
  Value length = extents.pop_back_val();
  Value tail = e.sub(length, e.rem(length, maxLanes));
  return e.loopNest(
      extents, carried, [&](ArrayRef<Value> row, ValueRange start) {
        Values indices = origin;
        for (auto [offset, index] : llvm::zip_first(row, indices))
          index = e.add(index, offset);
        auto run = [&](Value begin, Value end, int64_t lanes,
                       ValueRange values) {
          return e.loop(
              begin, end, lanes, values, [&](Value column, ValueRange current) {
                indices.back() = e.add(origin.back(), column);
                return visit(indices, {indices.size() - 1, lanes}, current);
              });
        };
        return run(tail, length, 1, run(e.index(0), tail, maxLanes, start));
      });
}

void BlockKernel::quantize(ArrayRef<Value> position) {
  Value floor = codec.getFloor();
  // One maximum for the vectors, and one for the scalars.
  Values maxima =
      sweep(position, {e.splat(floor, maxLanes), floor},
            [&](ArrayRef<Value> indices, Lanes lanes, ValueRange current) {
              Values next = current;
              Value &largest = next[lanes.count == 1];
              largest = codec.include(largest, loadFloats(indices, lanes));
              return next;
            });
  Value largest = codec.merge(maxima[1], codec.reduce(maxima[0]));

  e.store(codec.getScale(largest), scales, position, {});
  Value factor = codec.getFactor(largest);
  sweep(position, {}, [&](ArrayRef<Value> indices, Lanes lanes, ValueRange) {
    Value values = loadFloats(indices, lanes);
    values = arith::MulFOp::create(e, values, e.splat(factor, lanes.count));
    e.store(codec.encode(values), codes, indices, lanes);
    return Values();
  });
}

void BlockKernel::dequantize(ArrayRef<Value> position) {
  Value scale = e.load(scales, position, {});
  sweep(position, {}, [&](ArrayRef<Value> indices, Lanes lanes, ValueRange) {
    Value values = codec.decode(e.load(codes, indices, lanes));
    values = arith::MulFOp::create(e, values, e.splat(scale, lanes.count));
    e.store(codec.convert(values, floats.elementType), floats, indices, lanes);
    return Values();
  });
}

void BlockKernel::emit() {
  int64_t chunk =
      llvm::divideCeilSigned(cpu::kElementsPerTask, llvm::product_of(block));
  e.chunks(e.product(numBlocks), chunk, 1, [&](Value number) {
    Values position = e.delinearize(number, numBlocks);
    if (quantizes)
      quantize(position);
    else
      dequantize(position);
  });
  replaceOp();
}

void cpu::emitBlockCast(BlockCastOpInterface op, const Target &target) {
  Emitter e(op);
  BlockKernel(e, op, target).emit();
}
