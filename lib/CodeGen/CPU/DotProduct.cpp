//===- DotProduct.cpp - Rows times a panel of packed weights --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DotProduct.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Enough instructions to hide the cost of the loop around them.
static constexpr int64_t kDotsPerIteration = 16;
static constexpr int64_t kMaxUnroll = 8;
/// A core with four pipes for matrices has few slots to spare for the loop.
static constexpr int64_t kJoinedUnroll = 4;
/// Each row takes a general register for its address.
static constexpr int64_t kMaxTileRows = 8;
static constexpr int64_t kPassingRegisters = 4;
/// One row takes the weights as fast as memory gives them. On Zen 3, which has
/// no VNNI, it is a sixth slower if it prefetches a whole page ahead.
static constexpr int64_t kSingleRowPrefetchBytes = 256;

DotProduct::DotProduct(Emitter &e, const Target &target,
                       DotInstruction instruction, Operands operands)
    : e(e), numRegisters(target.numVectorRegisters), instruction(instruction),
      operands(operands),
      lanes(std::gcd(target.vectorBits / instruction.sumBits / instruction.rows,
                     operands.width)),
      vectorsPerRow(operands.width / lanes) {}

int64_t DotProduct::chooseTileRows(Value rows) const {
  // Beside the sums: the weights, a broadcast input and a product. A run needs
  // those for each of its steps.
  int64_t others = (vectorsPerRow + 2) * operands.runSteps;
  if (instruction.saturates() && operands.runSteps == 1)
    ++others;
  int64_t most = (numRegisters - others) / vectorsPerRow;
  // On Arm the inputs stay in registers, and the weights pass through a few.
  if (instruction.indexesLanes || instruction.rows > 1)
    most = (numRegisters - kPassingRegisters) / (vectorsPerRow + 1) *
           instruction.rows;
  most = std::clamp<int64_t>(most, 1, kMaxTileRows);

  int64_t total = getConstantIntValue(rows).value_or(0);
  if (total == 0)
    return most;
  return llvm::divideCeilSigned(total, llvm::divideCeilSigned(total, most));
}

Values DotProduct::getZeros(int64_t rows) {
  Type type = Emitter::withLanes(operands.sums, lanes * instruction.rows);
  return Values(llvm::divideCeilSigned(rows, instruction.rows) * vectorsPerRow,
                arith::ConstantOp::create(e, e.getZeroAttr(type)));
}

Values DotProduct::loadStarts(ArrayRef<Value> addresses) {
  Values sums;
  for (Value address : addresses)
    sums.append(vectorsPerRow,
                e.splat(e.load(address, operands.sums, 1), lanes));
  return sums;
}

Value DotProduct::toOperands(Value values, bool isSigned) {
  if (instruction.isFloat)
    return values;
  return e.resize(values, e.getIntegerType(instruction.operandBits), isSigned);
}

Value DotProduct::broadcast(Value row, int64_t step) {
  int64_t depth = instruction.depth;
  Value values = e.load(e.advance(row, operands.input, e.index(step * depth)),
                        operands.input, depth);
  auto repeat = llvm::map_to_vector(llvm::seq(lanes * depth),
                                    [&](int64_t lane) { return lane % depth; });
  values = depth == 1 ? e.splat(values, lanes)
                      : vector::ShuffleOp::create(e, values, values, repeat);
  return toOperands(values, operands.isInputSigned);
}

Values DotProduct::loadWeights(Value panel, int64_t step) {
  int64_t size = lanes * instruction.depth;
  auto elementSize = static_cast<int64_t>(getElementSize(operands.weights));
  return llvm::map_to_vector(llvm::seq(vectorsPerRow), [&](int64_t vector) {
    int64_t offset = (step * vectorsPerRow + vector) * size;
    Value pointer = e.advance(panel, operands.weights, e.index(offset));
    if (prefetchBytes && offset * elementSize % kCacheLineBytes == 0)
      e.prefetch(pointer, prefetchBytes);
    Value weights = toOperands(e.load(pointer, operands.weights, size),
                               /*isSigned=*/true);
    return operands.pairing ? operands.pairing->addOffset(e, weights, step)
                            : weights;
  });
}

/// Puts one step of a `pair` of rows side by side. A row without a partner
/// repeats.
Value DotProduct::joinRows(ArrayRef<Value> rows, int64_t pair, int64_t step) {
  auto load = [&](int64_t row) {
    return e.load(e.advance(rows[std::min(row, std::ssize(rows) - 1)],
                            operands.input, e.index(step * instruction.depth)),
                  operands.input, instruction.depth);
  };
  return e.concatenate({load(2 * pair), load(2 * pair + 1)});
}

Values DotProduct::multiply(ValueRange sums, Value panel, int64_t numSteps,
                            RegisterTile::RowFn loadRow) {
  RegisterTile tile{.instruction = instruction,
                    .areColumnsFirst = instruction.indexesLanes,
                    .runSteps = operands.runSteps,
                    .holdsRun = true,
                    .isPaired = operands.pairing.has_value()};
  return tile.multiply(
      e, sums, numSteps, [&](int64_t step) { return loadWeights(panel, step); },
      loadRow);
}

