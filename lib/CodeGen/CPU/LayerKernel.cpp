//===- LayerKernel.cpp - The kernel for matmuls and convolutions ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The kernel keeps a tile of sums in registers over the whole depth, and then
// runs the epilogue. With AVX2, one step of a tile is:
//
//                   panel:  [w0 .. w7 ] [w8 .. w15]   each lane `depth` deep
//   row 0: broadcast(x) ->  [  sums   ] [  sums   ]
//    ...
//   row 5: broadcast(x) ->  [  sums   ] [  sums   ]
//
// A task is a block of rows, which stays in the L2 cache, times a few panels,
// each of which stays in L1 while the block's tiles pass over it.

#include "CPU/Kernels.h"
#include "LayerFrame.h"
#include "Steps.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Less than the L2 cache of any AVX2 core, with room for panels and results.
static constexpr int64_t kRowBlockBytes = 192 << 10;
/// More tiles per block would spread the results over too many cache lines.
static constexpr int64_t kMaxTilesPerBlock = 16;
static constexpr int64_t kMinTilesPerBlock = 4;
/// Enough work to hide the cost of handing out a task.
static constexpr int64_t kProductsPerTask = 1 << 20;
/// Enough instructions to hide the cost of the loop around them.
static constexpr int64_t kDotsPerIteration = 16;
/// The hardware's prefetcher stops at each page, which starves few rows.
static constexpr int64_t kPrefetchBytes = 4096;
/// One idle row in this many is not worth more code.
static constexpr int64_t kNegligibleShare = 64;
static constexpr int64_t kCacheLineBytes = 64;

namespace {

class LayerKernel : LayerFrame {
public:
  LayerKernel(Emitter &e, LayerOpInterface layer, const Target &target);
  void emit();

private:
  /// Where a tile lies.
  struct Place {
    Slice slice;
    Value panel, row;
    /// The end of the tile's block of rows.
    Value rowEnd;
  };

  int64_t chooseTileRows() const;
  int64_t chooseUnroll(int64_t tileRows) const;
  int64_t getStepBytes() const {
    return layout.getWidth() * layout.getDepth() *
           getElementSize(panels.elementType);
  }
  void emitTasks(int64_t tileRows);
  Values emitTile(const Place &place, int64_t tileRows);
  Values emitStep(ArrayRef<Value> rows, Value weights, ValueRange sums);
  Value toOperands(Value values, bool isSigned);
  Value accumulate(Value sums, Value inputs, Value weights);
  void emitSums(const Place &place, int64_t tileRows, Value tile);
  void emitEpilogue(const Place &place, int64_t tileRows, Value tile);

  Target target;
  DotInstruction instruction;
  /// Sums per register, and registers per row of a tile.
  int64_t lanes, vectorsPerRow;
};

} // namespace

LayerKernel::LayerKernel(Emitter &e, LayerOpInterface layer,
                         const Target &target)
    : LayerFrame(e, layer), target(target),
      instruction(selectInstruction(layer, target)),
      lanes(target.vectorBits / instruction.sumBits) {
  // Panels that were packed for another target still run, if more slowly.
  if (instruction.depth != layout.getDepth() ||
      layout.getWidth() % lanes != 0) {
    instruction = {instruction.isFloat, instruction.sumBits,
                   instruction.sumBits, layout.getDepth()};
    lanes = std::gcd(lanes, layout.getWidth());
  }
  vectorsPerRow = layout.getWidth() / lanes;
}

int64_t LayerKernel::chooseTileRows() const {
  // Beside the sums: a row of weights, a broadcast input and a product.
  int64_t most = std::max<int64_t>(
      1, (target.numVectorRegisters - vectorsPerRow - 2) / vectorsPerRow);
  std::optional<int64_t> rows = getConstantIntValue(numRows);
  if (!rows || *rows == 0)
    return most;
  // As few tiles as possible, with as few idle rows as those allow.
  return llvm::divideCeilSigned(*rows, llvm::divideCeilSigned(*rows, most));
}

int64_t LayerKernel::chooseUnroll(int64_t tileRows) const {
  int64_t unroll = kDotsPerIteration / (tileRows * vectorsPerRow);
  int64_t steps = getConstantIntValue(depthSizes.back()).value_or(1);
  return std::gcd(steps,
                  llvm::bit_floor<uint64_t>(std::clamp<int64_t>(unroll, 1, 8)));
}

