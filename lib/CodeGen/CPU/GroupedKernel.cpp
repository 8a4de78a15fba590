//===- GroupedKernel.cpp - Layers with weights in groups ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task is a block of rows times a band of panels. For many rows, it decodes
// each panel once, and tiles of rows then read that. For few, the time goes to
// reading the weights, so each tile decodes them in registers as they stream.
//
// The weights are the unsigned operand here, and their levels are small. So
// 16-bit sums hold a whole group of 32 weights of 4 bits, whatever the input.
//
//===----------------------------------------------------------------------===//

#include "DotProduct.h"
#include "GroupOperands.h"
#include "Kernels.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// The products of this many rows take about as long as reading the weights.
/// A saturating instruction needs further additions, so it gets half as many.
static constexpr int64_t kStreamingRows = 4;
/// With more tiles of that height, it pays to decode a panel into memory.
static constexpr int64_t kMaxStreamingTiles = 8;
/// A decoded panel is on the stack, so a larger one is decoded in registers.
static constexpr int64_t kMaxDecodedBytes = 1 << 20;
/// Enough rows to hide the time of decoding.
static constexpr int64_t kBlockRows = 128;
static constexpr int64_t kMaxGroupedRows = 6;
/// Enough to hide the cost of the loop. Each further step takes long to
/// compile.
static constexpr int64_t kShortBodySteps = 2;

namespace {

class GroupedKernel : GroupedFrame {
public:
  GroupedKernel(Emitter &e, MatmulOp layer, const Target &target,
                const cpu::Strategy &strategy);
  void emit();

private:
  /// What the tiles of one panel read.
  struct Panel {
    Value weights, scales, zeroPoints;
    /// Null if the weights are decoded in registers.
    Value decoded;
    /// With paired products, the terms of the columns, as `[group][column]`.
    Value terms;
  };
  /// One way to run the layer, for up to `maxRows` rows.
  struct Tiling {
    StagedInput staged;
    int64_t maxRows;
    bool decodesIntoMemory = false;
  };

  int64_t getRunSteps() const;
  int64_t getDecodedBytes(int64_t channels) const {
    return channels * layout.getWidth() * instruction.operandBits / 8;
  }
  Value locateDecoded(Value first, int64_t step, int64_t vector) {
    return e.advance(first, e.getI32Type(),
                     e.index((step * vectors + vector) * lanes));
  }
  Value decode(Value bundle, int64_t step, int64_t vector);
  void decodePanel(const StagedInput &staged, const Panel &panel);
  Values getOffsets(const StagedInput &staged, const Panel &panel,
                    Value position, Value group);
  Value broadcast(const StagedInput &staged, Value inputs, int64_t step,
                  int64_t row);
  Values emitWindow(const StagedInput &staged, const Panel &panel,
                    Value position, Value group);
  void emitTile(const StagedInput &staged, const Panel &panel, Value tile,
                Value totals);
  void emitEpilogue(Value totals, Value rowBegin, Value rowEnd,
                    Value firstPanel);
  void emitTasks(const Tiling &tiling);
  void emitChoice(ArrayRef<Tiling> tilings);

  const Target &target;
  DotInstruction instruction;
  bool isPaired;
  WeightDecoder decoder;
  int64_t lanes, vectors, bandPanels, pitch;
};

} // namespace

GroupedKernel::GroupedKernel(Emitter &e, MatmulOp op, const Target &target,
                             const cpu::Strategy &strategy)
    : GroupedFrame(e, op), target(target), instruction(strategy.instruction),
      isPaired(strategy.isPaired),
      decoder(e, target, instruction, format, layout.getWidth()),
      lanes(decoder.getLanes()), vectors(layout.getWidth() / lanes),
      bandPanels(std::lcm(layout.getWidth(), cpu::kMinBandColumns) /
                 layout.getWidth()),
      pitch(bandPanels * layout.getWidth()) {}

/// How many steps a saturating instruction can add up in 16 bits.
int64_t GroupedKernel::getRunSteps() const {
  auto [lowest, highest] = format.getLevelRange();
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(
      INT16_MAX / (2 * -INT8_MIN * (highest - lowest))));
}

Value GroupedKernel::decode(Value bundle, int64_t step, int64_t vector) {
  // A burst of prefetches would overflow the queue of misses, so each register
  // of weights brings its share.
  int64_t count = kBundle / instruction.depth * vectors,
          number = step * vectors + vector;
  int64_t lines =
      llvm::divideCeilSigned(decoder.getBundleBytes(), kCacheLineBytes);
  for (int64_t line = llvm::divideCeilSigned(number * lines, count);
       line * count < (number + 1) * lines; ++line)
    e.prefetch(bundle, kPrefetchBytes + line * kCacheLineBytes);
  return decoder.decode(bundle, step, vector * lanes);
}

