//===- AttentionTiles.cpp - Attention in floats or bytes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A task is one panel. The keys go by in *chunks*. If the probabilities are the
// weights, the sums are scaled down whenever the largest score rises, and
// normalized at the end. To be rounded, a probability needs its whole row
// first. Then a chunk is long, and a row that is longer still is gone through
// twice.

#include "AttentionPanel.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionTasks;

using Values = Emitter::Values;
using Rows = AttentionFrame::Rows;

/// The scores of a long chunk stay in the L2 cache.
static constexpr int64_t kLongChunkKeys = 32 * cpu::AttentionPanel::kBlockSteps;
/// An instruction on bytes takes the panel as unsigned, and the rest as signed.
static constexpr int64_t kMiddle = 128;

namespace {

class TileKernel : cpu::AttentionPanel {
public:
  TileKernel(AttentionTasks &frame, const AttentionFrame::Batch &batch);
  void emit(Value firstQuery);

private:
  DotInstruction chooseInstruction(EncodingAttr params) const;

  /// Such keys and values need no converting, and are broadcast where they lie.
  bool isReadInPlace(const Rows &rows) const {
    return rows.elements.elementType == f32;
  }
  int64_t getZeroPoint(const Rows &rows, const DotInstruction &instruction,
                       bool isPanel);
  Value loadOperands(const Rows &rows, Value row,
                     const DotInstruction &instruction, bool isPanel);
  Value stageRow(const Rows &rows, Value row, bool isPanel, Value address);

  void stageQueries();
  void multiplyKeys(Value first, Value count);
  Value roundWeights(Value count, Value factor, Value total);
  View stageValues(Value first, Value last, Value numSteps);
  void addValues(Value first, Value count, Value decay);
  Values addChunk(Value first, Value count, ValueRange carried, Value isSumming,
                  Value isWeighing);
  void storeResults(Value total, Value weightTotal);

  /// Those of the two products.
  DotInstruction scoring, weighing;
  bool rounds;
  /// The words in a row of the queries or of the keys.
  int64_t rowWords;
  int64_t chunkKeys;

  // Rows of `width` words: one for each word of a query, key of the chunk and
  // channel of the result.
  Value queries, scores, sums;
  /// The rows that are being broadcast or transposed.
  Value staged;
  /// What the zero points add to the sums of each query.
  Value queryTerms;
};

} // namespace

TileKernel::TileKernel(AttentionTasks &frame,
                       const AttentionFrame::Batch &batch)
    : AttentionPanel(frame, batch),
      scoring(chooseInstruction(batch.keys.params)),
      weighing(chooseInstruction(batch.values.params)),
      rounds(!frame.op.getWeight().empty()),
      rowWords(llvm::divideCeilSigned(batch.keys.channels, scoring.depth)),
      chunkKeys(rounds ? kLongChunkKeys : kBlockSteps),
      queries(e.reserveInTask(word, rowWords * width)),
      scores(e.reserveInTask(word, (chunkKeys + tileRows) * width)),
      sums(e.reserveInTask(word, batch.values.channels * width)),
      staged(e.reserveInTask(
          word, kBlockSteps * std::max(rowWords, batch.values.channels))) {}

