//===- AttentionTiles.cpp - Attention for a panel of queries --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A task takes as many queries as two registers have lanes. In both products
// they are the panel, and the keys and the values are broadcast. So the softmax
// runs down the lanes, and never across them:
//
//                    queries                        queries
//   broadcast key  [ scores  ]    broadcast channel  [ sums ]
//    ...                           of a value
//
// All buffers are on the stack, and hold 32-bit *words*: a float, or as many
// codes as an instruction multiplies in one lane.
//
// The keys go by in *chunks*. If the probabilities are the weights, the sums
// are scaled down whenever the largest score rises, and normalized at the end.
// To be rounded, a probability needs its whole row first. Then a chunk is long,
// and a row that is longer still is gone through twice.

#include "AttentionFrame.h"
#include "DotProduct.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cfloat>
#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionFrame;

using Values = Emitter::Values;
using Rows = AttentionFrame::Rows;

static constexpr int64_t kVectors = 2;
/// The words of keys that the second product takes at once. Their values and
/// weights stay in the L1 cache, and any height of a tile divides it.
static constexpr int64_t kBlockSteps = 48;
/// The scores of a long chunk stay in the L2 cache.
static constexpr int64_t kLongChunkKeys = 32 * kBlockSteps;
/// Rows that lie far apart share few sets of the L1 cache, so more would evict
/// one another.
static constexpr int64_t kRowsAhead = 8;
/// An instruction on bytes takes the panel as unsigned, and the rest as signed.
static constexpr int64_t kMiddle = 128;

namespace {

class TileKernel {
public:
  TileKernel(AttentionFrame &frame, const AttentionFrame::Batch &batch,
             Value firstQuery);
  void emit();

private:
  DotInstruction chooseInstruction(EncodingAttr params) const;
  Type getSumType(const DotInstruction &instruction) {
    return instruction.isFloat ? f32 : word;
  }
  Value locate(Value buffer, Value row, int64_t pitch, int64_t column = 0) {
    return e.advance(buffer, word, e.add(e.mul(row, pitch), column));
  }
  /// The same for a buffer with a word for each query.
  Value locate(Value buffer, Value row) { return locate(buffer, row, width); }
  Value clampQuery(Value number) {
    return e.min(e.add(firstQuery, number), e.add(frame.numQueries, -1));
  }

  /// Such keys and values need no converting, and are broadcast where they lie.
  bool isReadInPlace(const Rows &rows) const {
    return rows.elements.elementType == f32;
  }
  int64_t getZeroPoint(const Rows &rows, const DotInstruction &instruction,
                       bool isPanel);
  Value loadOperands(const Rows &rows, Value row,
                     const DotInstruction &instruction, bool isPanel);
  Value stageRow(const Rows &rows, Value row, bool isPanel, Value address);
  Value interleave(ValueRange rows);
  void transpose(Value source, Value target, int64_t rows, int64_t columns);
  Values multiply(const DotInstruction &instruction, ValueRange sums,
                  Value panel, Value numSteps, ValueRange rows,
                  Value stepStride);

  void stageQueries();
  Value gather(const View &view, Value key);
  Value score(Value sums, Value key);
  void multiplyKeys(Value first, Value count);
  Value roundWeights(Value count, Value factor, Value total);
  View stageValues(Value first, Value last, Value numSteps);
  void addValues(Value first, Value count, Value decay);
  Values addChunk(Value first, Value count, ValueRange carried, Value isSumming,
                  Value isWeighing);
  void storeResults(Value total, Value weightTotal);

  Emitter &e;
  AttentionFrame &frame;
  const AttentionFrame::Batch &batch;
  Value firstQuery;
  Type f32, word;
  int64_t lanes, width, tileRows;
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
  /// The extras that are the same for all keys; null for the others.
  Values queryExtras;
};

} // namespace

TileKernel::TileKernel(AttentionFrame &frame,
                       const AttentionFrame::Batch &batch, Value firstQuery)
    : e(frame.e), frame(frame), batch(batch), firstQuery(firstQuery),
      f32(e.getF32Type()), word(e.getI32Type()), lanes(frame.lanes),
      width(kVectors * lanes),
      tileRows(frame.target.numVectorRegisters > 16 ? 8 : 6),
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

/// Joins the same lane of each of `rows` into a word.
Value TileKernel::interleave(ValueRange rows) {
  if (rows.size() == 1)
    return rows[0];
  Value joined;
  for (auto [number, row] : llvm::enumerate(rows)) {
    Value part = e.resize(row, word, /*isSigned=*/false);
    part = e.createOrFold<arith::ShLIOp>(
        part, e.constantLike(part, number * 32 / rows.size()));
    joined = joined ? arith::OrIOp::create(e, joined, part) : part;
  }
  return joined;
}