Values DotProduct::accumulate(ValueRange sums, ArrayRef<Value> rows,
                              Value panel, Value numSteps, Value upcoming) {
  llvm::SaveAndRestore distance(prefetchBytes);
  if (rows.size() == 1 && instruction.saturates())
    prefetchBytes = kSingleRowPrefetchBytes;
  int64_t wanted =
      std::clamp<int64_t>(kDotsPerIteration / std::ssize(sums), 1, kMaxUnroll);
  if (instruction.indexesLanes)
    wanted = std::max(wanted, kIndexedLanes);
  int64_t unroll = std::max<int64_t>(
      operands.pairing ? cpu::Pairing::kPeriod : operands.runSteps,
      std::gcd(getConstantIntValue(numSteps).value_or(1),
               llvm::bit_floor<uint64_t>(wanted)));
  int64_t fetchedPerStep = llvm::divideCeilSigned(
      instruction.depth * operands.width *
          static_cast<int64_t>(getElementSize(operands.weights)),
      kFetchingTiles);
  return e.loop(
      e.index(0), numSteps, unroll, sums, [&](Value first, ValueRange carried) {
        for (int64_t byte = 0; upcoming && byte < unroll * fetchedPerStep;
             byte += kCacheLineBytes)
          e.prefetch(
              e.advance(upcoming, e.getI8Type(), e.mul(first, fetchedPerStep)),
              byte, /*level=*/2);
        Value offset = e.mul(first, instruction.depth);
        Values inputs = llvm::map_to_vector(rows, [&](Value row) {
          return e.advance(row, operands.input, offset);
        });
        Value weights =
            e.advance(panel, operands.weights, e.mul(offset, operands.width));
        return multiply(
            carried, weights, unroll, [&](int64_t step, int64_t row) {
              if (instruction.rows > 1)
                return joinRows(inputs, row, step);
              return instruction.indexesLanes
                         ? broadcastLane(e, inputs[row], step, unroll)
                         : broadcast(inputs[row], step);
            });
      });
}

int64_t DotProduct::getJoinedBytes(int64_t rows) const {
  if (instruction.rows == 1 || rows <= instruction.rows)
    return 0;
  return llvm::divideCeilSigned(rows, instruction.rows) * instruction.rows *
         instruction.depth;
}

Value DotProduct::join(ArrayRef<Value> rows, Value numSteps, Value buffer) {
  return e.loop(e.index(0), numSteps, 1, buffer, [&](Value step, Values next) {
    Values inputs = llvm::map_to_vector(rows, [&](Value row) {
      return e.advance(row, operands.input, e.mul(step, instruction.depth));
    });
    for (int64_t pair = 0; 2 * pair < std::ssize(rows); ++pair) {
      e.store(joinRows(inputs, pair, 0), next[0]);
      next[0] =
          e.advance(next[0], operands.input, e.index(2 * instruction.depth));
    }
    return next;
  })[0];
}

Values DotProduct::accumulateJoined(ValueRange sums, Value buffer, Value panel,
                                    int64_t numSteps) {
  // Several rows share each weight, so the hardware's prefetcher keeps up.
  llvm::SaveAndRestore withoutPrefetches(prefetchBytes, int64_t{0});
  int64_t unroll = std::gcd(numSteps, kJoinedUnroll),
          numPairs = std::ssize(sums) / vectorsPerRow,
          size = 2 * instruction.depth;
  return e.loop(
      e.index(0), e.index(numSteps), unroll, sums,
      [&](Value first, ValueRange carried) {
        Value inputs =
            e.advance(buffer, operands.input, e.mul(first, numPairs * size));
        Value weights =
            e.advance(panel, operands.weights,
                      e.mul(first, instruction.depth * operands.width));
        return multiply(
            carried, weights, unroll, [&](int64_t step, int64_t pair) {
              Value offset = e.index((step * numPairs + pair) * size);
              return e.load(e.advance(inputs, operands.input, offset),
                            operands.input, size);
            });
      });
}

void DotProduct::store(ValueRange sums, int64_t rows, Value buffer,
                       int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    ValueRange own = sums.drop_front(row / instruction.rows * vectorsPerRow);
    for (int64_t vector = 0; vector < vectorsPerRow;
         vector += instruction.rows) {
      Value values = own[vector];
      // Two matrices have a register's worth of one row between them.
      if (int64_t first = row % 2 * lanes; instruction.rows > 1)
        values = vector::ShuffleOp::create(
            e, values, own[vector + 1],
            ArrayRef{first, first + 1, first + 4, first + 5});
      e.store(values, e.advance(buffer, operands.sums,
                                e.index(row * pitch + vector * lanes)));
    }
  }
}
