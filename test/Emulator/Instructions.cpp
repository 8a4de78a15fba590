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
static constexpr int kDepth = 32;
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

//===----------------------------------------------------------------------===//
// Moving data
//===----------------------------------------------------------------------===//

static void shuffleButterfly(Threads warp) {
  for (int lane = 0; lane < kWarp; ++lane)
    warp[lane].results[0] = warp[lane ^ warp[lane].operands[2]].operands[1];
}

/// The target holds poison until the thread waits for the copy.
static void startCopy(Threads threads) {
  const uint64_t *operands = threads[0].operands;
  if ((operands[0] | operands[1]) % kCopyBytes != 0)
    llvm::reportFatalUsageError("cp.async needs aligned addresses");
  threads[0].uncommitted.push_back({toPointer<char>(operands[0]),
                                    toPointer<char>(operands[1]), operands[2]});
  std::memset(toPointer<char>(operands[0]), kPoison, kCopyBytes);
}

static void commitCopies(Threads threads) {
  threads[0].committed.push_back(std::exchange(threads[0].uncommitted, {}));
}

static void waitForCopies(Threads threads) {
  auto &groups = threads[0].committed;
  for (; groups.size() > threads[0].operands[0]; groups.pop_front()) {
    for (Copy copy : groups.front()) {
      std::memset(copy.target, 0, kCopyBytes);
      std::memcpy(copy.target, copy.source, copy.size);
    }
  }
}

