//===- AttentionKernel.cpp - Attention on the tensor cores ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A warp takes 16 queries through the keys, a *step* of 32 at a time. It keeps
// the largest score so far, and scales its sums down whenever that rises. If
// there are no more than 16 queries, the warps of a block share out the steps
// instead, and merge their sums at the end.
//
// The operands go from where they lie straight to registers. The order of the
// keys and of the channels within a product is free, and is chosen so that a
// lane has 8 neighbouring keys and loads 4 neighbouring channels. The scores
// then come out in the lanes that need them as weights.

#include "Emit/AttentionFrame.h"
#include "Kernels.h"
#include "TensorCores.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using Values = Emitter::Values;

static constexpr int64_t kBlockWarps = 4;
static constexpr int64_t kBlockQueries = kBlockWarps * Fragment::kRows;
static constexpr int64_t kLaneKeys = 8, kLaneChannels = 4;
static constexpr int64_t kStepKeys = kLaneKeys * Fragment::kLanesPerRow;
/// The channels that one load of each lane covers, in a key and in a value.
static constexpr int64_t kKeySpan = kLaneChannels * Fragment::kLanesPerRow;
static constexpr int64_t kValueSpan = kLaneChannels * Fragment::kColumns;
/// The sums of more channels would not fit in registers. A wider head goes to
/// several blocks, each of which works the scores out again.
static constexpr int64_t kMaxWidth = 128;

namespace {

/// What a lane carries from step to step. It has two queries.
struct Progress {
  static Progress fromValues(ValueRange values) {
    return {values.take_front(2), values.slice(2, 2), values.drop_front(4)};
  }
  Values toValues() const {
    return llvm::to_vector_of<Value>(
        llvm::concat<const Value>(peaks, totals, sums));
  }

  /// For each query, the largest score, and the sum of the lane's own powers.
  Values peaks, totals;
  /// The fragments of the weighted sums, if these are wanted.
  Values sums;
};

class AttentionKernel : AttentionFrame {
public:
  AttentionKernel(KernelEmitter &e, AttentionOp op)
      : AttentionFrame(e, op), e(e), f32(e.getF32Type()),
        channels(op.getType().getShape().back()),
        width(
            std::min<int64_t>(kMaxWidth, llvm::alignTo(channels, kValueSpan))),
        pitch(width + kLaneChannels) {}
  void emit();

private:
  Value select(Value condition, Value ifTrue, Value ifFalse) {
    return e.createOrFold<arith::SelectOp>(condition, ifTrue, ifFalse);
  }
  Value reduce(vector::CombiningKind kind, Value values) {
    return vector::ReductionOp::create(e, kind, values);
  }
  Value pack(ValueRange scalars) {
    return vector::FromElementsOp::create(
        e, VectorType::get(std::ssize(scalars), scalars[0].getType()), scalars);
  }
  Value addInQuad(Value total) {
    return e.reduceInWarp(total, Fragment::kLanesPerRow,
                          [&](Value lhs, Value rhs) -> Value {
                            return arith::AddFOp::create(e, lhs, rhs);
                          });
  }
  Value clampKey(Value key) { return e.min(key, e.add(numKeys, -1)); }

  Values loadChannels(const Rows &rows, Value row, Value first);
  Values multiplyKeys(Value firstKey);
  Value scoreKeys(Value sums, Value query, Value laneKey);
  Value isHidden(Value laneKey, ValueRange peaks);
  void addValues(Value laneKey, ArrayRef<Value> weights, Values &sums);
  Progress addStep(Value firstKey, Progress progress, ArrayRef<Value> factors);
  Progress addSteps(Value begin, Value end, Value stride, const Progress &start,
                    ArrayRef<Value> factors = {});
  Value locateSum(Value row, Value column);
  void shareSums(const Progress &progress, Value firstRow);
  void mergeSums(Value row, Value column, Value numParts, Value target);
  void emitBlock(Value firstQuery, Value thread);

  KernelEmitter &e;
  Type f32;
  /// The channels of the result, those of a block, and the length of their row
  /// in shared memory, which ends in the query's peak and total.
  int64_t channels, width, pitch;
  /// The channels in one access to memory.
  int64_t lanes = 1;
  Batch batch = {};
  /// `lane / 4` and `lane % 4`.
  Value quad, inQuad;
  Value firstChannel;
  /// The lane's two queries. Those past the end repeat the last.
  Values queries;
};

} // namespace

//===----------------------------------------------------------------------===//
// Scores
//===----------------------------------------------------------------------===//

