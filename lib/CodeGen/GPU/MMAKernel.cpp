//===- MMAKernel.cpp - Layers on the tensor cores of any GPU --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A block of threads computes one tile. All of its threads copy the operands
// through a ring of stages, ahead of the one that they multiply. Each warp
// multiplies 32 rows by half of the columns, with `mma.sync`.

#include "TileFrame.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using Values = Emitter::Values;

static constexpr int64_t kDefaultStages = 3;
static constexpr int64_t kWarpRows = 32;

namespace {

class MMAKernel : TileFrame {
public:
  MMAKernel(KernelEmitter &e, LayerOpInterface layer, const Target &target)
      : TileFrame(e, layer),
        numStages(target.variant.stages.value_or(kDefaultStages)) {}
  void emit();

private:
  Value getStage(Value round);
  void copyWeights(Value stage, const Tile &tile, Value round, Value thread);
  /// Loads four matrices of 8 chunks. Each lane gives the offset of one chunk.
  Values loadMatrices(Value stage, Value offset);
  Values multiply(Value stage, const WarpTile &part, Values sums);
  void emitTile(const Tile &tile, Value thread);

  int64_t numStages;
};

} // namespace

Value MMAKernel::getStage(Value round) {
  Value offset = e.mul(e.rem(round, numStages), Stage::getBytes(width));
  return e.advance(e.getSharedMemory(), e.getI8Type(), offset);
}

void MMAKernel::copyWeights(Value stage, const Tile &tile, Value round,
                            Value thread) {
  Type byte = e.getI8Type();
  stage = e.advance(stage, byte, e.index(Stage::kInputBytes));
  Value firstStep = e.mul(round, Stage::kChunks);
  Value weights =
      e.advance(tile.panel, byte, e.mul(round, width * Stage::kRowBytes));
  for (int64_t first = 0; first < Stage::kChunks * width;
       first += kBlockThreads) {
    Value piece = e.add(thread, first);
    Value step = e.add(firstStep, e.div(piece, width));
    Value place = e.mul(piece, kAccessBytes);
    Value target = e.advance(stage, byte, place);
    copyChunk(target, e.advance(weights, byte, place), step);
  }
}

Values MMAKernel::loadMatrices(Value stage, Value offset) {
  Values words = e.getFields(NVVM::LdMatrixOp::create(
      e, e.getStructType(e.getI32Type(), 4),
      e.advance(stage, e.getI8Type(), offset), 4, NVVM::MMALayout::row,
      e.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
      NVVM::LdStMatrixEltType::B16));
  for (Value &word : words)
    if (input.elementType.isF32())
      word = arith::BitcastOp::create(e, input.elementType, word);
  return words;
}

Values MMAKernel::multiply(Value stage, const WarpTile &part, Values sums) {
  // The input's matrices go down and then along the depth, and the weights'
  // along the depth and then across.
  Value row = e.add(part.firstRow, e.rem(part.lane, 16));
  Value inputChunk = e.div(part.lane, 16);
  Value column = e.add(part.firstColumn, e.rem(part.lane, 8));
  column = e.add(column, e.mul(inputChunk, 8));
  Value weightChunk = e.rem(e.div(part.lane, 8), 2);

  for (int64_t chunk = 0; chunk < Stage::kChunks;
       chunk += Stage::kChunksPerInstruction) {
    Values inputs, weights;
    for (int64_t down = 0; down < part.rows; down += Fragment::kRows) {
      Value inputRow = e.add(row, down);
      inputs.append(loadMatrices(
          stage, Stage::locateInput(e, inputRow, e.add(inputChunk, chunk))));
    }
    Value first = e.add(e.mul(e.add(weightChunk, chunk), width), column);
    first = e.add(e.mul(first, kAccessBytes), Stage::kInputBytes);
    for (int64_t across = 0; across < part.columns;
         across += 2 * Fragment::kColumns)
      weights.append(loadMatrices(stage, e.add(first, across * kAccessBytes)));

    for (size_t i = 0; i < sums.size(); i += Fragment::kSumsPerLane) {
      auto [down, across] = part.offsets[i];
      auto lhs = ArrayRef(inputs).slice(down / Fragment::kRows * 4, 4);
      auto rhs = ArrayRef(weights).slice(across / Fragment::kColumns * 2, 2);
      auto own = ArrayRef(sums).slice(i, Fragment::kSumsPerLane);
      llvm::copy(input.elementType.isF32()
                     ? multiplyFloats(e, lhs, rhs, own)
                     : instruction.multiply(e, lhs, rhs, own),
                 &sums[i]);
    }
  }
  return sums;
}

void MMAKernel::emitTile(const Tile &tile, Value thread) {
  // FP8 keeps each sum twice, and floats each operand. The widest stages leave
  // no room for a second block.
  e.shareRegisters(sumType.isF32() || width > 64 ? 1 : 2);
  WarpTile part(e, thread, kWarpRows, width / 2);
  Values rows = getInputRows(tile, thread, kBlockThreads);
  auto startCopies = [&](Value round) {
    Value stage = getStage(round);
    copyInput(stage, rows, round, thread);
    copyWeights(stage, tile, round, thread);
    NVVM::CpAsyncCommitGroupOp::create(e);
  };
  int64_t stagesAhead = numStages - 1;
  for (int64_t round = 0; round < stagesAhead; ++round)
    startCopies(e.index(round));

  Values zeros = getZeros(part);
  Values totals =
      e.loop(e.index(0), numRounds, 1, zeros, [&](Value round, Values sums) {
        Values scales =
            layer.isFP8() ? loadScales(tile, part, round) : Values();
        // After this, the stage is complete, and nobody reads the one that is
        // about to be overwritten.
        NVVM::CpAsyncWaitGroupOp::create(e, stagesAhead - 1);
        e.barrier();
        startCopies(e.add(round, stagesAhead));
        if (!layer.isFP8())
          return multiply(getStage(round), part, sums);
        addScaled(sums, 0, multiply(getStage(round), part, zeros), part,
                  scales);
        return sums;
      });
  // Unrolled over a short depth, the loop makes the widest FP8 tiles spill.
  e.keepRolled();
  // The epilogue takes over the memory of the stages.
  NVVM::CpAsyncWaitGroupOp::create(e, 0);
  e.barrier();
  emitEpilogue(tile, part, totals, e.getSharedMemory());
}

void MMAKernel::emit() {
  e.launch(
      numTiles, kBlockThreads, numStages * Stage::getBytes(width),
      [&](Value block, Value thread) { emitTile(locateTile(block), thread); });
  replaceLayer();
}

void gpu_kernels::emitMMAKernel(LayerOpInterface layer, const Target &target) {
  KernelEmitter e(layer);
  MMAKernel(e, layer, target).emit();
}
