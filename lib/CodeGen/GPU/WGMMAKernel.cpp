//===- WGMMAKernel.cpp - Layers on the tensor cores of Hopper -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each multiprocessor runs one block, which takes tile after tile. Its last
// four warps, the *producers*, fill a ring of stages. The other eight, the
// *consumers*, multiply them with `wgmma`, where each four take 64 rows by all
// columns, and then run the epilogue. Meanwhile the producers go on to the next
// tile.
//
// Each stage has two barriers in shared memory. One flips when the stage is
// *full*, and the other when it is *free* again.

#include "TileFrame.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using Values = Emitter::Values;

static constexpr int64_t kGroupRows = 64;
static constexpr int64_t kConsumers = WarpTile::kWarps * kWarpSize;
static constexpr int64_t kProducers = 4 * kWarpSize;
/// The threads start with even shares of the 65,536 registers, and then trade.
static constexpr int64_t kEvenRegisters = 168;
static constexpr int64_t kBarrierBytes = 8;

namespace {

class WGMMAKernel : TileFrame {
public:
  WGMMAKernel(KernelEmitter &e, LayerOpInterface layer, const Target &target)
      : TileFrame(e, layer),
        numStages(target.variant.stages.value_or(
            llvm::bit_floor<uint64_t>(Stage::countFitting(target, width)))),
        chunksPerCopy(std::gcd(Stage::kChunks,
                               getConstantIntValue(numSteps).value_or(1))) {}
  void emit();

private:
  enum Signal : uint8_t { Full, Free, NumSignals };

  // A *turn* counts a block's rounds over all of its tiles.
  Value getStage(Value turn);
  Value getBarrier(Signal signal, Value turn);
  void waitUntil(Signal signal, Value turn);
  void acquire(Value turn);
  void release(Value turn, const WarpTile &part);
  void initializeBarriers();

  void copyWeights(const Tile &tile, Value round, Value turn, Value thread);
  void produce(const Tile &tile, Value firstTurn, Value thread);

  Values passThrough(const Twine &instruction, ValueRange sums);
  Values wait(ValueRange sums, int64_t pending);
  Value describe(Value address, int64_t chunkStride, int64_t rowStride,
                 bool isSwizzled);
  Values multiply(Value turn, const WarpTile &part, int64_t firstColumn,
                  int64_t columns, ValueRange sums);
  Values sumIntegers(const WarpTile &part, Value firstTurn);
  Values sumFP8(const Tile &tile, const WarpTile &part, Value firstTurn);

  int64_t getEpilogueOffset() { return numStages * Stage::getBytes(width); }
  int64_t getBarrierOffset() {
    return getEpilogueOffset() + getEpilogueBytes(width);
  }
  Value getShared(Value offset) {
    return e.advance(e.getSharedMemory(), e.getI8Type(), offset);
  }

  int64_t numStages;
  /// No copy of the weights straddles the end of the depth.
  int64_t chunksPerCopy;
};

} // namespace

//===----------------------------------------------------------------------===//
// The ring
//===----------------------------------------------------------------------===//

Value WGMMAKernel::getStage(Value turn) {
  return getShared(e.mul(e.rem(turn, numStages), Stage::getBytes(width)));
}

Value WGMMAKernel::getBarrier(Signal signal, Value turn) {
  Value number = e.add(e.rem(turn, numStages), signal * numStages);
  return getShared(e.add(e.mul(number, kBarrierBytes), getBarrierOffset()));
}

/// A stage is free once the lap before has released it. For a new barrier, the
/// phase before its first counts as complete.
void WGMMAKernel::waitUntil(Signal signal, Value turn) {
  constexpr int64_t kNanosecondsPerTry = 10'000'000;
  Value lap = e.add(e.div(turn, numStages), signal == Free ? 1 : 0);
  Value barrier = getBarrier(signal, turn);
  Value parity = e.word(e.rem(lap, 2));
  NVVM::MBarrierTryWaitParityOp::create(e, barrier, parity,
                                        e.word(kNanosecondsPerTry));
}