/// Gives four floats. Those past the end of the row are zeros.
Values AttentionKernel::loadChannels(const Rows &rows, Value row, Value first) {
  bool isRagged = rows.channels % kValueSpan != 0 || channels % width != 0;
  Values floats;
  for (int64_t offset = 0; offset < kLaneChannels; offset += lanes) {
    Value channel = e.add(first, offset);
    Value part = loadFloats(
        rows, row, isRagged ? e.min(channel, rows.channels - lanes) : channel,
        lanes);
    if (isRagged)
      part = select(e.less(channel, e.index(rows.channels)), part,
                    constant(0, lanes));
    for (int64_t i = 0; i < lanes; ++i)
      floats.push_back(lanes == 1 ? part
                                  : vector::ExtractOp::create(e, part, i));
  }
  return floats;
}

/// Gives a vector of sums for each query. Fragment `f` holds the keys `2 f` and
/// `2 f + 1` of each lane.
Values AttentionKernel::multiplyKeys(Value firstKey) {
  firstKey =
      e.add(firstKey, e.add(e.mul(e.div(quad, 2), kLaneKeys), e.rem(quad, 2)));
  auto addSpan = [&](Value start, Values sums) {
    Value channel = e.add(start, e.mul(inQuad, kLaneChannels));
    Values upper = loadChannels(batch.queries, queries[0], channel);
    Values lower = loadChannels(batch.queries, queries[1], channel);
    for (int64_t pair = 0; pair < kLaneKeys; pair += 2) {
      Values key =
          loadChannels(batch.keys, clampKey(e.add(firstKey, pair)), channel);
      auto own = MutableArrayRef(sums).slice(2 * pair, Fragment::kSumsPerLane);
      for (int64_t i = 0; i < kLaneChannels; i += 2)
        llvm::copy(
            multiplyFloats(e, {upper[i], lower[i], upper[i + 1], lower[i + 1]},
                           {key[i], key[i + 1]}, own, op.getNarrow()),
            own.begin());
    }
    return sums;
  };
  Values sums = e.loop(e.index(0), e.index(batch.keys.channels), kKeySpan,
                       Values(2 * kLaneKeys, constant(0, 1)), addSpan);
  return llvm::map_to_vector(llvm::seq(2), [&](int64_t query) {
    return pack(llvm::map_to_vector(llvm::seq(kLaneKeys), [&](int64_t key) {
      return sums[key / 2 * Fragment::kSumsPerLane + 2 * query + key % 2];
    }));
  });
}

/// The keys past the end get `-inf`.
Value AttentionKernel::scoreKeys(Value sums, Value query, Value laneKey) {
  Values keys = llvm::map_to_vector(llvm::seq(kLaneKeys), [&](int64_t i) {
    return clampKey(e.add(laneKey, i));
  });
  Values extras = llvm::map_to_vector(batch.extras, [&](const View &view) {
    return pack(llvm::map_to_vector(
        keys, [&](Value key) { return e.load(view, {query, key}, {}); }));
  });
  Value numbers = e.countFrom(laneKey, kLaneKeys);
  return select(e.less(numbers, e.splat(numKeys, kLaneKeys)),
                score(sums, query, numbers, extras, kLaneKeys),
                constant(-INFINITY, kLaneKeys));
}

/// Whether the warp can leave a step out. A query whose keys are all masked by
/// a finite number weighs them evenly, so each must have met an open key.
Value AttentionKernel::isHidden(Value laneKey, ValueRange peaks) {
  Value no = arith::ConstantIntOp::create(e, 0, 1);
  Value hides = arith::ConstantIntOp::create(e, 1, 1);
  for (auto [query, peak] : llvm::zip_equal(queries, peaks)) {
    Value open = isOpen(scoreKeys(constant(0, kLaneKeys), query, laneKey));
    hides = select(reduce(vector::CombiningKind::OR, open), no,
                   select(isOpen(peak), hides, no));
  }
  return e.isTrueInWarp(hides);
}

//===----------------------------------------------------------------------===//
// Weighted sums
//===----------------------------------------------------------------------===//

/// In each span, fragment `i` holds channel `i` of every four.
void AttentionKernel::addValues(Value laneKey, ArrayRef<Value> weights,
                                Values &sums) {
  for (int64_t start = 0; start < width; start += kValueSpan) {
    Value channel =
        e.add(firstChannel, e.add(e.mul(quad, kLaneChannels), start));
    for (int64_t pair = 0; pair < kLaneKeys; pair += 2) {
      Values inputs;
      SmallVector<Values, 2> values;
      for (int64_t key : {pair, pair + 1}) {
        for (Value own : weights)
          inputs.push_back(vector::ExtractOp::create(e, own, key));
        values.push_back(
            loadChannels(batch.values, clampKey(e.add(laneKey, key)), channel));
      }
      for (int64_t i = 0; i < kLaneChannels; ++i) {
        auto own = MutableArrayRef(sums).slice(
            (start / Fragment::kColumns + i) * Fragment::kSumsPerLane,
            Fragment::kSumsPerLane);
        llvm::copy(multiplyFloats(e, inputs, {values[0][i], values[1][i]}, own,
                                  op.getNarrow()),
                   own.begin());
      }
    }
  }
}

