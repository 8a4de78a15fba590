//===- VectorLoops.cpp - Vector loops for any structured op ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each operand is a pointer with one stride per loop, so elementwise ops,
// broadcasts, transposes, pooling and reductions are all the same loop nest.

#include "Emitter.h"
#include "Steps.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Enough work to hide the cost of handing out a task.
static constexpr int64_t kIterationsPerTask = 1 << 15;

namespace {

/// How the partial results in the lanes of a reduction start and combine.
struct Combiner {
  TypedAttr neutral;
  vector::CombiningKind kind;
};

class LoopNest {
public:
  LoopNest(linalg::LinalgOp op, const Target &target)
      : e(op), op(op), maxLanes(target.getLoopLanes()) {}

  /// Fails if some access is not linear in the loops.
  LogicalResult plan();
  void emit();

private:
  /// Drops loops of one iteration, and merges those that run on in memory.
  void simplify(SmallVector<size_t> &loops);
  std::optional<Combiner> getLaneCombiner();
  Values step(ArrayRef<Value> indices, ValueRange results, Lanes lanes);
  Values reduceAlongLanes(Values indices, ValueRange results,
                          const Combiner &combiner);
  void emitPoint(Values indices, Lanes lanes);
  Values getSizes(ArrayRef<size_t> loops) const {
    return llvm::map_to_vector(loops, [&](size_t loop) { return sizes[loop]; });
  }

  Emitter e;
  linalg::LinalgOp op;
  int64_t maxLanes;
  Values sizes;
  /// One for each operand. A scalar's has no pointer.
  SmallVector<View> views;
  /// Both from outermost to innermost.
  SmallVector<size_t> parallel, reductions;
  /// Set if the lanes run along the innermost reduction.
  std::optional<Combiner> laneCombiner;
};

} // namespace

static void scatter(Values &indices, ArrayRef<size_t> loops,
                    ArrayRef<Value> positions) {
  for (auto [loop, position] : llvm::zip_equal(loops, positions))
    indices[loop] = position;
}

void LoopNest::simplify(SmallVector<size_t> &loops) {
  SmallVector<size_t> kept;
  for (size_t loop : loops) {
    if (isOneInteger(sizes[loop]))
      continue;
    auto runsOn = [&](const View &view) {
      return !view.pointer ||
             isEqualConstantIntOrValue(view.strides[kept.back()],
                                       e.mul(view.strides[loop], sizes[loop]));
    };
    if (!kept.empty() && !op.hasIndexSemantics() && llvm::all_of(views, runsOn))
      sizes[loop] = e.mul(sizes[loop], sizes[kept.pop_back_val()]);
    kept.push_back(loop);
  }
  loops = kept;
}

std::optional<Combiner> LoopNest::getLaneCombiner() {
  if (maxLanes == 1 || reductions.empty() || op.getNumDpsInits() != 1 ||
      !views[0].pointer || !isOneInteger(views[0].strides[reductions.back()]) ||
      estimateSize(sizes[reductions.back()]) < maxLanes)
    return std::nullopt;
  SmallVector<Operation *> combiners;
  if (!matchReduction(op.getRegionOutputArgs(), 0, combiners) ||
      combiners.size() != 1 || !op.getRegionOutputArgs()[0].hasOneUse())
    return std::nullopt;
  std::optional<TypedAttr> neutral = arith::getNeutralElement(combiners[0]);
  std::optional<vector::CombiningKind> kind =
      linalg::getCombinerOpKind(combiners[0]);
  if (!neutral || !kind)
    return std::nullopt;
  return Combiner{*neutral, *kind};
}

LogicalResult LoopNest::plan() {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType())) {
      views.emplace_back();
      continue;
    }
    std::optional<View> view =
        e.getView(operand.get(), op.getMatchingIndexingMap(&operand));
    if (!view || getElementSize(view->elementType) == 0)
      return failure();
    views.push_back(*view);
  }
  for (const Range &range : op.createLoopRanges(e, e.getLoc()))
    sizes.push_back(getValueOrCreateConstantIndexOp(e, e.getLoc(), range.size));

  // Loops that index the results are safe to split, whatever their declared
  // kind, and their order there is their order in memory.
  AffineMap result = op.getIndexingMapsArray().back();
  for (OpOperand &init : op.getDpsInitsMutable()) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
        getUnusedDimsBitVector(map) != getUnusedDimsBitVector(result))
      return failure();
  }
  for (AffineExpr expr : result.getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      parallel.push_back(dim.getPosition());
  llvm::append_range(reductions, getUnusedDimsBitVector(result).set_bits());
  simplify(parallel);
  simplify(reductions);

  if (!Emitter::canVectorize(*op.getBlock()))
    maxLanes = 1;
  laneCombiner = getLaneCombiner();
  return success();
}

/// Runs the body once, given the values of the results so far.
Values LoopNest::step(ArrayRef<Value> indices, ValueRange results,
                      Lanes lanes) {
  Values arguments;
  for (OpOperand *input : op.getDpsInputOperands()) {
    const View &view = views[input->getOperandNumber()];
    if (!op.payloadUsesValueFromOperand(input))
      arguments.emplace_back();
    else
      arguments.push_back(view.pointer ? e.load(view, indices, lanes)
                                       : input->get());
  }
  llvm::append_range(arguments, results);
  return e.emitBody(*op.getBlock(), arguments, indices, lanes);
}