/// Lane `8 m + r` points to row `r` of matrix `m`, and four lanes share a row.
static void loadMatrices(Threads warp) {
  for (int lane = 0; lane < kWarp; ++lane)
    for (int matrix = 0; matrix < 4; ++matrix)
      warp[lane].results[matrix] = toPointer<uint32_t>(
          warp[8 * matrix + lane / 4].operands[0])[lane % 4];
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

namespace {

/// The value of each byte.
using Values = std::array<double, 256>;

struct Product {
  Product(StringRef lhsType, StringRef rhsType);
  /// Adds 32 products to a register. `lhsAt` and `rhsAt` give the bytes.
  template <typename Lhs, typename Rhs>
  uint64_t accumulate(uint64_t start, Lhs lhsAt, Rhs rhsAt) const {
    double sum = 0;
    for (int k = 0; k < kDepth; ++k)
      sum += lhs[lhsAt(k)] * rhs[rhsAt(k)];
    if (isFloat)
      return llvm::bit_cast<uint32_t>(static_cast<float>(sum + toFloat(start)));
    return static_cast<uint32_t>(start + static_cast<int64_t>(sum));
  }

  bool isFloat;
  Values lhs, rhs;
};

} // namespace

Product::Product(StringRef lhsType, StringRef rhsType)
    : isFloat(lhsType.starts_with("e")) {
  auto decode = [&](int byte, StringRef type) -> double {
    if (isFloat)
      return fromFP8(byte, type).convertToDouble();
    return type == "s8" ? static_cast<int8_t>(byte) : byte;
  };
  for (int byte = 0; byte < 256; ++byte) {
    lhs[byte] = decode(byte, lhsType);
    rhs[byte] = decode(byte, rhsType);
  }
}

/// m16n8k32. The operands are 4 registers of A, 2 of B and 4 of C.
static void multiplyInWarp(const Product &product, Threads warp) {
  // Four lanes hold 16 bytes of depth, for the row or column of their group.
  auto getByte = [&](int group, int k, int operand) -> uint8_t {
    return warp[4 * group + k % 16 / 4].operands[operand] >> 8 * (k % 4);
  };
  for (int lane = 0; lane < kWarp; ++lane)
    for (int i = 0; i < 4; ++i)
      warp[lane].results[i] = product.accumulate(
          warp[lane].operands[6 + i],
          [&](int k) { return getByte(lane / 4, k, i / 2 + 2 * (k / 16)); },
          [&](int k) {
            return getByte(2 * (lane % 4) + i % 2, k, 4 + k / 16);
          });
}

/// Reads a K-major matrix that is not swizzled, or swizzled by 128 bytes.
static uint8_t readDescribed(uint64_t descriptor, uint64_t row, uint64_t k) {
  auto getField = [&](int shift) {
    return (descriptor >> shift & 0x3FFF) << 4;
  };
  uint64_t address = getField(0) + row / 8 * getField(32);
  if (descriptor >> 62 == 0) {
    address += row % 8 * 16 + k / 16 * getField(16) + k % 16;
  } else {
    address += row % 8 * 128 + k;
    address ^= (address >> 7 & 7) << 4;
  }
  return getSharedMemory()[address];
}

/// m64nNk32. The operands are the sums, two descriptors, and whether to keep
/// the sums.
static void multiplyInGroup(const Product &product, int columns,
                            Threads group) {
  int numSums = columns / 2;
  auto readAll = [&](int operand, int rows) {
    std::vector<std::array<uint8_t, kDepth>> matrix(rows);
    for (int row = 0; row < rows; ++row)
      for (int k = 0; k < kDepth; ++k)
        matrix[row][k] = readDescribed(group[0].operands[operand], row, k);
    return matrix;
  };
  auto lhs = readAll(numSums, 64);
  auto rhs = readAll(numSums + 1, columns);
  for (int id = 0; id < 4 * kWarp; ++id) {
    Thread &thread = group[id];
    for (int i = 0; i < numSums; ++i) {
      int row = id / kWarp * 16 + id % kWarp / 4 + i / 2 % 2 * 8;
      int column = i / 4 * 8 + id % 4 * 2 + i % 2;
      thread.results[i] = product.accumulate(
          thread.operands[numSums + 2] ? thread.operands[i] : 0,
          [&](int k) { return lhs[row][k]; },
          [&](int k) { return rhs[column][k]; });
    }
  }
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
    return Instruction{1, [](Threads t) { t[0].results[0] = t[0].block; }};
  if (is("nvvm.exit"))
    return Instruction{Instruction::kExit};
  if (is("barrier.cta.sync"))
    return Instruction{Instruction::kWholeBlock, nothing};
  if (is("shfl.sync.bfly"))
    return Instruction{kWarp, shuffleButterfly};
  if (is("ff.to.(e.m.)x2.rn$"))
    return convertToFP8(groups[1].str());
  if (is("(e.m.)x2.to.f16x2.rn$"))
    return convertFromFP8(groups[1].str());
  if (is("cp.async.cg.shared.global.16.s"))
    return Instruction{1, startCopy};
  if (is("cp.async.commit.group"))
    return Instruction{1, commitCopies};
  if (is("cp.async.wait.group"))
    return Instruction{1, waitForCopies};
  if (is("ldmatrix.sync.aligned.m8n8.x4.b16"))
    return Instruction{kWarp, loadMatrices};
  if (is("nvvm.mma.m16n8k32.row.col(.f32)?.([sue][0-9m]+).?([sue][0-9m]+)?")) {
    Product product(groups[2], groups[3].empty() ? groups[2] : groups[3]);
    return Instruction{kWarp, [=](Threads t) { multiplyInWarp(product, t); }};
  }
  if (is("mma_async.sync.aligned.m64n([0-9]+)k32.[sf]32.([sue][0-9m]+).([sue]["
         "0-9m]+)")) {
    Product product(groups[2], groups[3]);
    int columns = std::stoi(groups[1].str());
    return Instruction{
        4 * kWarp, [=](Threads t) { multiplyInGroup(product, columns, t); }};
  }
  // Here `wgmma` ends at once, so nothing else is needed to order it.
  if (is("wgmma.wait_group"))
    return Instruction{1, [=](Threads t) {
                         std::copy_n(t[0].operands, numOperands, t[0].results);
                       }};
  if (is("wgmma.fence|wgmma.commit_group|fence.proxy.async"))
    return Instruction{1, nothing};
  return llvm::createStringError("cannot emulate '" + text + "'");
}
