//===- DotProduct.cpp - A tile of sums in registers -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DotProduct.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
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
/// The 32-bit lanes of a register of 128 bits.
static constexpr int64_t kIndexedLanes = 4;
static constexpr int64_t kPassingRegisters = 4;
/// One row takes the weights as fast as memory gives them. On Zen 3, which has
/// no VNNI, it is a sixth slower if it prefetches a whole page ahead.
static constexpr int64_t kSingleRowPrefetchBytes = 256;

Value quantopt::multiplyAdd(Emitter &e, const DotInstruction &instruction,
                            Value sums, Value inputs, Value weights) {
  Type type = sums.getType();
  if (instruction.takesSums && !instruction.intrinsic.empty())
    return e.callIntrinsic(instruction.intrinsic, type,
                           {sums, inputs, weights});
  if (!instruction.intrinsic.empty())
    return e.add(
        sums, e.callIntrinsic(instruction.intrinsic, type, {inputs, weights}));

  // Picks the same element from the `depth` that each lane has.
  auto select = [&](Value values, int64_t element) -> Value {
    if (instruction.depth == 1)
      return values;
    auto vector = dyn_cast<VectorType>(type);
    if (!vector)
      return vector::ExtractOp::create(e, values, element);
    auto mask = llvm::map_to_vector(
        llvm::seq(vector.getNumElements()),
        [&](int64_t lane) { return lane * instruction.depth + element; });
    return vector::ShuffleOp::create(e, values, values, mask);
  };
  if (instruction.isFloat) {
    for (int64_t element = 0; element < instruction.depth; ++element) {
      Value x = select(inputs, element);
      sums = LLVM::FMulAddOp::create(e, x, select(weights, element), sums);
    }
    return sums;
  }
  inputs =
      e.resize(inputs, getElementTypeOrSelf(type), !instruction.takesUnsigned);
  Value products = e.mul(inputs, e.resize(weights, getElementTypeOrSelf(type)));
  Value total = select(products, 0);
  for (int64_t element = 1; element < instruction.depth; ++element)
    total = e.add(total, select(products, element));
  return e.add(sums, total);
}

Value quantopt::addPairs(Emitter &e, const DotInstruction &instruction,
                         Value sums, Value pairs) {
  return e.add(sums, e.callIntrinsic(instruction.widening, sums.getType(),
                                     {pairs, e.constantLike(pairs, 1)}));
}

Value quantopt::broadcastLane(Emitter &e, Value pointer, int64_t index,
                              int64_t count) {
  int64_t first = index / kIndexedLanes * kIndexedLanes;
  int64_t size = std::min(kIndexedLanes, count - first);
  Value words = e.load(e.advance(pointer, e.getI32Type(), e.index(first)),
                       e.getI32Type(), size);
  words = size == 1 ? e.splat(words, kIndexedLanes)
                    : vector::ShuffleOp::create(
                          e, words, words,
                          SmallVector<int64_t>(kIndexedLanes, index - first));
  return vector::BitCastOp::create(
      e, VectorType::get(4 * kIndexedLanes, e.getI8Type()), words);
}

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
  // There the inputs stay in registers, and the weights pass through a few.
  if (holdsInputs())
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
    return toOperands(e.load(pointer, operands.weights, size),
                      /*isSigned=*/true);
  });
}

Values DotProduct::emitStep(ValueRange sums, ArrayRef<Value> rows, Value panel,
                            int64_t step) {
  Values columns = loadWeights(panel, step);
  Values next;
  for (Value row : rows) {
    Value inputs = broadcast(row, step);
    for (Value column : columns)
      next.push_back(
          multiplyAdd(e, instruction, sums[next.size()], inputs, column));
  }
  return next;
}

/// Puts one step of two rows side by side. A row without a partner repeats.
Values DotProduct::joinRows(ArrayRef<Value> rows, int64_t step) {
  auto load = [&](size_t row) {
    return e.load(e.advance(rows[std::min(row, rows.size() - 1)],
                            operands.input, e.index(step * instruction.depth)),
                  operands.input, instruction.depth);
  };
  Values pairs;
  for (size_t row = 0; row < rows.size(); row += 2)
    pairs.push_back(e.concatenate({load(row), load(row + 1)}));
  return pairs;
}

