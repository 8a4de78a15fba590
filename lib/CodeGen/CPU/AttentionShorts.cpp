//===- AttentionShorts.cpp - Attention in 16-bit integers -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each query, key and value is scaled to a fixed length and rounded. By the
// Cauchy-Schwarz inequality, no score can then overflow. A weight takes on the
// scale of its value, and the weights of one *chunk* of keys are scaled to a
// fixed sum, which bounds the second product.
//
// A task has several panels, so that it rounds each chunk once for all of them.

#include "AttentionPanel.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionTasks;

using Values = Emitter::Values;
using Rows = AttentionFrame::Rows;

/// Enough to hide the time of rounding the keys and the values.
static constexpr int64_t kTaskQueries = 256;
/// The length of a row of codes, and the sum of a chunk's weights. It leaves
/// room for the rounding of that length or sum.
static constexpr double kFullScale = 32700;
/// A smaller length or sum counts as this one, whose square is a normal number.
static constexpr double kLeastSize = 0x1p-62;

namespace {

class ShortKernel : cpu::AttentionPanel {
public:
  ShortKernel(AttentionTasks &frame, const AttentionFrame::Batch &batch,
              Value firstQuery);
  void emit();

private:
  static constexpr int64_t kChunkKeys = 2 * kBlockSteps;
  /// The rows that a panel has in `states`, ahead of its queries and its sums.
  enum Row : uint8_t { Begin, End, Scale, Peak, Total, NumRows };

  Value multiplyFloats(Value lhs, Value rhs) {
    return arith::MulFOp::create(e, lhs, rhs);
  }
  Value loadScale(Value scales, Value key) {
    return e.splat(e.load(e.advance(scales, f32, key), f32, 1), width);
  }
  Value getRow(int64_t row) { return locate(state, e.index(row)); }
  Value getQueries() { return getRow(NumRows); }
  Value getSums() { return getRow(NumRows + rowWords); }
  Values forEachPanel(ValueRange carried,
                      function_ref<Values(ValueRange)> body);

  Value round(Value floats, Value factor);
  std::pair<Value, Value> getFactorAndScale(Value size);
  Value roundRow(const Rows &rows, Value row, Value scaleAddress);
  void stageRow(const Rows &rows, Value row, Value address, Value scaleAddress);
  AttentionTasks::Range startPanel();
  void stageChunk(Value first, Value count);
  void multiplyKeys(Value begin, Value end);
  void addValues(Value begin, Value end, Value decay, Value mass);
  void addChunk(Value first, Value begin, Value end);
  void finishPanel();

  Value firstQuery;
  DotInstruction instruction;
  /// The words in a row of the queries or of the keys.
  int64_t rowWords, stateRows;
  /// What all panels keep from chunk to chunk, and the current panel's part.
  Value states, state;
  /// The chunk, with the words of the keys by key and of the values by pair.
  Value keys, values, keyScales, valueScales;
  /// A row for each key of the chunk. It also takes what is being transposed.
  Value scores;
};

} // namespace

ShortKernel::ShortKernel(AttentionTasks &frame,
                         const AttentionFrame::Batch &batch, Value firstQuery)
    : AttentionPanel(frame, batch), firstQuery(firstQuery),
      instruction(frame.target.selectInstruction(word, 16)),
      rowWords(llvm::divideCeilSigned(batch.keys.channels, 2)),
      stateRows(NumRows + rowWords + batch.values.channels),
      states(e.reserveInTask(word, stateRows * kTaskQueries)),
      keys(e.reserveInTask(word, kChunkKeys * rowWords)),
      values(e.reserveInTask(word, kBlockSteps * batch.values.channels)),
      keyScales(e.reserveInTask(f32, kChunkKeys)),
      valueScales(e.reserveInTask(f32, kChunkKeys)),
      scores(e.reserveInTask(word, std::max(kChunkKeys + tileRows, stateRows) *
                                       width)) {}

Values ShortKernel::forEachPanel(ValueRange carried,
                                 function_ref<Values(ValueRange)> body) {
  Value count = e.min(e.sub(frame.numQueries, firstQuery), kTaskQueries);
  return e.loop(e.index(0), count, width, carried,
                [&](Value offset, ValueRange own) {
                  selectQueries(e.add(firstQuery, offset));
                  state = locate(states, offset, stateRows);
                  return body(own);
                });
}