Value LayerKernel::toOperands(Value values, bool isSigned) {
  if (instruction.isFloat)
    return values;
  Type type =
      e.getIntegerType(instruction.intrinsic.empty() ? instruction.sumBits
                                                     : instruction.operandBits);
  if (getElementTypeOrSelf(values) == type)
    return values;
  type = Emitter::withLanes(type, lanes * instruction.depth);
  if (isSigned)
    return arith::ExtSIOp::create(e, type, values);
  return arith::ExtUIOp::create(e, type, values);
}

Value LayerKernel::accumulate(Value sums, Value inputs, Value weights) {
  if (!instruction.intrinsic.empty())
    return e.add(sums,
                 LLVM::CallIntrinsicOp::create(
                     e, sums.getType(), e.getStringAttr(instruction.intrinsic),
                     ValueRange{inputs, weights})
                     .getResult(0));

  // Picks the same element from the `depth` that each lane has.
  auto select = [&](Value values, int64_t element) -> Value {
    if (instruction.depth == 1)
      return values;
    if (lanes == 1)
      return vector::ExtractOp::create(e, values, element);
    auto mask = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
      return lane * instruction.depth + element;
    });
    return vector::ShuffleOp::create(e, values, values, mask);
  };
  if (instruction.isFloat) {
    for (int64_t element = 0; element < instruction.depth; ++element) {
      Value x = select(inputs, element);
      sums = LLVM::FMulAddOp::create(e, x, select(weights, element), sums);
    }
    return sums;
  }
  Value products = e.mul(inputs, weights);
  Value total = select(products, 0);
  for (int64_t element = 1; element < instruction.depth; ++element)
    total = e.add(total, select(products, element));
  return e.add(sums, total);
}

/// Adds the products of one step to `sums`, given pointers to its operands.
Values LayerKernel::emitStep(ArrayRef<Value> rows, Value weights,
                             ValueRange sums) {
  int64_t depth = instruction.depth;
  Values columns;
  for (int64_t vector = 0; vector < vectorsPerRow; ++vector) {
    Value pointer =
        e.advance(weights, panels.elementType, e.index(vector * lanes * depth));
    columns.push_back(
        toOperands(e.load(pointer, panels.elementType, lanes * depth),
                   /*isSigned=*/true));
  }

  ParamsAttr params = layer.getInputParamsAttr();
  auto repeat = llvm::map_to_vector(llvm::seq(lanes * depth),
                                    [&](int64_t lane) { return lane % depth; });
  Values next;
  for (Value row : rows) {
    Value inputs = e.load(row, input.elementType, depth);
    inputs = depth == 1 ? e.splat(inputs, lanes)
                        : vector::ShuffleOp::create(e, inputs, inputs, repeat);
    inputs = toOperands(inputs, params && params.getIsSigned());
    for (Value column : columns)
      next.push_back(accumulate(sums[next.size()], inputs, column));
  }
  return next;
}

/// Returns the tile's sums, row by row.
Values LayerKernel::emitTile(const Place &place, int64_t tileRows) {
  Values rows;
  for (int64_t i = 0; i < tileRows; ++i) {
    // Rows past the end repeat the last, so that a tail needs no code.
    Value row =
        e.min(e.add(place.row, e.index(i)), e.sub(place.rowEnd, e.index(1)));
    rows.push_back(getRowPointer(place.slice, row));
  }
  Value panel = getPanelPointer(place.slice, place.panel);

  Value zero = arith::ConstantOp::create(
      e, e.getZeroAttr(Emitter::withLanes(sumType, lanes)));
  int64_t unroll = chooseUnroll(tileRows);
  Values sizes = depthSizes;
  sizes.back() = e.ceilDiv(sizes.back(), unroll);
  return e.loopNest(sizes, Values(tileRows * vectorsPerRow, zero),
                    [&](ArrayRef<Value> position, ValueRange carried) {
                      Values step(position);
                      step.back() = e.mul(step.back(), e.index(unroll));
                      Values sums = carried;
                      for (int64_t i = 0; i < unroll; ++i) {
                        Value offset = e.dot(step, inputSteps);
                        Values inputs =
                            llvm::map_to_vector(rows, [&](Value row) {
                              return e.advance(row, input.elementType, offset);
                            });
                        Value weights = e.advance(panel, panels.elementType,
                                                  e.dot(step, panelSteps));
                        if (i * getStepBytes() % kCacheLineBytes == 0)
                          e.prefetch(weights, kPrefetchBytes);
                        sums = emitStep(inputs, weights, sums);
                        step.back() = e.add(step.back(), e.index(1));
                      }
                      return sums;
                    });
}

