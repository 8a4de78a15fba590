//===- Loops.cpp - Structured ops as vector loops -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emit/LoopNest.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// An innermost loop this short would leave most lanes idle.
static constexpr int64_t kMaxUnrolled = 4;
/// The side of a tile that is transposed at once: a cache line of bytes.
static constexpr int64_t kTileSide = 64;

namespace {

class VectorLoops : public LoopNest {
public:
  VectorLoops(Emitter &e, linalg::LinalgOp op, const Target &target)
      : LoopNest(e, op), e(e),
        maxLanes(Emitter::canVectorize(*op.getBlock(), /*allowsReads=*/true)
                     ? target.getLoopLanes()
                     : 1),
        squareSide(target.vectorBits / 32), numResults(op.getNumDpsInits()) {}
  void emit();

private:
  Value reduceAlongLanes(Values indices, Value result,
                         const Combiner &combiner);
  void emitUnrolled(Values indices, Lanes lanes, size_t loop);
  void emitPoint(ArrayRef<Value> indices, Lanes lanes);
  void emitRow(Values indices, Value begin, Value end);
  bool isTransposed(const View &view, size_t across) const;
  View stageTile(const View &view, ArrayRef<Value> indices, size_t across,
                 Value rows, Value columns);
  void emitTiles(size_t across);

  Emitter &e;
  int64_t maxLanes, squareSide, numResults;
  /// Set if the lanes run along the innermost reduction.
  std::optional<Combiner> laneCombiner;
  /// A short innermost loop, if the lanes run along the one outside it.
  std::optional<size_t> unrolled;
};

} // namespace

/// Emits the innermost reduction with a partial result in each lane.
Value VectorLoops::reduceAlongLanes(Values indices, Value result,
                                    const Combiner &combiner) {
  size_t loop = reductions.back();
  auto sweep = [&](Value begin, Value end, int64_t lanes, Value start) {
    return e.loop(begin, end, lanes, start,
                  [&](Value position, ValueRange partial) {
                    indices[loop] = position;
                    return step(indices, partial, {loop, lanes});
                  })[0];
  };
  Value tail = e.sub(sizes[loop], e.rem(sizes[loop], maxLanes));
  Value partial =
      sweep(e.index(0), tail, maxLanes,
            e.splat(arith::ConstantOp::create(e, combiner.neutral), maxLanes));
  return sweep(tail, sizes[loop], 1, combiner.reduce(e, partial, result));
}

/// Where the results of `loop` lie side by side, they are interleaved in
/// registers. A mask spares any small gaps, such as a padded channel.
void VectorLoops::emitUnrolled(Values indices, Lanes lanes, size_t loop) {
  int64_t count = estimateSize(sizes[loop]);
  const View &output = views.back();
  int64_t pitch = getConstantIntValue(output.strides[lanes.loop]).value_or(0);
  bool interleaves = lanes.count > 1 && count > 1 && numResults == 1 &&
                     isOneInteger(output.strides[loop]) && pitch >= count &&
                     pitch <= kMaxUnrolled;
  Value address = e.getAddress(output, indices);
  Value joined;
  if (interleaves)
    joined = arith::ConstantOp::create(
        e, e.getZeroAttr(
               Emitter::withLanes(output.elementType, pitch * lanes.count)));
  for (int64_t i = 0; i < count; ++i) {
    indices[loop] = e.index(i);
    Values results = compute(indices, lanes);
    if (interleaves)
      joined = vector::InsertStridedSliceOp::create(e, results[0], joined,
                                                    i * lanes.count, 1);
    else
      store(results, indices, lanes);
  }
  if (!interleaves)
    return;
  SmallVector<int64_t> order;
  SmallVector<bool> isStored;
  for (int64_t i = 0; i < pitch * lanes.count; ++i) {
    order.push_back(i % pitch * lanes.count + i / pitch);
    isStored.push_back(i % pitch < count);
  }
  Value values = vector::ShuffleOp::create(e, joined, joined, order);
  if (pitch == count)
    return e.store(values, address);
  LLVM::MaskedStoreOp::create(
      e, values, address,
      arith::ConstantOp::create(e, e.getBoolVectorAttr(isStored)),
      /*alignment=*/1);
}

void VectorLoops::emitPoint(ArrayRef<Value> indices, Lanes lanes) {
  if (unrolled)
    return emitUnrolled(Values(indices), lanes, *unrolled);
  if (!laneCombiner)
    return store(compute(indices, lanes), indices, lanes);
  auto reduce = [&, combiner = *laneCombiner](Values inner, Value result) {
    return reduceAlongLanes(std::move(inner), result, combiner);
  };
  store(compute(indices, lanes, reduce), indices, lanes);
}

/// Covers a range of the innermost parallel loop.
void VectorLoops::emitRow(Values indices, Value begin, Value end) {
  size_t innermost = parallel.back();
  e.forEachVector(begin, end, sizes[innermost], laneCombiner ? 1 : maxLanes,
                  [&](Value position, int64_t count) {
                    indices[innermost] = position;
                    emitPoint(indices, {innermost, count});
                  });
}

/// Whether an input runs on in memory along `across`, but not along the lanes.
bool VectorLoops::isTransposed(const View &view, size_t across) const {
  if (!view.pointer)
    return false;
  Value stride = view.strides[parallel.back()];
  return isOneInteger(view.strides[across]) && !isZeroInteger(stride) &&
         !isOneInteger(stride) && estimateSize(sizes[across]) >= squareSide &&
         estimateSize(sizes[parallel.back()]) >= squareSide;
}

