//===- Loops.cpp - Structured ops on the GPU ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emit/LoopNest.h"
#include "KernelEmitter.h"
#include "Kernels.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Independent accesses of one thread, which hide the memory's latency.
static constexpr int64_t kVectorsPerThread = 2;
/// Below this, more threads hide it better.
static constexpr int64_t kVectorsToFillGPU = 1 << 18;

/// Each thread computes a few vectors of results, a whole block apart, so that
/// a warp's accesses are consecutive.
static void emitThreadPerVector(KernelEmitter &e, LoopNest &nest, int64_t count,
                                const KernelVariant &variant) {
  Values sizes = nest.getSizes(nest.parallel);
  Lanes lanes;
  if (count > 1) {
    lanes = {nest.parallel.back(), count};
    sizes.back() = e.div(sizes.back(), count);
  }
  Value total = e.product(sizes);
  bool isLarge = getConstantIntValue(total).value_or(kVectorsToFillGPU) >=
                 kVectorsToFillGPU;
  int64_t vectors = nest.reductions.empty() && isLarge
                        ? variant.vectors.value_or(kVectorsPerThread)
                        : 1;
  int64_t threads = variant.threads.value_or(kBlockThreads);
  int64_t perBlock = vectors * threads;

  e.launch(e.ceilDiv(total, perBlock), threads, /*sharedBytes=*/0,
           [&](Value block, Value thread) {
             Value first = e.add(e.mul(block, perBlock), thread);
             // All loads go ahead of all stores, which LLVM cannot know to be
             // safe.
             auto run = [&](Value start, int64_t steps) {
               SmallVector<std::pair<Values, Values>> points;
               for (int64_t i = 0; i < steps; ++i) {
                 Values indices(nest.sizes.size(), e.index(0));
                 LoopNest::scatter(
                     indices, nest.parallel,
                     e.delinearize(e.add(start, i * threads), sizes));
                 if (count > 1)
                   indices[lanes.loop] = e.mul(indices[lanes.loop], count);
                 points.emplace_back(nest.compute(indices, lanes), indices);
               }
               for (auto &[results, indices] : points)
                 nest.store(results, indices, lanes);
             };
             if (isZeroInteger(e.rem(total, perBlock)))
               return run(first, vectors);
             e.branch(
                 e.less(e.add(first, perBlock - threads), total),
                 [&] { run(first, vectors); },
                 [&] {
                   if (vectors > 1)
                     e.loop(first, total, threads,
                            [&](Value position) { run(position, 1); });
                 });
           });
}

static void emitPointwise(KernelEmitter &e, LoopNest &nest, Block &body,
                          const KernelVariant &variant) {
  if (nest.parallel.empty() || !Emitter::canVectorize(body))
    return emitThreadPerVector(e, nest, 1, variant);
  size_t innermost = nest.parallel.back();
  int64_t widest = 1;
  Values multiples = {nest.sizes[innermost]};
  for (const View &view : nest.views) {
    if (!view.pointer)
      continue;
    widest = std::max<int64_t>(widest, getElementSize(view.elementType));
    if (!isOneInteger(view.strides[innermost]))
      continue;
    multiples.push_back(view.offset);
    for (size_t loop : llvm::concat<size_t>(nest.parallel, nest.reductions))
      if (loop != innermost)
        multiples.push_back(view.strides[loop]);
  }
  e.withAlignedLanes(kAccessBytes / widest, multiples, [&](int64_t lanes) {
    emitThreadPerVector(e, nest, lanes, variant);
  });
}

/// A warp reads each row side by side, and combines its partial results.
static void emitWarpPerRow(KernelEmitter &e, LoopNest &nest,
                           const Combiner &combiner) {
  Values sizes = nest.getSizes(nest.parallel);
  Value total = e.product(sizes);
  size_t loop = nest.reductions.back();
  auto combine = [&](Value lhs, Value rhs) {
    return makeArithReduction(e, e.getLoc(), combiner.kind, lhs, rhs);
  };
  constexpr int64_t kWarps = kBlockThreads / kWarpSize;
  e.launch(
      e.ceilDiv(total, kWarps), kBlockThreads, /*sharedBytes=*/0,
      [&](Value block, Value thread) {
        Value lane = e.rem(thread, kWarpSize);
        Value row = e.add(e.mul(block, kWarps), e.div(thread, kWarpSize));
        auto reduce = [&](Values indices, Value result) {
          Value neutral = arith::ConstantOp::create(e, combiner.neutral);
          Value partial = e.loop(lane, nest.sizes[loop], kWarpSize, neutral,
                                 [&](Value position, ValueRange current) {
                                   indices[loop] = position;
                                   return nest.step(indices, current, {});
                                 })[0];
          return combine(e.reduceInWarp(partial, kWarpSize, combine), result);
        };
        e.branch(e.less(row, total), [&] {
          Values indices(nest.sizes.size(), e.index(0));
          LoopNest::scatter(indices, nest.parallel, e.delinearize(row, sizes));
          Values results = nest.compute(indices, {}, reduce);
          e.branch(e.less(lane, e.index(1)),
                   [&] { nest.store(results, indices, {}); });
        });
      });
}

/// For accesses that are not linear: upstream builds the loops, and the outer
/// parallel ones become threads.
static LogicalResult emitPlainLoops(linalg::LinalgOp op) {
  KernelEmitter e(op);
  auto iterators = op.getIteratorTypesArray();
  size_t numParallel =
      llvm::find(iterators, utils::IteratorType::reduction) - iterators.begin();
  Values sizes;
  for (const Range &range : op.createLoopRanges(e, e.getLoc()))
    sizes.push_back(getValueOrCreateConstantIndexOp(e, e.getLoc(), range.size));
  sizes.truncate(numParallel);
  Value total = e.product(sizes);

  FailureOr<linalg::LinalgLoops> loops;
  e.launch(e.ceilDiv(total, kBlockThreads), kBlockThreads, /*sharedBytes=*/0,
           [&](Value block, Value thread) {
             Value point = e.add(e.mul(block, kBlockThreads), thread);
             e.branch(e.less(point, total), [&] {
               Values indices = e.delinearize(point, sizes);
               IRRewriter rewriter(e);
               loops = linalg::linalgOpToLoops(rewriter, op);
               if (failed(loops))
                 return;
               for (auto [index, loop] : llvm::zip_first(indices, *loops)) {
                 cast<scf::ForOp>(loop).setLowerBound(index);
                 e.setInsertionPoint(loop);
                 cast<scf::ForOp>(loop).setUpperBound(e.add(index, 1));
               }
             });
           });
  return loops;
}

LogicalResult gpu_kernels::emitLoops(linalg::LinalgOp op,
                                     const Target &target) {
  KernelEmitter e(op);
  LoopNest nest(e, op);
  if (failed(nest.plan())) {
    if (failed(emitPlainLoops(op)))
      return failure();
  } else if (std::optional<Combiner> combiner = nest.getCombiner(kWarpSize)) {
    emitWarpPerRow(e, nest, *combiner);
  } else {
    emitPointwise(e, nest, *op.getBlock(), target.variant);
  }
  op.erase();
  return success();
}
