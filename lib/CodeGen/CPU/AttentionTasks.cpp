//===- AttentionTasks.cpp - Attention as tasks for the thread pool --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionTasks.h"
#include "DotProduct.h"
#include "Kernels.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionTasks;

/// Fewer queries leave many lanes of a tile idle. They take the row kernel, and
/// so get the bits that each would get alone. Prompt lookup relies on that, so
/// the number is the same for all targets.
static constexpr int64_t kMinQueriesForTiles = 13;

void AttentionTasks::forEachTask(
    Value count, function_ref<void(const Batch &, Value)> body) {
  Values sizes = op.getSizes().drop_back(2);
  sizes.push_back(count);
  e.tasks(sizes, [&](ArrayRef<Value> task) {
    body(getBatch(task.drop_back()), task.back());
  });
}

/// Under a causal mask the last queries take longest, and so start first.
void AttentionTasks::forEachBlock(
    int64_t size, function_ref<void(const Batch &, Value)> body) {
  Value blocks = e.ceilDiv(numQueries, size);
  forEachTask(blocks, [&](const Batch &batch, Value number) {
    body(batch, e.mul(e.sub(blocks, e.add(number, 1)), size));
  });
}

void AttentionTasks::prefetch(const Rows &rows, Value row) {
  Value address = e.getAddress(rows.elements, {row, row});
  int64_t bytes = rows.channels * getElementSize(rows.elements.elementType);
  for (int64_t offset = 0; offset < bytes; offset += kCacheLineBytes)
    e.prefetch(address, offset);
}

/// A query whose keys are all masked by a finite number weighs them evenly. So
/// none is left out unless each query has an open one.
AttentionTasks::Range
AttentionTasks::findOpenKeys(int64_t step, bool lanesAreQueries,
                             function_ref<Value(Value)> probe) {
  Value zero = e.index(0), one = e.index(1);
  if (!canSkipKeys())
    return {zero, numKeys};
  Value steps = e.div(numKeys, step);
  auto findOpen = [&](Value first) { return isOpen(probe(first)); };
  auto reduce = [&](vector::CombiningKind kind, Value flags) -> Value {
    return vector::ReductionOp::create(e, kind, flags);
  };
  auto any = [&](Value flags) {
    return reduce(vector::CombiningKind::OR, flags);
  };
  auto select = [&](Value condition, Value ifTrue, Value ifFalse) -> Value {
    return arith::SelectOp::create(e, condition, ifTrue, ifFalse);
  };

  // This goes forward until each query has met an open key. It carries the next
  // step, the steps with no open key so far, and the lanes that have had one.
  Value none = arith::ConstantOp::create(
      e, e.getZeroAttr(VectorType::get(lanesAreQueries ? 2 * lanes : step,
                                       e.getI1Type())));
  auto isServed = [&](Value seen) {
    return lanesAreQueries ? reduce(vector::CombiningKind::AND, seen)
                           : any(seen);
  };
  Values front = e.loopWhile(
      {zero, zero, none},
      [&](ValueRange state) {
        return select(isServed(state[2]), e.less(zero, zero),
                      e.less(state[0], steps));
      },
      [&](ValueRange state) -> Values {
        Value seen =
            arith::OrIOp::create(e, state[2], findOpen(e.mul(state[0], step)));
        Value next = e.add(state[0], one);
        return {next, select(any(seen), state[1], next), seen};
      });
  Value skips = isServed(front[2]);

  // This goes back from the end until it meets an open key, as it then must.
  Value end = e.loopWhile(
      {numKeys, skips}, [](ValueRange state) { return state[1]; },
      [&](ValueRange state) -> Values {
        Value first = e.sub(state[0], e.min(state[0], step));
        Value isOpen = any(findOpen(first));
        return {select(isOpen, state[0], first),
                select(isOpen, e.less(zero, zero), skips)};
      })[0];
  return {select(skips, e.mul(front[1], step), zero), end};
}

void cpu::emitAttention(AttentionOp op, const Target &target) {
  Emitter e(op);
  AttentionTasks frame(e, op, target);
  Value isFew = e.less(frame.numQueries, e.index(kMinQueriesForTiles));
  // Without an instruction of their own, 16-bit products are no faster.
  bool hasShorts =
      !target.selectInstruction(e.getI32Type(), 16).intrinsic.empty();
  auto *emitPanels =
      op.getNarrow() && hasShorts ? emitAttentionShorts : emitAttentionTiles;
  if (op.getQueryParams() || !op.getWeight().empty() ||
      matchPattern(isFew, m_Zero()))
    emitPanels(frame);
  else if (matchPattern(isFew, m_One()))
    emitAttentionRows(frame);
  else
    e.branch(
        isFew, [&] { emitAttentionRows(frame); }, [&] { emitPanels(frame); });
  frame.replaceOp();
}