/// Copies the tile at `indices` into a buffer whose rows run along the lanes.
/// The view that it returns takes the same indices as `view`.
View VectorLoops::stageTile(const View &view, ArrayRef<Value> indices,
                            size_t across, Value rows, Value columns) {
  Type type = view.elementType;
  Value zero = e.index(0), one = e.index(1), side = e.index(kTileSide);
  View from{e.getAddress(view, indices),
            type,
            {one, view.strides[parallel.back()]},
            {}};
  View to{e.reserveInTask(type, kTileSide * kTileSide), type, {side, one}, {}};
  Value wholeRows = e.sub(rows, e.rem(rows, squareSide));
  Value wholeColumns = e.sub(columns, e.rem(columns, squareSide));
  e.loop(zero, wholeColumns, squareSide, [&](Value column) {
    e.loop(zero, wholeRows, squareSide, [&](Value row) {
      Values square;
      for (int64_t i = 0; i < squareSide; ++i)
        square.push_back(
            e.load(from, {row, e.add(column, i)}, {0, squareSide}));
      square = e.transpose(square);
      for (int64_t i = 0; i < squareSide; ++i)
        e.store(square[i], to, {e.add(row, i), column}, {1, squareSide});
    });
  });
  auto copy = [&](Value firstRow, Value endRow, Value firstColumn) {
    e.loop(firstColumn, columns, 1, [&](Value column) {
      e.loop(firstRow, endRow, 1, [&](Value row) {
        e.store(e.load(from, {row, column}, {}), to, {row, column}, {});
      });
    });
  };
  copy(zero, wholeRows, wholeColumns);
  copy(wholeRows, rows, zero);

  to.strides.assign(sizes.size(), zero);
  to.strides[across] = side;
  to.strides[parallel.back()] = one;
  to.pointer =
      e.advance(to.pointer, type, e.sub(zero, e.dot(indices, to.strides)));
  return to;
}

/// A task is a tile of `across` and the innermost loop.
void VectorLoops::emitTiles(size_t across) {
  size_t innermost = parallel.back();
  Values taskSizes = sizes;
  for (size_t loop : {across, innermost})
    taskSizes[loop] = e.ceilDiv(sizes[loop], kTileSide);
  e.tasks(llvm::map_to_vector(parallel,
                              [&](size_t loop) { return taskSizes[loop]; }),
          [&](ArrayRef<Value> task) {
            Values indices(sizes.size(), e.index(0));
            scatter(indices, parallel, task);
            Value row = indices[across] = e.mul(indices[across], kTileSide);
            Value column = indices[innermost] =
                e.mul(indices[innermost], kTileSide);
            Value rows = e.min(e.sub(sizes[across], row), kTileSide);
            Value columns = e.min(e.sub(sizes[innermost], column), kTileSide);
            for (View &view : MutableArrayRef(views).drop_back(numResults))
              if (isTransposed(view, across))
                view = stageTile(view, indices, across, rows, columns);
            e.loop(row, e.add(row, rows), 1, [&](Value position) {
              indices[across] = position;
              emitRow(indices, column, e.add(column, columns));
            });
          });
}

void VectorLoops::emit() {
  laneCombiner = getCombiner(maxLanes);
  Values indices(sizes.size(), e.index(0));
  if (parallel.empty())
    return e.tasks({}, [&](ArrayRef<Value>) { emitPoint(indices, {}); });

  if (reductions.empty() && maxLanes > 1)
    for (const View &view : ArrayRef(views).drop_back(numResults))
      for (size_t across : ArrayRef(parallel).drop_back())
        if (isTransposed(view, across))
          return emitTiles(across);

  if (!laneCombiner && maxLanes > 1 && parallel.size() > 1 &&
      estimateSize(sizes[parallel.back()]) <= kMaxUnrolled &&
      estimateSize(sizes[parallel.end()[-2]]) > kMaxUnrolled)
    unrolled = parallel.pop_back_val();

  // A task is a chunk of one loop, with all the loops inside it.
  int64_t work =
      std::max<int64_t>(1, estimateSize(e.product(getSizes(reductions))));
  size_t split = parallel.size() - 1;
  for (; split > 0; --split) {
    int64_t size = std::max<int64_t>(1, estimateSize(sizes[parallel[split]]));
    if (work * size > cpu::kElementsPerTask)
      break;
    work *= size;
  }
  size_t chunked = parallel[split];
  size_t innermost = parallel.back();
  int64_t chunk = llvm::divideCeilSigned(cpu::kElementsPerTask, work);
  if (chunked == innermost && !laneCombiner)
    chunk = llvm::divideCeilSigned(chunk, maxLanes) * maxLanes;
  ArrayRef<size_t> outer = ArrayRef(parallel).take_front(split);

  Values taskSizes = getSizes(outer);
  taskSizes.push_back(e.ceilDiv(sizes[chunked], chunk));
  e.tasks(taskSizes, [&](ArrayRef<Value> task) {
    scatter(indices, outer, task.drop_back());
    Value begin = e.mul(task.back(), e.index(chunk));
    Value end = e.min(e.add(begin, e.index(chunk)), sizes[chunked]);
    if (chunked == innermost)
      return emitRow(indices, begin, end);
    ArrayRef<size_t> middle =
        ArrayRef(parallel).drop_front(split + 1).drop_back();
    e.loop(begin, end, 1, [&](Value position) {
      indices[chunked] = position;
      e.loopNest(getSizes(middle), {},
                 [&](ArrayRef<Value> positions, ValueRange) {
                   scatter(indices, middle, positions);
                   emitRow(indices, e.index(0), sizes[innermost]);
                   return Values();
                 });
    });
  });
}

LogicalResult cpu::emitLoops(linalg::LinalgOp op, const Target &target) {
  Emitter e(op);
  VectorLoops loops(e, op, target);
  if (failed(loops.plan()))
    return failure();
  loops.emit();
  op.erase();
  return success();
}