/// Writes `[step][column]`.
void GroupedKernel::decodePanel(const StagedInput &staged, const Panel &panel) {
  Type byte = e.getI8Type(), word = e.getI32Type();
  if (staged.pairing)
    e.loop(e.index(0), e.index(staged.getNumGroups() * layout.getWidth()),
           lanes, [&](Value offset) {
             e.store(e.splat(arith::ConstantIntOp::create(e, 0, 32), lanes),
                     e.advance(panel.terms, word, offset));
           });
  e.loop(e.index(0), e.ceilDiv(e.index(depth), kBundle), 1, [&](Value number) {
    Value bundle =
        e.advance(panel.weights, byte, e.mul(number, decoder.getBundleBytes()));
    Value first =
        e.advance(panel.decoded, byte, e.mul(number, getDecodedBytes(kBundle)));
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Values steps;
      for (int64_t step = 0; step < kBundle / instruction.depth; ++step) {
        Value own = decode(bundle, step, vector);
        steps.push_back(staged.pairing ? staged.pairing->addOffset(e, own, step)
                                       : own);
        e.store(steps.back(), locateDecoded(first, step, vector));
      }
      if (!staged.pairing)
        continue;
      Value group = e.div(e.mul(number, kBundle), groupSize);
      Value address =
          e.advance(panel.terms, word,
                    e.add(e.mul(group, layout.getWidth()), vector * lanes));
      Value terms = e.load(address, word, lanes);
      for (size_t step = 0; step < steps.size(); step += cpu::Pairing::kPeriod)
        terms =
            multiplyAdd(e, instruction, terms, steps[step + 1], steps[step]);
      e.store(terms, address);
    }
  });
}

/// What to add to the products of one group, row by row. It takes off the
/// offset that the weights are read with, and the terms of paired products.
Values GroupedKernel::getOffsets(const StagedInput &staged, const Panel &panel,
                                 Value position, Value group) {
  Type word = e.getI32Type();
  auto loadColumns = [&](Value table, Type type, int64_t vector) {
    Value offset = e.add(e.mul(group, layout.getWidth()), vector * lanes);
    return e.resize(e.load(e.advance(table, type, offset), type, lanes), word,
                    /*isSigned=*/false);
  };
  Values offsets;
  for (int64_t row = 0; row < staged.tileRows; ++row) {
    Value own = e.splat(
        e.load(e.advance(staged.sums, word, e.add(position, row)), word, 1),
        lanes);
    for (int64_t vector = 0; vector < vectors; ++vector)
      offsets.push_back(
          panel.zeroPoints
              ? e.mul(own, loadColumns(panel.zeroPoints, e.getI8Type(), vector))
          : staged.pairing ? e.sub(own, loadColumns(panel.terms, word, vector))
                           : own);
  }
  return offsets;
}

Value GroupedKernel::broadcast(const StagedInput &staged, Value inputs,
                               int64_t step, int64_t row) {
  Type word = e.getI32Type();
  int64_t passes = decoder.getPasses();
  auto locate = [&](int64_t own) {
    int64_t place = step / passes * staged.tileRows + own;
    return e.advance(inputs, word, e.index(place * passes + step % passes));
  };
  if (instruction.indexesLanes)
    return broadcastLane(e, locate(0), row, staged.tileRows);
  return e.createOrFold<vector::BitCastOp>(
      VectorType::get(lanes * instruction.depth, staged.getOperandType(e)),
      e.splat(e.load(locate(row), word, 1), lanes));
}