/// Writes the sums to `tile`. If repeating rows would waste much of the layer's
/// time, the last tile gets code of its own height.
void LayerKernel::emitSums(const Place &place, int64_t tileRows, Value tile) {
  auto emitRows = [&](int64_t rows) {
    int64_t offset = 0;
    for (Value sums : emitTile(place, rows)) {
      e.store(sums, e.advance(tile, sumType, e.index(offset)));
      offset += lanes;
    }
  };
  int64_t total = getConstantIntValue(numRows).value_or(0);
  int64_t rest = total % tileRows;
  if (rest == 0 || (tileRows - rest) * kNegligibleShare < total)
    return emitRows(tileRows);
  e.branch(
      arith::CmpIOp::create(e, arith::CmpIPredicate::slt, place.row,
                            e.index(total - rest)),
      [&] { emitRows(tileRows); }, [&] { emitRows(rest); });
}

/// A loop over the spilled `tile` keeps one copy of the epilogue in the code.
void LayerKernel::emitEpilogue(const Place &place, int64_t tileRows,
                               Value tile) {
  Value width = e.index(layout.getWidth());
  Value begin = e.mul(place.panel, width);
  Value end = e.min(e.add(begin, width), groupColumns);
  Value rowEnd = e.min(e.add(place.row, e.index(tileRows)), place.rowEnd);
  e.forEachVector(
      begin, end, groupColumns, layout.getWidth(),
      [&](Value column, int64_t count) {
        e.loop(place.row, rowEnd, 1, [&](Value row) {
          Values indices = getIndices(place.slice, row, column);
          Value inTile =
              e.add(e.mul(e.sub(row, place.row), width), e.sub(column, begin));
          Value sums = e.load(e.advance(tile, sumType, inTile), sumType, count);
          finish(sums, loadEpilogueInputs(indices, count), indices, count);
        });
      });
}

void LayerKernel::emitTasks(int64_t tileRows) {
  int64_t depth = std::max<int64_t>(1, estimateSize(e.product(depthSizes)) *
                                           layout.getDepth());
  int64_t rowBytes =
      depth * static_cast<int64_t>(getElementSize(input.elementType));
  int64_t tiles = std::clamp(kRowBlockBytes / (rowBytes * tileRows),
                             kMinTilesPerBlock, kMaxTilesPerBlock);
  // Blocks of equal size keep the threads equally busy.
  if (std::optional<int64_t> rows = getConstantIntValue(numRows); rows > 0)
    tiles = llvm::divideCeilSigned(
        *rows, tileRows * llvm::divideCeilSigned(*rows, tiles * tileRows));
  int64_t blockRows = tiles * tileRows;
  int64_t blockPanels = llvm::divideCeilSigned(
      kProductsPerTask, blockRows * depth * layout.getWidth());

  Values sizes = batchSizes;
  sizes.append({e.ceilDiv(numRows, blockRows), e.index(geometry.groups),
                e.ceilDiv(numPanels, blockPanels)});
  e.tasks(sizes, [&](ArrayRef<Value> task) {
    Value tile = LLVM::AllocaOp::create(
        e, e.getPointerType(), sumType,
        arith::ConstantIntOp::create(e, tileRows * layout.getWidth(), 64),
        /*alignment=*/64);
    ArrayRef<Value> block = task.take_back(3);
    Value rowBegin = e.mul(block[0], e.index(blockRows));
    Value rowEnd = e.min(e.add(rowBegin, e.index(blockRows)), numRows);
    Value panelBegin = e.mul(block[2], e.index(blockPanels));
    Value panelEnd = e.min(e.add(panelBegin, e.index(blockPanels)), numPanels);
    e.loop(panelBegin, panelEnd, 1, [&](Value panel) {
      e.loop(rowBegin, rowEnd, tileRows, [&](Value row) {
        Place place{{Values(task.drop_back(3)), block[1]}, panel, row, rowEnd};
        emitSums(place, tileRows, tile);
        emitEpilogue(place, tileRows, tile);
      });
    });
  });
}

void LayerKernel::emit() {
  int64_t tileRows = chooseTileRows();
  int64_t fewestRows = 1;
  for (Value size : rowSizes)
    fewestRows *= getConstantIntValue(size).value_or(1);
  if (getConstantIntValue(numRows) || 2 * fewestRows >= tileRows) {
    emitTasks(tileRows);
  } else {
    // A dynamic batch of 1 should not pay for a full tile.
    e.branch(
        arith::CmpIOp::create(e, arith::CmpIPredicate::slt, numRows,
                              e.index(tileRows / 2)),
        [&] { emitTasks(1); }, [&] { emitTasks(tileRows); });
  }
  replaceLayer();
}

void cpu::emitLayer(LayerOpInterface layer, const Target &target) {
  Emitter e(layer);
  LayerKernel(e, layer, target).emit();
}
