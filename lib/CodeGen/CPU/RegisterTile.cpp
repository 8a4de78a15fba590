//===- RegisterTile.cpp - A tile of sums in registers ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RegisterTile.h"
#include "Pairing.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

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

/// Adds the products of a saturating `instruction` to the 16-bit sums in `run`,
/// which is null at the start of a run.
static Value extendRun(Emitter &e, const DotInstruction &instruction, Value run,
                       Value first, Value second) {
  int64_t bytes = cast<VectorType>(first.getType()).getNumElements();
  Value pairs = e.callIntrinsic(instruction.intrinsic,
                                VectorType::get(bytes / 2, e.getI16Type()),
                                {first, second});
  // Without the freeze, LLVM would reorder the additions, and the products
  // would pile up in memory.
  return run ? LLVM::FreezeOp::create(e, e.add(run, pairs)) : pairs;
}

static Value loadAgain(Emitter &e, Value loaded) {
  auto load = cast<LLVM::LoadOp>(e.clone(*loaded.getDefiningOp()));
  load.setVolatile_(true);
  return load;
}

Values RegisterTile::multiply(Emitter &e, ValueRange start, int64_t numSteps,
                              ColumnsFn loadColumns, RowFn loadRow) const {
  Values sums = start, runs(sums.size());
  auto addProducts = [&](int64_t step, int64_t row, ValueRange columns) {
    Value own = loadRow(step, row);
    for (auto [vector, column] : llvm::enumerate(columns)) {
      size_t place = row * columns.size() + vector;
      Value first = areColumnsFirst ? column : own;
      Value second = areColumnsFirst ? own : column;
      if (!instruction.saturates()) {
        sums[place] = multiplyAdd(e, instruction, sums[place], first, second);
        continue;
      }
      runs[place] = extendRun(e, instruction, runs[place], first, second);
      if ((step + 1) % runSteps == 0 || step + 1 == numSteps)
        sums[place] = addPairs(e, instruction, sums[place],
                               std::exchange(runs[place], Value()));
    }
  };

  auto addPairedProducts = [&](int64_t step, int64_t row,
                               ArrayRef<Values> columns) {
    Value first = loadRow(step, row), second = loadRow(step + 1, row);
    for (auto [vector, own, next] : llvm::enumerate(columns[0], columns[1])) {
      Value &sum = sums[row * columns[0].size() + vector];
      Value unsignedFactor = e.add(first, next);
      sum =
          multiplyAdd(e, instruction, sum, unsignedFactor, e.add(second, own));
    }
  };

  for (int64_t first = 0, count; first < numSteps; first += count) {
    bool isPair = isPaired && first % cpu::Pairing::kPeriod == 0;
    count = isPair ? 2 : holdsRun ? runSteps : 1;
    auto columns =
        llvm::map_to_vector(llvm::seq(first, first + count), loadColumns);
    for (int64_t row : llvm::seq(std::ssize(sums) / std::ssize(columns[0]))) {
      if (isPair) {
        addPairedProducts(first, row, columns);
        continue;
      }
      // Registers are one short, and LLVM would spill a sum. Reading a column
      // anew for each row is cheaper.
      if (count > 1)
        columns.back().front() = loadAgain(e, columns.back().front());
      for (int64_t step = 0; step < count; ++step)
        addProducts(first + step, row, columns[step]);
    }
  }
  return sums;
}
