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
#include "Emit/LayerFrame.h"
#include "GroupOperands.h"
#include "Kernels.h"
#include "QuantOpt/Conversion/BlockCodec.h"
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

class GroupedKernel : LayerFrame {
public:
  GroupedKernel(Emitter &e, MatmulOp layer, const Target &target,
                DotInstruction instruction);
  void emit();

private:
  /// What the tiles of one panel read.
  struct Panel {
    Value weights, scales, zeroPoints;
    /// Null if the weights are decoded in registers.
    Value decoded;
  };
  /// One way to run the layer, for up to `maxRows` rows.
  struct Tiling {
    StagedInput staged;
    int64_t maxRows;
    bool decodesIntoMemory = false;
  };
  /// Gives, for a step and a register of columns, the weights of each pass.
  using WeightsFn = function_ref<Values(int64_t step, int64_t vector)>;

  int64_t getRunSteps() const;
  int64_t getDecodedBytes(int64_t channels) const {
    return channels * layout.getWidth() * instruction.operandBits / 8;
  }
  Values decode(Value bundle, int64_t step, int64_t vector);
  void decodePanel(const Panel &panel);
  Values emitSteps(const StagedInput &staged, int64_t steps, ValueRange sums,
                   Value inputs, WeightsFn getWeights);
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
  BlockFormat format;
  WeightDecoder decoder;
  int64_t depth, groupSize, lanes, vectors, bandPanels, pitch;
  bool isPerRow;
  Value inputScales;
  /// The scales of the weights, and any zero points.
  SmallVector<View> tables;
};

} // namespace

GroupedKernel::GroupedKernel(Emitter &e, MatmulOp op, const Target &target,
                             DotInstruction instruction)
    : LayerFrame(e, op), target(target), instruction(instruction),
      format(op.getWeightParamsAttr().getBlockFormat()),
      decoder(e, target, instruction, format, layout.getWidth()),
      depth(op.getWeightMatrixShape()[0]),
      groupSize(std::min(depth, op.getWeightParamsAttr().getBlockShape(
                                    op.getWeightMatrixShape())[0])),
      lanes(decoder.getLanes()), vectors(layout.getWidth() / lanes),
      bandPanels(std::lcm(layout.getWidth(), cpu::kMinBandColumns) /
                 layout.getWidth()),
      pitch(bandPanels * layout.getWidth()),
      isPerRow(
          cast<ShapedType>(op.getScales()[0].getType()).getShape().back() == 1),
      inputScales(e.getView(e.getBuffer(op.getScales()[0])).pointer) {
  for (Value tensor : op.getScales().drop_front())
    tables.push_back(e.getView(e.getBuffer(tensor)));
}

/// How many steps a saturating instruction can add up in 16 bits.
int64_t GroupedKernel::getRunSteps() const {
  auto [lowest, highest] = format.getLevelRange();
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(
      INT16_MAX / (2 * -INT8_MIN * (highest - lowest))));
}

Values GroupedKernel::decode(Value bundle, int64_t step, int64_t vector) {
  // A burst of prefetches would overflow the queue of misses, so each register
  // of weights brings its share.
  int64_t count = kBundle / kStep * vectors, number = step * vectors + vector;
  int64_t lines =
      llvm::divideCeilSigned(decoder.getBundleBytes(), kCacheLineBytes);
  for (int64_t line = llvm::divideCeilSigned(number * lines, count);
       line * count < (number + 1) * lines; ++line)
    e.prefetch(bundle, kPrefetchBytes + line * kCacheLineBytes);
  return decoder.decode(bundle, step, vector * lanes);
}

/// Writes `[step][pass][column]`.
void GroupedKernel::decodePanel(const Panel &panel) {
  Type byte = e.getI8Type();
  e.loop(e.index(0), e.ceilDiv(e.index(depth), kBundle), 1, [&](Value number) {
    Value bundle =
        e.advance(panel.weights, byte, e.mul(number, decoder.getBundleBytes()));
    Value first =
        e.advance(panel.decoded, byte, e.mul(number, getDecodedBytes(kBundle)));
    for (int64_t step = 0; step < kBundle / kStep; ++step)
      for (int64_t vector = 0; vector < vectors; ++vector)
        for (auto [pass, weights] :
             llvm::enumerate(decode(bundle, step, vector)))
          e.store(weights, e.advance(first, e.getI32Type(),
                                     e.index(((step * decoder.getPasses() +
                                               static_cast<int64_t>(pass)) *
                                                  vectors +
                                              vector) *
                                             lanes)));
  });
}