/// Emits the innermost reduction with a partial result in each lane.
Values LoopNest::reduceAlongLanes(Values indices, ValueRange results,
                                  const Combiner &combiner) {
  size_t loop = reductions.back();
  auto sweep = [&](Value begin, Value end, int64_t lanes, Value start) {
    return e.loop(begin, end, lanes, start,
                  [&](Value position, ValueRange partial) {
                    indices[loop] = position;
                    return step(indices, partial, {loop, lanes});
                  })[0];
  };
  Value tail =
      e.sub(sizes[loop],
            e.createOrFold<arith::RemUIOp>(sizes[loop], e.index(maxLanes)));
  Value partial =
      sweep(e.index(0), tail, maxLanes,
            e.splat(arith::ConstantOp::create(e, combiner.neutral), maxLanes));
  // A tree, where `vector.reduction` would add floats one by one.
  for (int64_t half = maxLanes / 2; half > 0; half /= 2) {
    auto slice = [&](int64_t offset) -> Value {
      return vector::ExtractStridedSliceOp::create(e, partial, offset, half, 1);
    };
    Value low = slice(0);
    partial =
        makeArithReduction(e, e.getLoc(), combiner.kind, low, slice(half));
  }
  Value total =
      makeArithReduction(e, e.getLoc(), combiner.kind,
                         vector::ExtractOp::create(e, partial, 0), results[0]);
  return {sweep(tail, sizes[loop], 1, total)};
}

/// Computes the results at one position of the parallel loops.
void LoopNest::emitPoint(Values indices, Lanes lanes) {
  ArrayRef<View> outputs = ArrayRef(views).take_back(op.getNumDpsInits());
  // LLVM drops these loads if the body does not use them.
  Values results = llvm::map_to_vector(
      outputs, [&](const View &view) { return e.load(view, indices, lanes); });

  ArrayRef<size_t> loops = ArrayRef(reductions).drop_back(laneCombiner ? 1 : 0);
  results = e.loopNest(getSizes(loops), results,
                       [&](ArrayRef<Value> positions, ValueRange partial) {
                         Values inner = indices;
                         scatter(inner, loops, positions);
                         return laneCombiner ? reduceAlongLanes(inner, partial,
                                                                *laneCombiner)
                                             : step(inner, partial, lanes);
                       });
  for (auto [value, view] : llvm::zip_equal(results, outputs))
    e.store(value, view, indices, lanes);
}

void LoopNest::emit() {
  Values indices(sizes.size(), e.index(0));
  if (parallel.empty())
    return e.tasks({}, [&](ArrayRef<Value>) { emitPoint(indices, {}); });

  // A task is a chunk of one loop, with all the loops inside it.
  int64_t work =
      std::max<int64_t>(1, estimateSize(e.product(getSizes(reductions))));
  size_t split = parallel.size() - 1;
  for (; split > 0; --split) {
    int64_t size = std::max<int64_t>(1, estimateSize(sizes[parallel[split]]));
    if (work * size > kIterationsPerTask)
      break;
    work *= size;
  }
  size_t chunked = parallel[split];
  size_t innermost = parallel.back();
  int64_t lanes = laneCombiner ? 1 : maxLanes;
  int64_t chunk = llvm::divideCeilSigned(kIterationsPerTask, work);
  if (chunked == innermost)
    chunk = llvm::divideCeilSigned(chunk, lanes) * lanes;
  ArrayRef<size_t> outer = ArrayRef(parallel).take_front(split);

  auto emitRow = [&](Value begin, Value end) {
    e.forEachVector(begin, end, sizes[innermost], lanes,
                    [&](Value position, int64_t count) {
                      indices[innermost] = position;
                      emitPoint(indices, {innermost, count});
                    });
  };
  Values taskSizes = getSizes(outer);
  taskSizes.push_back(e.ceilDiv(sizes[chunked], chunk));
  e.tasks(taskSizes, [&](ArrayRef<Value> task) {
    scatter(indices, outer, task.drop_back());
    Value begin = e.mul(task.back(), e.index(chunk));
    Value end = e.min(e.add(begin, e.index(chunk)), sizes[chunked]);
    if (chunked == innermost)
      return emitRow(begin, end);
    ArrayRef<size_t> middle =
        ArrayRef(parallel).drop_front(split + 1).drop_back();
    e.loop(begin, end, 1, [&](Value position) {
      indices[chunked] = position;
      e.loopNest(getSizes(middle), {},
                 [&](ArrayRef<Value> positions, ValueRange) {
                   scatter(indices, middle, positions);
                   emitRow(e.index(0), sizes[innermost]);
                   return Values();
                 });
    });
  });
}

LogicalResult quantopt::emitVectorLoops(linalg::LinalgOp op,
                                        const Target &target) {
  LoopNest nest(op, target);
  if (failed(nest.plan()))
    return failure();
  nest.emit();
  op.erase();
  return success();
}