/// The weights are the powers themselves, unless there are `factors` that take
/// each query's powers to probabilities.
Progress AttentionKernel::addStep(Value firstKey, Progress progress,
                                  ArrayRef<Value> factors) {
  Value laneKey = e.add(firstKey, e.mul(inQuad, kLaneKeys));
  Values weights = multiplyKeys(firstKey), decays;
  for (auto [number, weight, peak, total] :
       llvm::enumerate(weights, progress.peaks, progress.totals)) {
    Value scores = scoreKeys(weight, queries[number], laneKey);
    Value largest =
        e.reduceInWarp(reduce(vector::CombiningKind::MAXNUMF,
                              maximum(e.splat(peak, kLaneKeys), scores)),
                       Fragment::kLanesPerRow,
                       [&](Value lhs, Value rhs) { return maximum(lhs, rhs); });
    decays.push_back(power(std::exchange(peak, largest), largest));
    weight = power(scores, e.splat(largest, kLaneKeys));
    total = LLVM::FMulAddOp::create(e, total, decays.back(),
                                    reduce(vector::CombiningKind::ADD, weight));
    if (factors.empty())
      continue;
    Value probabilities =
        arith::MulFOp::create(e, weight, e.splat(factors[number], kLaneKeys));
    weight = e.emitBody(op.getWeight().front(), probabilities, {},
                        {0, kLaneKeys})[0];
  }
  if (factors.empty())
    for (auto [number, sum] : llvm::enumerate(progress.sums))
      sum = arith::MulFOp::create(e, sum, decays[number / 2 % 2]);
  if (!progress.sums.empty())
    addValues(laneKey, weights, progress.sums);
  return progress;
}

Progress AttentionKernel::addSteps(Value begin, Value end, Value stride,
                                   const Progress &start,
                                   ArrayRef<Value> factors) {
  auto visit = [&](Value firstKey, ValueRange carried) -> Values {
    Progress before = Progress::fromValues(carried);
    auto add = [&] { return addStep(firstKey, before, factors).toValues(); };
    // Otherwise LLVM holds all channels of the queries in registers, and
    // spills.
    e.syncWarp();
    if (!canSkipKeys())
      return add();
    return scf::IfOp::create(
               e,
               isHidden(e.add(firstKey, e.mul(inQuad, kLaneKeys)),
                        before.peaks),
               [&](OpBuilder &, Location) { scf::YieldOp::create(e, carried); },
               [&](OpBuilder &, Location) { scf::YieldOp::create(e, add()); })
        .getResults();
  };
  return Progress::fromValues(
      e.loop(begin, end, stride, start.toValues(), visit));
}

//===----------------------------------------------------------------------===//
// The block
//===----------------------------------------------------------------------===//

Value AttentionKernel::locateSum(Value row, Value column) {
  return e.advance(e.getSharedMemory(), f32, e.add(e.mul(row, pitch), column));
}

/// Writes a warp's sums to its 16 rows of shared memory.
void AttentionKernel::shareSums(const Progress &progress, Value firstRow) {
  for (int64_t query : {0, 1}) {
    Value row = e.add(e.add(firstRow, quad), query * Fragment::kHalfRows);
    for (int64_t start = 0; start < width; start += kValueSpan) {
      for (int64_t side : {0, 1}) {
        Values own =
            llvm::map_to_vector(llvm::seq(kLaneChannels), [&](int64_t i) {
              return progress.sums[(start / Fragment::kColumns + i) *
                                       Fragment::kSumsPerLane +
                                   2 * query + side];
            });
        Value column = e.mul(e.add(e.mul(inQuad, 2), side), kLaneChannels);
        e.store(pack(own), locateSum(row, e.add(column, start)));
      }
    }
    Value summary =
        pack({progress.peaks[query], addInQuad(progress.totals[query])});
    e.branch(e.equal(inQuad, 0),
             [&] { e.store(summary, locateSum(row, e.index(width))); });
  }
}