/// Gives words whose low halves are the codes.
Value ShortKernel::round(Value floats, Value factor) {
  int64_t count = cast<VectorType>(floats.getType()).getNumElements();
  // Adding this rounds, and leaves the result in the lowest bits.
  Value shifted = LLVM::FMulAddOp::create(e, floats, factor,
                                          frame.constant(0x1.8p23, count));
  return arith::BitcastOp::create(e, VectorType::get(count, word), shifted);
}

/// What takes `size` to `kFullScale`, and back. A NaN stays in both.
std::pair<Value, Value> ShortKernel::getFactorAndScale(Value size) {
  auto type = dyn_cast<VectorType>(size.getType());
  int64_t count = type ? type.getNumElements() : 1;
  size = frame.maximum(size, frame.constant(kLeastSize, count));
  return {arith::DivFOp::create(e, frame.constant(kFullScale, count), size),
          multiplyFloats(size, frame.constant(1 / kFullScale, count))};
}

Value ShortKernel::roundRow(const Rows &rows, Value row, Value scaleAddress) {
  frame.prefetch(rows, e.add(row, kRowsAhead));
  Value floats = frame.loadFloats(rows, row);
  Value squares = vector::ReductionOp::create(e, vector::CombiningKind::ADD,
                                              multiplyFloats(floats, floats),
                                              arith::FastMathFlags::reassoc);
  auto [factor, scale] = getFactorAndScale(math::SqrtOp::create(e, squares));
  e.store(scale, scaleAddress);
  return e.resize(round(floats, e.splat(factor, rows.channels)),
                  e.getI16Type());
}

/// Writes a query or a key, filled up with a zero to whole words.
void ShortKernel::stageRow(const Rows &rows, Value row, Value address,
                           Value scaleAddress) {
  if (rows.channels % 2 != 0)
    e.store(arith::ConstantIntOp::create(e, 0, 32),
            e.advance(address, word, e.index(rowWords - 1)));
  e.store(roundRow(rows, row, scaleAddress), address);
}

/// The queries past the end repeat the last.
AttentionTasks::Range ShortKernel::startPanel() {
  e.loop(e.index(0), e.index(width), 1, [&](Value number) {
    stageRow(batch.queries, clampQuery(number),
             locate(scores, number, rowWords),
             e.advance(getRow(Scale), f32, number));
  });
  transpose(scores, getQueries(), width, rowWords);
  e.store(frame.constant(-FLT_MAX, width), getRow(Peak));
  e.store(frame.constant(0, width), getRow(Total));
  e.loop(e.index(0), e.index(batch.values.channels), 1, [&](Value channel) {
    e.store(frame.constant(0, width), locate(getSums(), channel));
  });
  AttentionTasks::Range open = findOpenKeys();
  e.store(open.begin, getRow(Begin));
  e.store(open.end, getRow(End));
  return open;
}

void ShortKernel::stageChunk(Value first, Value count) {
  e.loop(e.index(0), count, 1, [&](Value key) {
    stageRow(batch.keys, e.add(first, key), locate(keys, key, rowWords),
             e.advance(keyScales, f32, key));
  });
  e.loop(e.index(0), e.ceilDiv(count, 2), 1, [&](Value step) {
    Values pair = llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t i) {
      Value key = e.min(e.add(e.mul(step, 2), i), e.add(count, -1));
      return roundRow(batch.values, e.add(first, key),
                      e.advance(valueScales, f32, key));
    });
    e.store(interleave(pair), locate(values, step, batch.values.channels));
  });
}

/// The keys past the end repeat the last.
void ShortKernel::multiplyKeys(Value begin, Value end) {
  Values zeros(tileRows,
               e.splat(arith::ConstantIntOp::create(e, 0, 32), width));
  e.loop(begin, end, tileRows, [&](Value key) {
    Values rows = llvm::map_to_vector(llvm::seq(tileRows), [&](int64_t row) {
      return locate(keys, e.min(e.add(key, row), e.add(end, -1)), rowWords);
    });
    Values tile = multiply(instruction, zeros, getQueries(), e.index(rowWords),
                           rows, e.index(1));
    for (int64_t row = 0; row < tileRows; ++row)
      e.store(tile[row], locate(scores, e.add(key, row)));
  });
}