Values DotProduct::emitStepByColumns(ValueRange sums, ArrayRef<Value> inputs,
                                     Value panel, int64_t step) {
  Values next = sums;
  for (auto [vector, column] : llvm::enumerate(loadWeights(panel, step))) {
    for (auto [row, own] : llvm::enumerate(inputs)) {
      Value &sum = next[row * vectorsPerRow + vector];
      sum = instruction.indexesLanes
                ? multiplyAdd(e, instruction, sum, column, own)
                : multiplyAdd(e, instruction, sum, own, column);
    }
  }
  return next;
}

/// Adds the products of a run in 16 bits, and widens them by multiplying with
/// ones.
Values DotProduct::emitRun(ValueRange sums, ArrayRef<Value> rows, Value panel,
                           int64_t firstStep) {
  SmallVector<Values> weights;
  for (int64_t step = 0; step < operands.runSteps; ++step)
    weights.push_back(loadWeights(panel, firstStep + step));

  Type words = Emitter::withLanes(e.getI16Type(), 2 * lanes);
  Values next;
  for (Value row : rows) {
    // Registers are one short, and LLVM would spill a sum. Reading some weights
    // anew for each row is cheaper.
    if (operands.runSteps > 1) {
      Value &last = weights.back().front();
      auto load = cast<LLVM::LoadOp>(e.clone(*last.getDefiningOp()));
      load.setVolatile_(true);
      last = load;
    }
    Values partial(vectorsPerRow);
    for (int64_t step = 0; step < operands.runSteps; ++step) {
      Value inputs = broadcast(row, firstStep + step);
      for (auto [sum, column] : llvm::zip_equal(partial, weights[step])) {
        Value pairs =
            e.callIntrinsic(instruction.intrinsic, words, {inputs, column});
        sum = sum ? e.add(sum, pairs) : pairs;
      }
    }
    for (Value sum : partial)
      next.push_back(addPairs(e, instruction, sums[next.size()], sum));
  }
  return next;
}

Values DotProduct::accumulate(ValueRange sums, ArrayRef<Value> rows,
                              Value panel, Value numSteps) {
  llvm::SaveAndRestore distance(prefetchBytes);
  if (rows.size() == 1 && instruction.saturates())
    prefetchBytes = kSingleRowPrefetchBytes;
  int64_t wanted =
      std::clamp<int64_t>(kDotsPerIteration / std::ssize(sums), 1, kMaxUnroll);
  if (instruction.indexesLanes)
    wanted = std::max(wanted, kIndexedLanes);
  int64_t unroll = std::max<int64_t>(
      operands.runSteps, std::gcd(getConstantIntValue(numSteps).value_or(1),
                                  llvm::bit_floor<uint64_t>(wanted)));
  return e.loop(
      e.index(0), numSteps, unroll, sums, [&](Value first, ValueRange carried) {
        Value offset = e.mul(first, instruction.depth);
        Values inputs = llvm::map_to_vector(rows, [&](Value row) {
          return e.advance(row, operands.input, offset);
        });
        Value weights =
            e.advance(panel, operands.weights, e.mul(offset, operands.width));
        auto hold = [&](int64_t step) -> Values {
          if (!instruction.indexesLanes)
            return joinRows(inputs, step);
          return llvm::map_to_vector(inputs, [&](Value row) {
            return broadcastLane(e, row, step, unroll);
          });
        };
        Values next = carried;
        for (int64_t step = 0; step < unroll; step += operands.runSteps)
          next = instruction.saturates() ? emitRun(next, inputs, weights, step)
                 : holdsInputs()
                     ? emitStepByColumns(next, hold(step), weights, step)
                     : emitStep(next, inputs, weights, step);
        return next;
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
    for (Value pair : joinRows(inputs, 0)) {
      e.store(pair, next[0]);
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
      [&](Value first, Values next) {
        Value inputs =
            e.advance(buffer, operands.input, e.mul(first, numPairs * size));
        Value weights =
            e.advance(panel, operands.weights,
                      e.mul(first, instruction.depth * operands.width));
        for (int64_t step = 0; step < unroll; ++step) {
          Values pairs =
              llvm::map_to_vector(llvm::seq(numPairs), [&](int64_t pair) {
                Value offset = e.index((step * numPairs + pair) * size);
                return e.load(e.advance(inputs, operands.input, offset),
                              operands.input, size);
              });
          next = emitStepByColumns(next, pairs, weights, step);
        }
        return next;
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