/// `wgmma` reads by another path than the one by which the input was written.
void WGMMAKernel::acquire(Value turn) {
  waitUntil(Full, turn);
  NVVM::FenceProxyOp::create(
      e, NVVM::ProxyKind::async_shared,
      e.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

void WGMMAKernel::release(Value turn, const WarpTile &part) {
  e.branch(e.equal(part.lane, 0), [&] {
    NVVM::MBarrierArriveOp::create(e, Type(), getBarrier(Free, turn), Value());
  });
}

/// Each producer arrives for its part of the input, and each copy of weights
/// arrives too.
void WGMMAKernel::initializeBarriers() {
  for (int64_t stage = 0; stage < numStages; ++stage)
    for (auto [signal, arrivals] :
         {std::pair(Full, kProducers + Stage::kChunks / chunksPerCopy),
          std::pair(Free, WarpTile::kWarps)}) {
      Value barrier = getBarrier(signal, e.index(stage));
      NVVM::MBarrierInitOp::create(e, barrier, e.word(arrivals), Value());
    }
  NVVM::FenceMbarrierInitOp::create(e);
}

//===----------------------------------------------------------------------===//
// Producers
//===----------------------------------------------------------------------===//

/// A stage's weights lie together in their panel, so the copy engine takes
/// them. Past the depth, where the input is zero, the last chunks repeat: what
/// the memory held before might be a NaN.
void WGMMAKernel::copyWeights(const Tile &tile, Value round, Value turn,
                              Value thread) {
  Type byte = e.getI8Type();
  int64_t chunkBytes = width * kAccessBytes;
  Value chunk = e.mul(thread, chunksPerCopy);
  Value step = e.add(e.mul(round, Stage::kChunks), chunk);
  step = e.min(step, e.add(numSteps, -chunksPerCopy));
  Value source = e.advance(tile.panel, byte, e.mul(step, chunkBytes));
  source = e.inSpace(source, NVVM::NVVMMemorySpace::Global);
  Value place = e.add(e.mul(chunk, chunkBytes), Stage::kInputBytes);
  Value target = e.inSpace(e.advance(getStage(turn), byte, place),
                           NVVM::NVVMMemorySpace::SharedCluster);
  Value barrier = getBarrier(Full, turn);
  Value bytes = e.word(chunksPerCopy * chunkBytes);
  NVVM::MBarrierArriveExpectTxOp::create(e, Type(), barrier, bytes,
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false, Value());
  NVVM::CpAsyncBulkGlobalToSharedClusterOp::create(e, target, source, barrier,
                                                   bytes, Value(), Value());
}

void WGMMAKernel::produce(const Tile &tile, Value firstTurn, Value thread) {
  Values rows = getInputRows(tile, thread, kProducers);
  e.loop(e.index(0), numRounds, 1, [&](Value round) {
    Value turn = e.add(firstTurn, round);
    waitUntil(Free, turn);
    e.branch(e.less(thread, e.index(Stage::kChunks / chunksPerCopy)),
             [&] { copyWeights(tile, round, turn, thread); });
    copyInput(getStage(turn), rows, round, thread);
    NVVM::CpAsyncMBarrierArriveOp::create(e, getBarrier(Full, turn),
                                          /*noinc=*/true);
  });
}

//===----------------------------------------------------------------------===//
// Consumers
//===----------------------------------------------------------------------===//

/// Has `instruction` read and write `sums`, so that nothing else that touches
/// them moves across it.
Values WGMMAKernel::passThrough(const Twine &instruction, ValueRange sums) {
  SmallVector<std::string> constraints(sums.size(),
                                       sumType.isF32() ? "=f" : "=r");
  for (size_t i = 0; i < sums.size(); ++i)
    constraints.push_back(std::to_string(i));
  auto op = LLVM::InlineAsmOp::create(
      e, e.getStructType(sumType, sums.size()), sums, instruction.str(),
      llvm::join(constraints, ","), /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  return e.getFields(op.getResult(0));
}

/// Returns once at most `pending` multiplications are under way.
Values WGMMAKernel::wait(ValueRange sums, int64_t pending) {
  return passThrough("wgmma.wait_group.sync.aligned " + Twine(pending) + ";",
                     sums);
}

/// Describes a matrix by the bytes to its next chunk, and to its next 8 rows.
Value WGMMAKernel::describe(Value address, int64_t chunkStride,
                            int64_t rowStride, bool isSwizzled) {
  // The fields count 16 bytes, and shared addresses have at most 18 bits.
  Value start = e.div(e.rem(address, 1 << 18), kAccessBytes);
  int64_t fields = chunkStride / kAccessBytes << 16 |
                   rowStride / kAccessBytes << 32 | int64_t{isSwizzled} << 62;
  return arith::IndexCastOp::create(e, e.getI64Type(), e.add(start, fields));
}

/// Starts adding the products of a stage, for some of its columns, to `sums`.
/// Without any, it starts from zero.
Values WGMMAKernel::multiply(Value turn, const WarpTile &part,
                             int64_t firstColumn, int64_t columns,
                             ValueRange sums) {
  Value address = arith::IndexCastOp::create(
      e, e.getIndexType(),
      LLVM::PtrToIntOp::create(e, e.getI64Type(), getStage(turn)));
  Value groupRow = e.mul(e.div(part.firstRow, kGroupRows), kGroupRows);
  int64_t chunkBytes = width * kAccessBytes;
  Value inputs = describe(e.add(address, e.mul(groupRow, Stage::kRowBytes)),
                          kAccessBytes, 8 * Stage::kRowBytes, true);
  Value weights =
      describe(e.add(address, Stage::kInputBytes + firstColumn * kAccessBytes),
               chunkBytes, 8 * kAccessBytes, false);
  auto skip = [&](Value descriptor, int64_t bytes) {
    return e.add(descriptor,
                 arith::ConstantIntOp::create(e, bytes / kAccessBytes, 64));
  };

  // The sums must not be written between the fence and `wgmma`.
  Value registers;
  if (sums.empty()) {
    NVVM::WgmmaFenceAlignedOp::create(e);
    registers = LLVM::UndefOp::create(e, e.getStructType(sumType, columns / 2));
  } else {
    registers = e.makeStruct(passThrough("wgmma.fence.sync.aligned;", sums));
  }
  for (int64_t chunk = 0; chunk < Stage::kChunks;
       chunk += Stage::kChunksPerInstruction) {
    Value input = skip(inputs, chunk * kAccessBytes);
    registers = NVVM::WgmmaMmaAsyncOp::create(
        e, registers.getType(), registers, input,
        skip(weights, chunk * chunkBytes),
        e.getAttr<NVVM::MMAShapeAttr>(
            kGroupRows, columns, Stage::kChunksPerInstruction * kAccessBytes),
        instruction.input, instruction.weight,
        sumType.isF32() ? NVVM::WGMMATypes::f32 : NVVM::WGMMATypes::s32,
        sums.empty() && chunk == 0 ? NVVM::WGMMAScaleOut::zero
                                   : NVVM::WGMMAScaleOut::one,
        NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one, NVVM::MMALayout::row,
        NVVM::MMALayout::col, /*satfinite=*/nullptr);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(e);
  return e.getFields(registers);
}

/// Each multiplication starts before the one before it has ended.
Values WGMMAKernel::sumIntegers(const WarpTile &part, Value firstTurn) {
  Value end = e.add(firstTurn, numRounds);
  Values totals =
      e.loop(firstTurn, end, 1, getZeros(part), [&](Value turn, Values sums) {
        acquire(turn);
        sums = wait(multiply(turn, part, 0, width, sums), /*pending=*/1);
        e.branch(e.less(firstTurn, turn),
                 [&] { release(e.add(turn, -1), part); });
        return sums;
      });
  totals = wait(totals, /*pending=*/0);
  e.branch(e.less(firstTurn, end), [&] { release(e.add(end, -1), part); });
  return totals;
}

/// There are registers for the products of one block of weights beside the
/// sums. While four warps scale theirs, the other four use the tensor cores.
Values WGMMAKernel::sumFP8(const Tile &tile, const WarpTile &part,
                           Value firstTurn) {
  int64_t columns = std::min(width, MatmulOp::kGroupSize);
  auto addRound = [&](Value round, Values sums) {
    Value turn = e.add(firstTurn, round);
    // The fence in this would wait for the scales, so they are loaded after it.
    acquire(turn);
    Values scales = loadScales(tile, part, round);
    for (int64_t first = 0; first < width; first += columns) {
      // This returns at once. But it keeps the assembler from starting on the
      // second products while the first ones still take registers.
      if (first > 0)
        waitUntil(Full, turn);
      Values products =
          wait(multiply(turn, part, first, columns, {}), /*pending=*/0);
      if (first + columns == width)
        release(turn, part);
      addScaled(sums, first / 2, products, part, scales);
      // Otherwise LLVM may put the scaling off.
      llvm::copy(passThrough("", ArrayRef(sums).slice(first / 2, columns / 2)),
                 &sums[first / 2]);
    }
    return sums;
  };
  return e.loop(e.index(0), numRounds, 1, getZeros(part), addRound);
}

void WGMMAKernel::emit() {
  int64_t sharedBytes =
      getBarrierOffset() + NumSignals * numStages * kBarrierBytes;
  // FP8 keeps more sums, and a convolution has more to work out for each copy.
  int64_t traded = layer.isFP8() ? 56 : 40;
  auto emitBlock = [&](Value block, Value numBlocks, Value thread) {
    auto forEachTile = [&](function_ref<void(const Tile &, Value)> body) {
      e.loop(block, numTiles, numBlocks, e.index(0),
             [&](Value number, ValueRange turn) -> Values {
               body(locateTile(number), turn[0]);
               return {e.add(turn[0], numRounds)};
             });
    };
    WarpTile part(e, thread, Fragment::kRows, width);
    auto emitConsumers = [&] {
      NVVM::SetMaxRegisterOp::create(e, kEvenRegisters + traded,
                                     NVVM::SetMaxRegisterAction::increase);
      forEachTile([&](const Tile &tile, Value turn) {
        Values sums =
            layer.isFP8() ? sumFP8(tile, part, turn) : sumIntegers(part, turn);
        emitEpilogue(tile, part, sums, getShared(e.index(getEpilogueOffset())));
      });
    };
    auto emitProducers = [&] {
      NVVM::SetMaxRegisterOp::create(e, kEvenRegisters - 2 * traded,
                                     NVVM::SetMaxRegisterAction::decrease);
      forEachTile([&](const Tile &tile, Value turn) {
        produce(tile, turn, e.rem(thread, kProducers));
      });
      NVVM::CpAsyncCommitGroupOp::create(e);
      NVVM::CpAsyncWaitGroupOp::create(e, 0);
    };
    e.branch(e.equal(thread, 0), [&] { initializeBarriers(); });
    e.barrier();
    e.branch(e.less(part.warp, e.index(WarpTile::kWarps)), emitConsumers,
             emitProducers);
  };
  e.launchResident(numTiles, kConsumers + kProducers, sharedBytes, emitBlock);
  replaceLayer();
}

void gpu_kernels::emitWGMMAKernel(LayerOpInterface layer,
                                  const Target &target) {
  KernelEmitter e(layer);
  WGMMAKernel(e, layer, target).emit();
}