/// Rounds the weights in `scores`, whose sum is `mass`. It scales the panel's
/// sums by `decay` before it adds to them.
void ShortKernel::addValues(Value begin, Value end, Value decay, Value mass) {
  auto [factor, scale] = getFactorAndScale(mass);
  e.store(frame.constant(0, width), locate(scores, end));
  Value firstStep = e.div(begin, 2), endStep = e.ceilDiv(end, 2);
  e.loop(firstStep, endStep, 1, [&](Value step) {
    Values pair = llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t i) {
      Value weights =
          e.load(locate(scores, e.add(e.mul(step, 2), i)), f32, width);
      return e.resize(round(weights, factor), e.getI16Type());
    });
    e.store(interleave(pair), locate(scores, step));
  });

  int64_t channels = batch.values.channels;
  Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32), width);
  auto addTile = [&](Value channel, int64_t height) {
    Values rows = llvm::map_to_vector(llvm::seq(height), [&](int64_t row) {
      return e.advance(locate(values, firstStep, channels, row), word, channel);
    });
    Values tile =
        multiply(instruction, Values(height, zeros), locate(scores, firstStep),
                 e.sub(endStep, firstStep), rows, e.index(channels));
    for (int64_t row = 0; row < height; ++row) {
      Value address = locate(getSums(), e.add(channel, row));
      Value earlier = multiplyFloats(e.load(address, f32, width), decay);
      Value own = arith::SIToFPOp::create(e, earlier.getType(), tile[row]);
      e.store(LLVM::FMulAddOp::create(e, own, scale, earlier), address);
    }
  };
  e.forEachVector(e.index(0), e.index(channels), e.index(channels), tileRows,
                  addTile);
}

/// `begin` is even. Both it and `end` count from `first`, the start of the
/// chunk.
void ShortKernel::addChunk(Value first, Value begin, Value end) {
  multiplyKeys(begin, end);
  Value queryScales = e.load(getRow(Scale), f32, width),
        lastPeak = e.load(getRow(Peak), f32, width);
  Value peak = e.loop(
      begin, end, 1, lastPeak, [&](Value key, ValueRange largest) -> Values {
        Value address = locate(scores, key);
        Value sums = arith::SIToFPOp::create(e, queryScales.getType(),
                                             e.load(address, word, width));
        Value own = score(multiplyFloats(multiplyFloats(sums, queryScales),
                                         loadScale(keyScales, key)),
                          e.add(first, key));
        e.store(own, address);
        return {frame.maximum(largest[0], own)};
      })[0];
  Value decay = frame.power(lastPeak, peak);
  Value total = multiplyFloats(e.load(getRow(Total), f32, width), decay);
  Values totals =
      e.loop(begin, end, 1, {total, frame.constant(0, width)},
             [&](Value key, ValueRange partial) -> Values {
               Value address = locate(scores, key);
               Value powers = frame.power(e.load(address, f32, width), peak);
               Value weights =
                   multiplyFloats(powers, loadScale(valueScales, key));
               e.store(weights, address);
               return {arith::AddFOp::create(e, partial[0], powers),
                       arith::AddFOp::create(e, partial[1], weights)};
             });
  e.store(peak, getRow(Peak));
  e.store(totals[0], getRow(Total));
  addValues(begin, end, decay, totals[1]);
}

void ShortKernel::finishPanel() {
  Value factor = frame.invert(e.load(getRow(Total), f32, width));
  e.loop(e.index(0), e.index(batch.values.channels), 1, [&](Value channel) {
    Value address = locate(getSums(), channel);
    e.store(multiplyFloats(e.load(address, f32, width), factor), address);
  });
  storeRows(getSums(), scores);
}

void ShortKernel::emit() {
  auto max = [&](Value lhs, Value rhs) {
    return e.createOrFold<arith::MaxSIOp>(lhs, rhs);
  };
  Values all = forEachPanel(
      {frame.numKeys, e.index(0)}, [&](ValueRange range) -> Values {
        auto [begin, end] = startPanel();
        return {e.min(range[0], begin), max(range[1], end)};
      });
  e.loop(all[0], all[1], kChunkKeys, [&](Value first) {
    Value count = e.min(e.sub(all[1], first), kChunkKeys);
    stageChunk(first, count);
    forEachPanel({}, [&](ValueRange) {
      auto getBound = [&](Row row) {
        return e.sub(e.load(getRow(row), e.getIndexType(), 1), first);
      };
      Value begin = max(getBound(Begin), e.index(0)),
            end = e.min(getBound(End), count);
      e.branch(e.less(begin, end),
               [&] { addChunk(first, e.sub(begin, e.rem(begin, 2)), end); });
      return Values();
    });
  });
  forEachPanel({}, [&](ValueRange) {
    finishPanel();
    return Values();
  });
}

void cpu::emitAttentionShorts(AttentionTasks &frame) {
  frame.forEachBlock(kTaskQueries,
                     [&](const AttentionFrame::Batch &batch, Value firstQuery) {
                       ShortKernel(frame, batch, firstQuery).emit();
                     });
}