Values GroupedKernel::emitSteps(const StagedInput &staged, int64_t steps,
                                ValueRange carried, Value inputs,
                                WeightsFn getWeights) {
  Type words = Emitter::withLanes(e.getI16Type(), 2 * lanes);
  Values sums = carried, partial(sums.size());
  for (int64_t step = 0; step < steps; ++step) {
    auto weights = llvm::map_to_vector(llvm::seq(vectors), [&](int64_t vector) {
      return getWeights(step, vector);
    });
    bool endsRun = instruction.saturates() &&
                   (step + 1 == steps || (step + 1) % getRunSteps() == 0);
    for (int64_t row = 0; row < staged.tileRows; ++row) {
      for (int64_t pass = 0; pass < decoder.getPasses(); ++pass) {
        int64_t offset =
            (step * staged.tileRows + row) * decoder.getPasses() + pass;
        // Each step has loads of its own, which are then soon dead.
        Value x = instruction.indexesLanes
                      ? broadcastLane(e,
                                      e.advance(inputs, e.getI32Type(),
                                                e.index(offset - row)),
                                      row, staged.tileRows)
                      : e.splat(e.load(e.advance(inputs, e.getI32Type(),
                                                 e.index(offset)),
                                       e.getI32Type(), 1),
                                lanes);
        x = e.createOrFold<vector::BitCastOp>(weights[0][0].getType(), x);
        for (int64_t vector = 0; vector < vectors; ++vector) {
          Value &sum = sums[row * vectors + vector],
                &run = partial[row * vectors + vector];
          if (!instruction.saturates()) {
            sum = multiplyAdd(e, instruction, sum, weights[vector][pass], x);
            continue;
          }
          Value pairs = e.callIntrinsic(instruction.intrinsic, words,
                                        {weights[vector][pass], x});
          // Without the freeze, LLVM would reorder the additions, and the
          // products would pile up in memory.
          run = run ? LLVM::FreezeOp::create(e, e.add(run, pairs)) : pairs;
          if (endsRun)
            sum = addPairs(e, instruction, sum, std::exchange(run, Value()));
        }
      }
    }
  }
  return sums;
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
  Values zeros(staged.tileRows * vectors,
               arith::ConstantOp::create(e, e.getZeroAttr(Emitter::withLanes(
                                                e.getI32Type(), lanes))));
  // Only a run in 16 bits, or decoding, gains from a long body.
  int64_t stride = panel.decoded && !instruction.saturates()
                       ? std::min(staged.granule, kShortBodySteps * kStep)
                       : staged.granule;
  return e.loop(
      e.index(0), length, stride, zeros, [&](Value offset, ValueRange sums) {
        Value channel = e.add(start, offset);
        Value source = panel.decoded
                           ? e.advance(panel.decoded, byte,
                                       e.mul(channel, getDecodedBytes(1)))
                           : e.advance(panel.weights, byte,
                                       e.mul(e.div(channel, kBundle),
                                             decoder.getBundleBytes()));
        return emitSteps(
            staged, stride / kStep, sums,
            e.advance(inputs, operand, e.mul(offset, staged.tileRows)),
            [&](int64_t step, int64_t vector) -> Values {
              if (!panel.decoded)
                return decode(source, step, vector);
              return llvm::map_to_vector(
                  llvm::seq(decoder.getPasses()), [&](int64_t pass) {
                    Value address = e.advance(
                        source, e.getI32Type(),
                        e.index(((step * decoder.getPasses() + pass) * vectors +
                                 vector) *
                                lanes));
                    return e.load(address, operand, lanes * instruction.depth);
                  });
            });
      });
}

/// Adds the scaled sums of each group to `totals`, which stay in memory and so
/// leave the registers to the products.
void GroupedKernel::emitTile(const StagedInput &staged, const Panel &panel,
                             Value tile, Value totals) {
  Type f32 = e.getF32Type(), i32 = e.getI32Type(),
       floats = Emitter::withLanes(f32, lanes);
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
    Values scales, offsets;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Value scale = BlockCodec(e, e.getLoc(), format)
                        .decodeScale(loadTable(panel.scales,
                                               tables[0].elementType, vector));
      scales.push_back(e.createOrFold<arith::MulFOp>(
          scale, e.splat(arith::ConstantOp::create(
                             e, e.getF32FloatAttr(format.getUnit())),
                         lanes)));
      offsets.push_back(
          panel.zeroPoints
              ? e.resize(loadTable(panel.zeroPoints, e.getI8Type(), vector),
                         i32, /*isSigned=*/false)
              : e.constantLike(sums[0], 1));
    }
    for (int64_t row = 0; row < staged.tileRows; ++row) {
      auto loadOwn = [&](Value pointer, Type type) {
        return e.splat(
            e.load(e.advance(pointer, type, e.add(position, row)), type, 1),
            lanes);
      };
      Value rowSum = loadOwn(staged.sums, i32);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Value sum =
            e.sub(sums[row * vectors + vector], e.mul(rowSum, offsets[vector]));
        Value term = arith::MulFOp::create(
            e, arith::SIToFPOp::create(e, floats, sum), scales[vector]);
        if (!isPerRow)
          term = arith::MulFOp::create(e, term, loadOwn(staged.scales, f32));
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
          Values indices = getIndices({{}, e.index(0)}, row, column);
          Value offset =
              e.add(e.mul(e.sub(row, rowBegin), pitch), e.sub(column, begin));
          Value values = e.load(e.advance(totals, f32, offset), f32, count);
          if (isPerRow)
            values = arith::MulFOp::create(
                e, values,
                e.splat(e.load(e.advance(inputScales, f32, row), f32, 1),
                        count));
          finish(values, loadEpilogueInputs(indices, count), indices, count);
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
          decoded;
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
                         decoded};
             if (decoded)
               decodePanel(panel);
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
  int64_t spare = target.numVectorRegisters - vectors * decoder.getPasses() - 4;
  StagedInput single{
      1,           kBundle,
      depth,       groupSize,
      instruction, format.hasZeroPoints() ? 1 : -format.getLevelRange().first},
      few = single, many = single;
  many.tileRows = std::clamp<int64_t>(spare / vectors, 2, kMaxGroupedRows);
  few.tileRows = std::min(many.tileRows,
                          kStreamingRows / (instruction.saturates() ? 2 : 1));
  if (groupSize < depth)
    many.granule = std::max(std::gcd(groupSize, kBundle), kStep);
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
  GroupedKernel(e, cast<MatmulOp>(*layer), target, strategy.instruction).emit();
}