/// This takes squares of words. Interleaving a square's first half with its
/// second, once for each halving of its size, transposes it.
void TileKernel::transpose(Value source, Value target, int64_t rows,
                           int64_t columns) {
  int64_t size = std::gcd(std::gcd(rows, columns), lanes);
  e.loopNest(
      {e.index(rows / size), e.index(columns / size)}, {},
      [&](ArrayRef<Value> square, ValueRange) {
        auto locateRow = [&](Value buffer, Value down, Value across,
                             int64_t pitch, int64_t row) {
          return e.advance(locate(buffer, e.add(e.mul(down, size), row), pitch),
                           word, e.mul(across, size));
        };
        Values vectors;
        for (int64_t row = 0; row < size; ++row)
          vectors.push_back(
              e.load(locateRow(source, square[0], square[1], columns, row),
                     word, size));
        for (int64_t left = size; left > 1; left /= 2) {
          vectors =
              llvm::map_to_vector(llvm::seq(size), [&](int64_t row) -> Value {
                auto mask =
                    llvm::map_to_vector(llvm::seq(size), [&](int64_t lane) {
                      return lane % 2 * size + row % 2 * size / 2 + lane / 2;
                    });
                return vector::ShuffleOp::create(
                    e, vectors[row / 2], vectors[(row + size) / 2], mask);
              });
        }
        for (int64_t row = 0; row < size; ++row)
          e.store(vectors[row],
                  locateRow(target, square[1], square[0], rows, row));
        return Values();
      });
}

/// Takes and gives a row of sums for each of some `rows` of words.
Values TileKernel::multiply(const DotInstruction &instruction, ValueRange start,
                            Value panel, Value numSteps, ValueRange rows,
                            Value stepStride) {
  Type stored = getSumType(instruction);
  auto operands = VectorType::get(
      lanes * instruction.depth,
      instruction.isFloat ? f32 : e.getIntegerType(instruction.operandBits));
  Values registers;
  for (Value row : start)
    for (int64_t first = 0; first < width; first += lanes)
      registers.push_back(
          vector::ExtractStridedSliceOp::create(e, row, first, lanes, 1));
  registers = e.loop(
      e.index(0), numSteps, 1, registers, [&](Value step, ValueRange carried) {
        Values columns, next;
        for (int64_t first = 0; first < width; first += lanes)
          columns.push_back(e.createOrFold<vector::BitCastOp>(
              operands,
              e.load(locate(panel, step, width, first), stored, lanes)));
        for (Value row : rows) {
          Value own = e.splat(
              e.load(e.advance(row, word, e.mul(step, stepStride)), stored, 1),
              lanes);
          own = e.createOrFold<vector::BitCastOp>(operands, own);
          for (Value column : columns)
            next.push_back(
                multiplyAdd(e, instruction, carried[next.size()], column, own));
        }
        return next;
      });
  return llvm::map_to_vector(llvm::seq(start.size()), [&](size_t row) {
    return e.concatenate(ArrayRef(registers).slice(kVectors * row, kVectors));
  });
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
  for (const View &view : batch.extras)
    queryExtras.push_back(isZeroInteger(view.strides[AttentionFrame::Key])
                              ? gather(view, e.index(0))
                              : Value());
}

Value TileKernel::gather(const View &view, Value key) {
  if (isZeroInteger(view.strides[AttentionFrame::Query]))
    return e.load(view, {e.index(0), key}, {});
  Values elements = llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) {
    return e.load(view, {clampQuery(e.index(lane)), key}, {});
  });
  return vector::FromElementsOp::create(
      e, VectorType::get(width, view.elementType), elements);
}

Value TileKernel::score(Value products, Value key) {
  Values extras = queryExtras;
  for (auto [extra, view] : llvm::zip_equal(extras, batch.extras))
    extra = extra ? extra : gather(view, key);
  Value numbers = e.min(e.countFrom(firstQuery, width),
                        e.splat(e.add(frame.numQueries, -1), width));
  return frame.score(products, numbers, key, extras, width);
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
  transpose(sums, staged, channels, width);
  e.loop(e.index(0), e.min(e.sub(frame.numQueries, firstQuery), width), 1,
         [&](Value number) {
           e.store(e.load(locate(staged, number, channels), word, channels),
                   locate(batch.result, e.add(firstQuery, number), channels));
         });
}

void TileKernel::emit() {
  stageQueries();
  Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32), width);
  e.loop(e.index(0), e.index(batch.values.channels), 1,
         [&](Value channel) { e.store(zeros, locate(sums, channel)); });
  Value nothing = e.createOrFold<arith::BitcastOp>(queryTerms.getType(), zeros);
  AttentionFrame::Range keys =
      frame.findOpenKeys(1, /*lanesAreQueries=*/true,
                         [&](Value key) { return score(nothing, key); });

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

void cpu::emitAttentionTiles(AttentionFrame &frame) {
  Emitter &e = frame.e;
  int64_t width = kVectors * frame.lanes;
  Value panels = e.ceilDiv(frame.numQueries, width);
  frame.forEachTask(
      panels, [&](const AttentionFrame::Batch &batch, Value number) {
        // Under a causal mask the last queries take longest, and so start
        // first.
        Value firstQuery = e.mul(e.sub(panels, e.add(number, 1)), width);
        TileKernel(frame, batch, firstQuery).emit();
      });
}