/// Adds up what `numParts` warps have found for a vector of the result.
void AttentionKernel::mergeSums(Value row, Value column, Value numParts,
                                Value target) {
  auto fold = [&](ValueRange start,
                  function_ref<Values(Value, ValueRange)> step) {
    return e.loop(row, e.add(row, e.mul(numParts, Fragment::kRows)),
                  Fragment::kRows, start, step);
  };
  auto loadSummary = [&](Value part, int64_t field) {
    return e.load(locateSum(part, e.index(width + field)), f32, 1);
  };
  Value peak = fold(constant(-FLT_MAX, 1), [&](Value part, ValueRange largest) {
    return Values{maximum(largest[0], loadSummary(part, 0))};
  })[0];
  Values merged = fold(
      {constant(0, 1), constant(0, lanes)},
      [&](Value part, ValueRange sums) -> Values {
        Value decay = op.getWeight().empty() ? power(loadSummary(part, 0), peak)
                                             : constant(1, 1);
        Value own = e.load(locateSum(part, column), f32, lanes);
        return {
            LLVM::FMulAddOp::create(e, loadSummary(part, 1), decay, sums[0]),
            LLVM::FMulAddOp::create(e, own, e.splat(decay, lanes), sums[1])};
      });
  if (op.getWeight().empty())
    merged[1] =
        arith::MulFOp::create(e, merged[1], e.splat(invert(merged[0]), lanes));
  e.store(merged[1], target);
}

void AttentionKernel::emitBlock(Value firstQuery, Value thread) {
  quad = e.div(e.rem(thread, kWarpSize), Fragment::kLanesPerRow);
  inQuad = e.rem(thread, Fragment::kLanesPerRow);
  Value zero = e.index(0), step = e.index(kStepKeys), warp = e.getWarp(thread);
  Value warpRow = e.mul(warp, Fragment::kRows);
  Value sharesKeys = e.less(numQueries, e.index(Fragment::kRows + 1));
  Value warpQuery = e.add(firstQuery, select(sharesKeys, zero, warpRow));
  queries = llvm::map_to_vector(llvm::seq(2), [&](int64_t half) {
    return e.min(e.add(e.add(warpQuery, quad), half * Fragment::kHalfRows),
                 e.add(numQueries, -1));
  });
  Value end = select(e.less(warpQuery, numQueries), numKeys, zero);

  Progress progress{
      Values(2, constant(-FLT_MAX, 1)), Values(2, constant(0, 1)), {}};
  Values factors;
  // A probability needs its whole row first.
  if (!op.getWeight().empty()) {
    progress = addSteps(zero, end, step, progress);
    for (Value total : progress.totals)
      factors.push_back(invert(addInQuad(total)));
  }
  progress.sums.assign(width * Fragment::kRows / kWarpSize, constant(0, 1));
  Value numParts = select(sharesKeys, e.index(kBlockWarps), e.index(1));
  shareSums(addSteps(select(sharesKeys, e.mul(warp, step), zero), end,
                     e.mul(numParts, step), progress, factors),
            warpRow);
  e.barrier();

  Value count =
      e.mul(e.min(e.sub(numQueries, firstQuery), kBlockQueries), width);
  e.loop(e.mul(thread, lanes), count, kBlockWarps * kWarpSize * lanes,
         [&](Value place) {
           Value row = e.div(place, width), column = e.rem(place, width);
           Value channel = e.add(firstChannel, column);
           e.branch(e.less(channel, e.index(channels)), [&] {
             Value offset =
                 e.add(e.mul(e.add(firstQuery, row), channels), channel);
             mergeSums(row, column, numParts,
                       e.advance(batch.result, f32, offset));
           });
         });
}

void AttentionKernel::emit() {
  Value numBlocks = e.ceilDiv(numQueries, kBlockQueries);
  Values sizes = op.getSizes().drop_back(2);
  sizes.append({e.ceilDiv(e.index(channels), width), numBlocks});
  auto emitTask = [&](Value block, Value thread) {
    Values task = e.delinearize(block, sizes);
    // Under a causal mask the last queries take longest, and so start first.
    Value number = e.sub(numBlocks, e.add(task.pop_back_val(), 1));
    firstChannel = e.mul(task.pop_back_val(), width);
    batch = getBatch(task);
    emitBlock(e.mul(number, kBlockQueries), thread);
  };
  e.withAlignedLanes(kLaneChannels, listRowOffsets(), [&](int64_t aligned) {
    lanes = aligned;
    e.launch(e.product(sizes), kBlockWarps * kWarpSize,
             kBlockQueries * pitch * static_cast<int64_t>(sizeof(float)),
             emitTask);
  });
  replaceOp();
}

void gpu_kernels::emitAttention(AttentionOp op) {
  KernelEmitter e(op);
  AttentionKernel(e, op).emit();
}