/// Gives the sums of one group for a tile, row by row.
Values GroupedKernel::emitWindow(const StagedInput &staged, const Panel &panel,
                                 Value position, Value group) {
  Type operand = staged.getOperandType(e), byte = e.getI8Type();
  Value start = staged.getWindowStart(e, group);
  Value length = e.index(staged.getWindow());
  // The last window must not read past the panel.
  if ((staged.getNumGroups() - 1) * groupSize / staged.granule *
              staged.granule +
          staged.getWindow() >
      llvm::divideCeilSigned(depth, kBundle) * kBundle)
    length = e.min(e.sub(e.index(depth), start), length);
  Value inputs =
      e.advance(staged.codes, operand, e.mul(position, staged.getWindow()));
  // Only a run in 16 bits, or decoding, gains from a long body.
  int64_t stride =
      panel.decoded && !instruction.saturates()
          ? std::min(staged.granule, (staged.pairing ? cpu::Pairing::kPeriod
                                                     : kShortBodySteps) *
                                         kStep)
          : staged.granule;
  RegisterTile tile{.instruction = instruction,
                    .areColumnsFirst = true,
                    .runSteps = getRunSteps(),
                    .isPaired = staged.pairing.has_value()};
  auto addProducts = [&](ValueRange initial) {
    return e.loop(
        e.index(0), length, stride, initial,
        [&](Value offset, ValueRange sums) {
          Value channel = e.add(start, offset);
          Value source = panel.decoded
                             ? e.advance(panel.decoded, byte,
                                         e.mul(channel, getDecodedBytes(1)))
                             : e.advance(panel.weights, byte,
                                         e.mul(e.div(channel, kBundle),
                                               decoder.getBundleBytes()));
          auto loadColumns = [&](int64_t step) {
            return llvm::map_to_vector(llvm::seq(vectors), [&](int64_t vector) {
              return panel.decoded ? e.load(locateDecoded(source, step, vector),
                                            operand, lanes * instruction.depth)
                                   : decode(source, step, vector);
            });
          };
          Value rows =
              e.advance(inputs, operand, e.mul(offset, staged.tileRows));
          return tile.multiply(e, sums, stride / instruction.depth, loadColumns,
                               [&](int64_t step, int64_t row) {
                                 return broadcast(staged, rows, step, row);
                               });
        });
  };
  // On Zen 5, a paired tile is faster if it starts from the offsets, and a
  // plain one if it adds them last.
  if (staged.pairing)
    return addProducts(getOffsets(staged, panel, position, group));
  Values sums = addProducts(
      Values(staged.tileRows * vectors,
             e.splat(arith::ConstantIntOp::create(e, 0, 32), lanes)));
  for (auto [sum, offset] :
       llvm::zip_equal(sums, getOffsets(staged, panel, position, group)))
    sum = e.add(sum, offset);
  return sums;
}

/// Adds the scaled sums of each group to `totals`, which stay in memory and so
/// leave the registers to the products.
void GroupedKernel::emitTile(const StagedInput &staged, const Panel &panel,
                             Value tile, Value totals) {
  Type f32 = e.getF32Type(), floats = Emitter::withLanes(f32, lanes);
  auto locate = [&](int64_t row, int64_t vector) {
    return e.advance(totals, f32, e.index(row * pitch + vector * lanes));
  };
  for (int64_t i = 0; i < staged.tileRows * vectors; ++i)
    e.store(arith::ConstantOp::create(e, e.getZeroAttr(floats)),
            locate(i / vectors, i % vectors));

  e.loop(e.index(0), e.index(staged.getNumGroups()), 1, [&](Value group) {
    Value position = staged.getPosition(e, tile, group);
    Values sums = emitWindow(staged, panel, position, group);
    auto loadTable = [&](Value pointer, Type type, int64_t vector) {
      Value address =
          e.advance(pointer, type,
                    e.add(e.mul(group, layout.getWidth()), vector * lanes));
      if (vector * lanes * getElementSize(type) % kCacheLineBytes == 0 &&
          !panel.decoded)
        e.prefetch(address, kPrefetchBytes / 4);
      return e.load(address, type, lanes);
    };
    Values scales;
    for (int64_t vector = 0; vector < vectors; ++vector)
      scales.push_back(decodeScales(
          loadTable(panel.scales, tables[0].elementType, vector), lanes));
    for (int64_t row = 0; row < staged.tileRows; ++row) {
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Value sum = sums[row * vectors + vector];
        Value term = arith::MulFOp::create(
            e, arith::SIToFPOp::create(e, floats, sum), scales[vector]);
        if (!isPerRow)
          term = arith::MulFOp::create(
              e, term,
              e.splat(
                  e.load(e.advance(staged.scales, f32, e.add(position, row)),
                         f32, 1),
                  lanes));
        Value address = locate(row, vector);
        auto total = LLVM::LoadOp::create(e, floats, address, /*alignment=*/4,
                                          /*isVolatile=*/staged.tileRows > 1);
        e.store(arith::AddFOp::create(e, total, term), address);
      }
    }
  });
}

void GroupedKernel::emitEpilogue(Value totals, Value rowBegin, Value rowEnd,
                                 Value firstPanel) {
  Type f32 = e.getF32Type();
  Value begin = e.mul(firstPanel, layout.getWidth());
  Value end = e.min(e.add(begin, pitch), groupColumns);
  e.loop(rowBegin, rowEnd, 1, [&](Value row) {
    e.forEachVector(
        begin, end, groupColumns, target.getLoopLanes(),
        [&](Value column, int64_t count) {
          Value offset =
              e.add(e.mul(e.sub(row, rowBegin), pitch), e.sub(column, begin));
          finishTotals(e.load(e.advance(totals, f32, offset), f32, count), row,
                       column, count);
        });
  });
}

