//===- Instructions.cpp - What the PTX manual says they do ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emulator.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/Regex.h"

#include <cmath>
#include <cstring>

using namespace emulator;
using llvm::APFloat;
using llvm::StringRef;

using Threads = llvm::MutableArrayRef<Thread>;

static constexpr int kWarp = 32;
static constexpr size_t kCopyBytes = 16;

template <typename T>
static T *toPointer(uint64_t address) {
  return llvm::bit_cast<T *>(address);
}

static float toFloat(uint64_t bits) {
  return llvm::bit_cast<float>(static_cast<uint32_t>(bits));
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static const llvm::fltSemantics &getSemantics(StringRef type) {
  return type == "e4m3" ? APFloat::Float8E4M3FN() : APFloat::Float8E5M2();
}

static APFloat convert(APFloat value, const llvm::fltSemantics &semantics) {
  bool losesInfo = false;
  value.convert(semantics, APFloat::rmNearestTiesToEven, &losesInfo);
  return value;
}

static APFloat fromFP8(uint8_t code, StringRef type) {
  return {getSemantics(type), llvm::APInt(8, code)};
}

/// The first operand goes to the high byte.
static Instruction convertToFP8(const std::string &type) {
  return {1, [type](Threads threads) {
            float max =
                APFloat::getLargest(getSemantics(type)).convertToFloat();
            auto encode = [&](int operand) -> uint64_t {
              float value = toFloat(threads[0].operands[operand]);
              if (std::isnan(value))
                return 0x7F;
              return convert(APFloat(std::clamp(value, -max, max)),
                             getSemantics(type))
                  .bitcastToAPInt()
                  .getZExtValue();
            };
            threads[0].results[0] = encode(0) << 8 | encode(1);
          }};
}

static Instruction convertFromFP8(const std::string &type) {
  return {1, [type](Threads threads) {
            auto decode = [&](int shift) {
              return convert(fromFP8(threads[0].operands[0] >> shift, type),
                             APFloat::IEEEhalf())
                  .bitcastToAPInt()
                  .getZExtValue();
            };
            threads[0].results[0] = decode(8) << 16 | decode(0);
          }};
}

/// Keeps 10 bits of the fraction. Ties go away from zero.
static void roundToTF32(Threads t) {
  constexpr uint32_t kUnit = 1 << 13, kNaN = 0x7FFFFFFF;
  uint64_t bits = t[0].operands[0];
  t[0].results[0] =
      (std::isnan(toFloat(bits)) ? kNaN : bits + kUnit / 2) & -kUnit;
}

//===----------------------------------------------------------------------===//
// Moving data
//===----------------------------------------------------------------------===//

static void shuffleButterfly(Threads warp) {
  for (int lane = 0; lane < kWarp; ++lane)
    warp[lane].results[0] = warp[lane ^ warp[lane].operands[2]].operands[1];
}

static void shuffleFromLane(Threads warp) {
  for (Thread &thread : warp)
    thread.results[0] = warp[thread.operands[2]].operands[1];
}

static void voteForAll(Threads warp) {
  bool all = llvm::all_of(warp, [](Thread &t) { return t.operands[1] & 1; });
  for (Thread &thread : warp)
    thread.results[0] = all;
}

/// The target holds poison until the copy lands.
static Copy startCopy(const Thread &thread, uint64_t target, uint64_t source,
                      uint64_t size, uint64_t targetSize) {
  if ((target | source | targetSize) % kCopyBytes != 0)
    thread.block->fault = "cp.async needs multiples of 16 bytes";
  std::memset(toPointer<char>(target), kPoison, targetSize);
  return {toPointer<char>(target), toPointer<char>(source), size, targetSize};
}

static void land(llvm::ArrayRef<Copy> copies) {
  for (Copy copy : copies) {
    std::memset(copy.target, 0, copy.targetSize);
    std::memcpy(copy.target, copy.source, copy.size);
  }
}

static void copyChunk(Threads threads) {
  const uint64_t *operands = threads[0].operands;
  threads[0].uncommitted.push_back(
      startCopy(threads[0], operands[0], operands[1], operands[2], kCopyBytes));
}

static void commitCopies(Threads threads) {
  threads[0].committed.push_back(std::exchange(threads[0].uncommitted, {}));
}

static void waitForCopies(Threads threads) {
  auto &groups = threads[0].committed;
  for (; groups.size() > threads[0].operands[0]; groups.pop_front())
    land(groups.front());
}

/// Lane `8 m + r` points to row `r` of matrix `m`, and four lanes share a row.
static void loadMatrices(Threads warp) {
  for (int lane = 0; lane < kWarp; ++lane)
    for (int matrix = 0; matrix < 4; ++matrix)
      warp[lane].results[matrix] = toPointer<uint32_t>(
          warp[8 * matrix + lane / 4].operands[0])[lane % 4];
}

//===----------------------------------------------------------------------===//
// Barriers in memory
//===----------------------------------------------------------------------===//

static Barrier &getBarrier(const Thread &thread, int operand = 0) {
  return thread.block->barriers[thread.operands[operand]];
}

static void advance(const Thread &thread, Barrier &barrier, uint64_t arrivals,
                    int64_t bytes) {
  barrier.arrived += arrivals;
  barrier.pendingBytes += bytes;
  if (barrier.arrived > barrier.expected)
    thread.block->fault = "more threads arrive than a barrier expects";
  if (barrier.arrived < barrier.expected || barrier.pendingBytes != 0)
    return;
  land(std::exchange(barrier.copies, {}));
  barrier.arrived = 0;
  ++barrier.phase;
}

static void initializeBarrier(Threads t) {
  getBarrier(t[0]).expected = t[0].operands[1];
}

static void arrive(Threads t) { advance(t[0], getBarrier(t[0]), 1, 0); }

static void arriveAndExpect(Threads t) {
  advance(t[0], getBarrier(t[0]), 1, t[0].operands[1]);
}

static void arriveAfterCopies(Threads t) {
  llvm::append_range(getBarrier(t[0]).copies,
                     std::exchange(t[0].uncommitted, {}));
  arrive(t);
}

/// The operands are the target, the barrier, the source and the size.
static void copyInBulk(Threads t) {
  const uint64_t *operands = t[0].operands;
  Barrier &barrier = getBarrier(t[0], 1);
  barrier.copies.push_back(
      startCopy(t[0], operands[0], operands[2], operands[3], operands[3]));
  advance(t[0], barrier, 0, -static_cast<int64_t>(operands[3]));
}

static bool isPhaseComplete(const Thread &thread) {
  return getBarrier(thread).phase % 2 != thread.operands[1];
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

llvm::Expected<Instruction> emulator::decode(StringRef text,
                                             size_t numOperands) {
  llvm::SmallVector<StringRef> groups;
  auto is = [&](StringRef pattern) {
    return llvm::Regex(pattern).match(text, &groups);
  };
  auto nothing = [](Threads) {};
  if (is("sreg.tid.x"))
    return Instruction{1, [](Threads t) { t[0].results[0] = t[0].id; }};
  if (is("sreg.ctaid.x"))
    return Instruction{1,
                       [](Threads t) { t[0].results[0] = t[0].block->number; }};
  if (is("sreg.nctaid.x"))
    return Instruction{
        1, [](Threads t) { t[0].results[0] = t[0].block->numBlocks; }};
  if (is("nvvm.exit"))
    return Instruction{Instruction::kExit};
  if (is("barrier.cta.sync"))
    return Instruction{Instruction::kWholeBlock, nothing};
  if (is("shfl.sync.bfly"))
    return Instruction{kWarp, shuffleButterfly};
  if (is("shfl.sync.idx"))
    return Instruction{kWarp, shuffleFromLane};
  if (is("vote.all.sync"))
    return Instruction{kWarp, voteForAll};
  if (is("f2tf32.rna$"))
    return Instruction{1, roundToTF32};
  if (is("bar.warp.sync"))
    return Instruction{kWarp, nothing};
  if (is("setmaxnreg"))
    return Instruction{4 * kWarp, nothing};
  if (is("ff.to.(e.m.)x2.rn$"))
    return convertToFP8(groups[1].str());
  if (is("(e.m.)x2.to.f16x2.rn$"))
    return convertFromFP8(groups[1].str());
  if (is("cp.async.cg.shared.global.16.s"))
    return Instruction{1, copyChunk};
  if (is("cp.async.commit.group"))
    return Instruction{1, commitCopies};
  if (is("cp.async.wait.group"))
    return Instruction{1, waitForCopies};
  if (is("ldmatrix.sync.aligned.m8n8.x4.b16"))
    return Instruction{kWarp, loadMatrices};
  // A prefetch has to name memory that exists.
  if (is("prefetch.global.L2"))
    return Instruction{1, [](Threads t) {
                         t[0].results[0] =
                             *toPointer<volatile uint8_t>(t[0].operands[0]);
                       }};
  if (is("fence.proxy.async|fence.mbarrier.init"))
    return Instruction{1, nothing};
  if (is("mbarrier.init"))
    return Instruction{1, initializeBarrier};
  if (is("cp.async.mbarrier.arrive.noinc"))
    return Instruction{1, arriveAfterCopies};
  if (is("mbarrier.arrive.expect.tx"))
    return Instruction{1, arriveAndExpect};
  if (is("nvvm.mbarrier.arrive"))
    return Instruction{1, arrive};
  if (is("mbarrier.try_wait.parity"))
    return Instruction{1, nullptr, isPhaseComplete};
  if (is("cp.async.bulk.global.to.shared.cluster"))
    return Instruction{1, copyInBulk};
  if (text.empty())
    return Instruction{1, [=](Threads t) {
                         std::copy_n(t[0].operands, numOperands, t[0].results);
                       }};
  if (std::optional<Instruction> product = decodeProduct(text, numOperands))
    return *product;
  return llvm::createStringError("cannot emulate '" + text + "'");
}