/// Saturation can be ruled out only for constants, so AVX2 takes 16 bits. So
/// does Arm, as the probabilities are unsigned.
DotInstruction TileKernel::chooseInstruction(EncodingAttr params) const {
  if (!params)
    return frame.target.selectInstruction(f32, 32);
  const DotInstruction *bytes = frame.target.getByteInstruction();
  return bytes && bytes->takesUnsigned && !bytes->saturates()
             ? *bytes
             : frame.target.selectInstruction(word, 16);
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

/// That of what `loadOperands` gives.
int64_t TileKernel::getZeroPoint(const Rows &rows,
                                 const DotInstruction &instruction,
                                 bool isPanel) {
  if (!instruction.isBytes())
    return 0;
  return rows.params.getGrid().zeroPoint +
         (rows.params.getIsSigned() ? kMiddle : 0) - (isPanel ? 0 : kMiddle);
}

Value TileKernel::loadOperands(const Rows &rows, Value row,
                               const DotInstruction &instruction,
                               bool isPanel) {
  if (!isPanel)
    frame.prefetch(rows, e.add(row, kRowsAhead));
  if (instruction.isFloat)
    return frame.loadFloats(rows, row);
  Value codes = e.resize(frame.loadRow(rows, row),
                         e.getIntegerType(instruction.operandBits),
                         rows.params.getIsSigned());
  int64_t shift = getZeroPoint(rows, instruction, isPanel) -
                  rows.params.getGrid().zeroPoint;
  return e.add(codes, e.constantLike(codes, instruction.isBytes()
                                                ? static_cast<int8_t>(shift)
                                                : shift));
}

/// Writes a query or a key, filled up with zeros to whole words. For bytes, it
/// returns their sum.
Value TileKernel::stageRow(const Rows &rows, Value row, bool isPanel,
                           Value address) {
  Value operands = loadOperands(rows, row, scoring, isPanel);
  if (rows.channels % scoring.depth != 0)
    e.store(arith::ConstantIntOp::create(e, 0, 32),
            e.advance(address, word, e.index(rowWords - 1)));
  e.store(operands, address);
  if (!scoring.isBytes())
    return {};
  // LLVM has a short way to add up unsigned bytes.
  if (!isPanel)
    operands = e.add(operands, e.constantLike(operands, INT8_MIN));
  Value sum =
      vector::ReductionOp::create(e, vector::CombiningKind::ADD,
                                  e.resize(operands, word, /*isSigned=*/false));
  return isPanel ? sum
                 : e.sub(sum, e.constantLike(sum, kMiddle * rows.channels));
}

//===----------------------------------------------------------------------===//
// Scores
//===----------------------------------------------------------------------===//

/// The queries past the end repeat the last.
void TileKernel::stageQueries() {
  Value totals = e.reserveInTask(word, width);
  e.loop(e.index(0), e.index(width), 1, [&](Value number) {
    Value address = locate(staged, number, rowWords);
    if (Value sum = stageRow(batch.queries, clampQuery(number),
                             /*isPanel=*/true, address))
      e.store(sum, e.advance(totals, word, number));
  });
  transpose(staged, queries, width, rowWords);
  queryTerms = arith::ConstantOp::create(
      e, e.getZeroAttr(VectorType::get(width, getSumType(scoring))));
  if (scoring.isBytes()) {
    Value own = e.load(totals, word, width);
    own =
        e.sub(own, e.constantLike(own, batch.queries.channels *
                                           getZeroPoint(batch.queries, scoring,
                                                        /*isPanel=*/true)));
    queryTerms =
        e.mul(own, e.constantLike(own, -getZeroPoint(batch.keys, scoring,
                                                     /*isPanel=*/false)));
  }
}

/// The keys past the end repeat the last.
void TileKernel::multiplyKeys(Value first, Value count) {
  int64_t zeroPoint = getZeroPoint(batch.queries, scoring, /*isPanel=*/true);
  Value last = e.add(e.add(first, count), -1);
  e.loop(e.index(0), count, tileRows, [&](Value offset) {
    Values tile, rows;
    for (int64_t row = 0; row < tileRows; ++row) {
      Value key = e.min(e.add(e.add(first, offset), row), last), sum;
      if (isReadInPlace(batch.keys)) {
        frame.prefetch(batch.keys, e.add(key, kRowsAhead));
        rows.push_back(e.getAddress(batch.keys.elements, {key, key}));
      } else {
        rows.push_back(locate(staged, e.index(row), rowWords));
        sum = stageRow(batch.keys, key, /*isPanel=*/false, rows.back());
      }
      tile.push_back(
          sum ? e.sub(
                    queryTerms,
                    e.splat(e.mul(sum, e.constantLike(sum, zeroPoint)), width))
              : queryTerms);
    }
    tile =
        multiply(scoring, tile, queries, e.index(rowWords), rows, e.index(1));
    for (int64_t row = 0; row < tileRows; ++row)
      e.store(tile[row], locate(scores, e.add(offset, row)));
  });
}

//===----------------------------------------------------------------------===//
// Weighted sums
//===----------------------------------------------------------------------===//

/// Turns the powers into the words of the weights, in place. For bytes, it adds
/// those to `total`.
Value TileKernel::roundWeights(Value count, Value factor, Value total) {
  for (int64_t row = 0; row + 1 < weighing.depth; ++row)
    e.store(frame.constant(0, width), locate(scores, e.add(count, row)));
  return e.loop(
      e.index(0), e.ceilDiv(count, weighing.depth), 1, total,
      [&](Value step, Values carried) {
        Values weights;
        for (int64_t i = 0; i < weighing.depth; ++i) {
          Value powers =
              e.load(locate(scores, e.add(e.mul(step, weighing.depth), i)), f32,
                     width);
          Value probabilities = arith::MulFOp::create(e, powers, factor);
          weights.push_back(e.emitBody(frame.op.getWeight().front(),
                                       probabilities, {}, {0, width})[0]);
          // No probability is negative, so this fits an unsigned byte.
          if (EncodingAttr params = frame.op.getWeightParamsAttr())
            weights.back() =
                e.sub(weights.back(),
                      e.constantLike(
                          weights.back(),
                          static_cast<int8_t>(params.getGrid().zeroPoint)));
          if (weighing.isBytes())
            carried[0] = e.add(
                carried[0], e.resize(weights.back(), word, /*isSigned=*/false));
        }
        e.store(interleave(weights), locate(scores, step));
        return carried;
      })[0];
}

/// Gives the words of the values from `first` on, by step.
View TileKernel::stageValues(Value first, Value last, Value numSteps) {
  const View &stored = batch.values.elements;
  if (isReadInPlace(batch.values))
    return {e.getAddress(stored, {first, first}),
            word,
            {stored.strides[AttentionFrame::Key]},
            {}};
  int64_t channels = batch.values.channels;
  e.loop(e.index(0), numSteps, 1, [&](Value step) {
    Value key = e.add(first, e.mul(step, weighing.depth));
    Values rows =
        llvm::map_to_vector(llvm::seq(weighing.depth), [&](int64_t i) {
          return loadOperands(batch.values, e.min(e.add(key, i), last),
                              weighing, /*isPanel=*/false);
        });
    e.store(interleave(rows), locate(staged, step, channels));
  });
  return {staged, word, {e.index(channels)}, {}};
}

/// Scales the sums by `decay`, if there is one, before it adds to them.
void TileKernel::addValues(Value first, Value count, Value decay) {
  int64_t channels = batch.values.channels;
  Value last = e.add(e.add(first, count), -1);
  Value allSteps = e.ceilDiv(count, weighing.depth);
  e.loop(e.index(0), allSteps, kBlockSteps, [&](Value firstStep) {
    Value numSteps = e.min(e.sub(allSteps, firstStep), kBlockSteps);
    View values = stageValues(e.add(first, e.mul(firstStep, weighing.depth)),
                              last, numSteps);
    auto addTile = [&](Value channel, int64_t height) {
      Values tile, rows;
      for (int64_t row = 0; row < height; ++row) {
        rows.push_back(e.advance(values.pointer, word, e.add(channel, row)));
        Value own = e.load(locate(sums, e.add(channel, row)),
                           getSumType(weighing), width);
        tile.push_back(decay ? arith::MulFOp::create(e, own, decay) : own);
      }
      tile = multiply(weighing, tile, locate(scores, firstStep), numSteps, rows,
                      values.strides[0]);
      for (int64_t row = 0; row < height; ++row)
        e.store(tile[row], locate(sums, e.add(channel, row)));
    };
    e.forEachVector(e.index(0), e.index(channels), e.index(channels), tileRows,
                    addTile);
  });
}

/// This carries the largest score, the sum of the powers and that of the
/// rounded weights.
Values TileKernel::addChunk(Value first, Value count, ValueRange carried,
                            Value isSumming, Value isWeighing) {
  multiplyKeys(first, count);
  auto sweep = [&](Value start, function_ref<Value(Value, Value)> step) {
    return e.loop(e.index(0), count, 1, start,
                  [&](Value offset, ValueRange partial) -> Values {
                    return {step(partial[0], offset)};
                  })[0];
  };
  Value peak = sweep(carried[0], [&](Value largest, Value offset) {
    Value address = locate(scores, offset);
    Value own = score(e.load(address, getSumType(scoring), width),
                      e.add(first, offset));
    e.store(own, address);
    return frame.maximum(largest, own);
  });
  Value decay = frame.power(carried[0], peak);
  Value total = sweep(arith::MulFOp::create(e, carried[1], decay),
                      [&](Value partial, Value offset) -> Value {
                        Value address = locate(scores, offset);
                        Value powers =
                            frame.power(e.load(address, f32, width), peak);
                        e.store(powers, address);
                        return arith::AddFOp::create(e, partial, powers);
                      });
  if (!rounds) {
    addValues(first, count, decay);
    return {peak, total, carried[2]};
  }
  total = arith::SelectOp::create(e, isSumming, total, carried[1]);
  count = arith::SelectOp::create(e, isWeighing, count, e.index(0));
  Value weightTotal = roundWeights(count, frame.invert(total), carried[2]);
  addValues(first, count, /*decay=*/{});
  return {peak, total, weightTotal};
}

void TileKernel::storeResults(Value total, Value weightTotal) {
  int64_t channels = batch.values.channels;
  Value factor = frame.invert(total);
  Value excess =
      e.mul(weightTotal,
            e.constantLike(weightTotal, getZeroPoint(batch.values, weighing,
                                                     /*isPanel=*/false)));
  e.loop(e.index(0), e.index(channels), 1, [&](Value channel) {
    Value own = e.load(locate(sums, channel), getSumType(weighing), width);
    if (!rounds)
      own = arith::MulFOp::create(e, own, factor);
    e.store(weighing.isFloat ? own : e.sub(own, excess), locate(sums, channel));
  });
  storeRows(sums, staged);
}

void TileKernel::emit(Value firstQuery) {
  selectQueries(firstQuery);
  stageQueries();
  Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32), width);
  e.loop(e.index(0), e.index(batch.values.channels), 1,
         [&](Value channel) { e.store(zeros, locate(sums, channel)); });
  AttentionTasks::Range keys = findOpenKeys();

  Value passes = e.index(1);
  if (rounds)
    passes = arith::SelectOp::create(
        e, e.less(e.index(chunkKeys), e.sub(keys.end, keys.begin)), e.index(2),
        passes);
  Values start = {frame.constant(-FLT_MAX, width), frame.constant(0, width),
                  zeros};
  Values last =
      e.loop(e.index(0), passes, 1, start, [&](Value pass, ValueRange outer) {
        Value isFirst = e.equal(pass, 0),
              isLast = e.equal(e.sub(passes, pass), 1);
        return e.loop(keys.begin, keys.end, chunkKeys, outer,
                      [&](Value first, ValueRange carried) {
                        return addChunk(
                            first, e.min(e.sub(keys.end, first), chunkKeys),
                            carried, isFirst, isLast);
                      });
      });
  storeResults(last[1], last[2]);
}

void cpu::emitAttentionTiles(AttentionTasks &frame) {
  frame.forEachBlock(AttentionPanel::kVectors * frame.lanes,
                     [&](const AttentionFrame::Batch &batch, Value firstQuery) {
                       TileKernel(frame, batch).emit(firstQuery);
                     });
}