void GroupedKernel::emitTasks(const Tiling &tiling) {
  const StagedInput &staged = tiling.staged;
  staged.fill(e, numRows, input.pointer, inputScales);
  int64_t tileRows = staged.tileRows,
          mostTiles = llvm::divideCeilSigned(kBlockRows, tileRows);
  // Blocks of equal size keep the threads equally busy.
  Value numTiles = e.ceilDiv(numRows, tileRows),
        numBlocks = e.ceilDiv(numTiles, mostTiles);
  e.tasks({numBlocks, e.ceilDiv(numPanels, bandPanels)}, [&](ArrayRef<Value>
                                                                 task) {
    Value totals =
              e.reserveInTask(e.getF32Type(), mostTiles * tileRows * pitch),
          decoded, terms;
    if (staged.pairing)
      terms = e.reserveInTask(e.getI32Type(),
                              staged.getNumGroups() * layout.getWidth());
    if (tiling.decodesIntoMemory)
      decoded = e.reserveInTask(
          e.getI8Type(),
          getDecodedBytes(llvm::divideCeilSigned(depth, kBundle) * kBundle));
    auto getFirstTile = [&](Value block) {
      return e.createOrFold<arith::DivUIOp>(e.mul(block, numTiles), numBlocks);
    };
    Value tileBegin = getFirstTile(task[0]),
          tileEnd = getFirstTile(e.add(task[0], 1));
    Value firstPanel = e.mul(task[1], bandPanels);
    e.loop(firstPanel, e.min(e.add(firstPanel, bandPanels), numPanels), 1,
           [&](Value number) {
             Values indices = {e.index(0), number};
             Panel panel{e.getAddress(panels, indices),
                         e.getAddress(tables[0], indices),
                         tables.size() > 1 ? e.getAddress(tables[1], indices)
                                           : Value(),
                         decoded, terms};
             if (decoded)
               decodePanel(staged, panel);
             e.loop(tileBegin, tileEnd, 1, [&](Value tile) {
               Value offset =
                   e.add(e.mul(e.sub(tile, tileBegin), tileRows * pitch),
                         e.mul(e.sub(number, firstPanel), layout.getWidth()));
               emitTile(staged, panel, tile,
                        e.advance(totals, e.getF32Type(), offset));
             });
           });
    emitEpilogue(totals, e.mul(tileBegin, tileRows),
                 e.min(e.mul(tileEnd, tileRows), numRows), firstPanel);
  });
}

/// Runs the first tiling that takes the rows, or else the last one.
void GroupedKernel::emitChoice(ArrayRef<Tiling> tilings) {
  if (tilings.size() == 1)
    return emitTasks(tilings.front());
  e.branch(
      e.less(numRows, e.index(tilings.front().maxRows + 1)),
      [&] { emitTasks(tilings.front()); },
      [&] { emitChoice(tilings.drop_front()); });
}

void GroupedKernel::emit() {
  // Beside the sums: the weights, an input, a product and two constants.
  int64_t spare = target.numVectorRegisters - vectors - 4;
  StagedInput single{{depth, groupSize},
                     1,
                     kBundle,
                     instruction,
                     format.hasZeroPoints() ? 1
                                            : -format.getLevelRange().first},
      few = single, many = single;
  many.tileRows = std::clamp<int64_t>(spare / vectors, 2, kMaxGroupedRows);
  few.tileRows = std::min(many.tileRows,
                          kStreamingRows / (instruction.saturates() ? 2 : 1));
  if (groupSize < depth)
    many.granule = std::max(std::gcd(groupSize, kBundle), kStep);
  if (isPaired) {
    many.pairing.emplace(layer);
    // A pair holds the weights of two steps.
    many.tileRows = std::min(kMaxGroupedRows, (spare - vectors) / vectors);
  }
  SmallVector<Tiling> tilings = {{single, 1},
                                 {few, kMaxStreamingTiles * few.tileRows}};
  if (getDecodedBytes(depth) <= kMaxDecodedBytes)
    tilings.push_back({many, INT64_MAX, /*decodesIntoMemory=*/true});

  if (std::optional<int64_t> rows = getConstantIntValue(numRows)) {
    while (tilings.size() > 1 && *rows > tilings.front().maxRows)
      tilings.erase(tilings.begin());
    tilings.truncate(1);
  }
  for (Tiling &tiling : tilings)
    tiling.staged.allocate(
        e, &tiling == &tilings.back() ? numRows : e.index(tiling.maxRows),
        !isPerRow);
  emitChoice(tilings);
  replaceLayer();
}

void cpu::emitGroupedLayer(LayerOpInterface layer, const Target &target,
                           const Strategy &strategy) {
  Emitter e(layer);
  GroupedKernel(e, cast<MatmulOp>(*layer), target, strategy).emit();
}
