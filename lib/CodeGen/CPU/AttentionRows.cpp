//===- AttentionRows.cpp - Attention for one query at a time --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// In decoding, the time goes to reading the cache. So a task streams over the
// keys and the values where they lie, a block at a time. It keeps the largest
// score so far, and scales its sums down whenever that rises.

#include "AttentionTasks.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cfloat>
#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionTasks;

using Values = Emitter::Values;

/// Long enough to hide the latency of the softmax between the two products.
static constexpr int64_t kBlockKeys = 256;
/// The hardware's prefetcher stops at each page.
static constexpr int64_t kPrefetchRows = 32;

namespace {

class QueryKernel {
public:
  QueryKernel(AttentionTasks &frame, const AttentionFrame::Batch &batch,
              Value query)
      : e(frame.e), frame(frame), batch(batch), query(query),
        f32(e.getF32Type()), lanes(frame.lanes),
        scores(e.reserveInTask(f32, kBlockKeys + lanes)) {}
  void emit();

private:
  Value locate(Value offset) { return e.advance(scores, f32, offset); }
  Value loadAndPrefetch(const AttentionFrame::Rows &rows, Value key);
  Value score(Value sums, Value key, int64_t count);
  void multiplyKeys(Value channels, Value first, Value count);
  Value addValues(Value sums, Value first, Value count);

  Emitter &e;
  AttentionTasks &frame;
  const AttentionFrame::Batch &batch;
  Value query;
  Type f32;
  int64_t lanes;
  /// Those of a block, and later their powers.
  Value scores;
};

} // namespace

Value QueryKernel::loadAndPrefetch(const AttentionFrame::Rows &rows,
                                   Value key) {
  frame.prefetch(rows, e.add(key, kPrefetchRows));
  return frame.loadFloats(rows, key);
}

Value QueryKernel::score(Value sums, Value key, int64_t count) {
  Values extras = llvm::map_to_vector(batch.extras, [&](const View &view) {
    return e.load(view, {query, key}, {AttentionFrame::Key, count});
  });
  return frame.score(sums, query, e.countFrom(key, count), extras, count);
}

/// Gives each vector's total in one lane. Each step halves the number of
/// vectors, by adding up neighbouring lanes.
static Value addAcross(Emitter &e, Values vectors) {
  int64_t count = std::ssize(vectors);
  auto pick = [&](size_t pair, int64_t side) -> Value {
    auto mask = llvm::map_to_vector(
        llvm::seq(count), [&](int64_t lane) { return 2 * lane + side; });
    return vector::ShuffleOp::create(e, vectors[2 * pair],
                                     vectors[2 * pair + 1], mask);
  };
  for (size_t left = count / 2; left > 0; left /= 2) {
    for (size_t pair = 0; pair < left; ++pair) {
      Value evens = pick(pair, 0);
      vectors[pair] = arith::AddFOp::create(e, evens, pick(pair, 1));
    }
  }
  return vectors[0];
}

/// The keys past the end repeat the last.
void QueryKernel::multiplyKeys(Value channels, Value first, Value count) {
  int64_t unit = std::gcd(batch.keys.channels, lanes);
  Value last = e.add(e.add(first, count), -1);
  e.loop(e.index(0), count, unit, [&](Value offset) {
    Values partials;
    for (int64_t i = 0; i < unit; ++i) {
      Value row = loadAndPrefetch(batch.keys,
                                  e.min(e.add(e.add(first, offset), i), last));
      Value sum;
      for (int64_t start = 0; start < batch.keys.channels; start += unit) {
        Value lhs =
            vector::ExtractStridedSliceOp::create(e, channels, start, unit, 1);
        Value rhs =
            vector::ExtractStridedSliceOp::create(e, row, start, unit, 1);
        sum = sum ? Value(LLVM::FMulAddOp::create(e, lhs, rhs, sum))
                  : arith::MulFOp::create(e, lhs, rhs);
      }
      partials.push_back(sum);
    }
    e.store(addAcross(e, partials), locate(offset));
  });
}

Value QueryKernel::addValues(Value sums, Value first, Value count) {
  return e.loop(e.index(0), count, 1, sums,
                [&](Value offset, ValueRange carried) -> Values {
                  Value weight = e.splat(e.load(locate(offset), f32, 1),
                                         batch.values.channels);
                  Value row =
                      loadAndPrefetch(batch.values, e.add(first, offset));
                  return {LLVM::FMulAddOp::create(e, weight, row, carried[0])};
                })[0];
}

void QueryKernel::emit() {
  int64_t channels = batch.values.channels;
  Value own = frame.loadFloats(batch.queries, query);
  auto [begin, end] =
      frame.findOpenKeys(lanes, /*lanesAreQueries=*/false, [&](Value key) {
        return score(frame.constant(0, lanes), key, lanes);
      });

  auto addBlock = [&, end = end](Value first, ValueRange carried) -> Values {
    Value count = e.min(e.sub(end, first), kBlockKeys);
    multiplyKeys(own, first, count);
    e.forEachVector(
        e.index(0), count, count, lanes, [&](Value offset, int64_t width) {
          Value sums = e.load(locate(offset), f32, width);
          e.store(score(sums, e.add(first, offset), width), locate(offset));
        });
    e.store(frame.constant(-INFINITY, lanes), locate(count));

    auto sweep = [&](Value start, function_ref<Value(Value, Value)> step) {
      return e.loop(e.index(0), count, lanes, start,
                    [&](Value offset, ValueRange partial) -> Values {
                      return {step(partial[0], locate(offset))};
                    })[0];
    };
    Value peaks =
        sweep(e.splat(carried[0], lanes), [&](Value largest, Value address) {
          return frame.maximum(largest, e.load(address, f32, lanes));
        });
    Value peak =
        vector::ReductionOp::create(e, vector::CombiningKind::MAXNUMF, peaks);
    Value decay = frame.power(carried[0], peak);
    Value total =
        sweep(arith::MulFOp::create(e, carried[1], e.splat(decay, lanes)),
              [&](Value partial, Value address) -> Value {
                Value powers = frame.power(e.load(address, f32, lanes),
                                           e.splat(peak, lanes));
                e.store(powers, address);
                return arith::AddFOp::create(e, partial, powers);
              });
    Value sums = arith::MulFOp::create(e, carried[2], e.splat(decay, channels));
    return {peak, total, addValues(sums, first, count)};
  };
  // These are the largest score, the sum of the powers, and the weighted sums.
  Values start = {frame.constant(-FLT_MAX, 1), frame.constant(0, lanes),
                  frame.constant(0, channels)};
  Values last = e.loop(begin, end, kBlockKeys, start, addBlock);
  Value factor = frame.invert(
      vector::ReductionOp::create(e, vector::CombiningKind::ADD, last[1]));
  e.store(arith::MulFOp::create(e, last[2], e.splat(factor, channels)),
          e.advance(batch.result, f32, e.mul(query, channels)));
}

void cpu::emitAttentionRows(AttentionTasks &frame) {
  frame.forEachTask(frame.numQueries,
                    [&](const AttentionFrame::Batch &batch, Value query) {
                      QueryKernel(frame, batch, query).emit();
                    });
}
