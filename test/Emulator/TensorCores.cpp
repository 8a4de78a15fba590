//===- TensorCores.cpp - What mma.sync and wgmma do -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emulator.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/Regex.h"

#include <cmath>

using namespace emulator;
using llvm::StringRef;

using Threads = llvm::MutableArrayRef<Thread>;

static constexpr int kWarpSize = 32;
static constexpr int kGroup = 4 * kWarpSize;
static constexpr int kDepth = 32;

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

namespace {

/// A float, with the exponent that its encoding shows.
struct Term {
  double value = 0;
  int exponent = 0;
};

struct Product {
  Product(StringRef lhsType, StringRef rhsType, bool truncates);
  /// Adds 32 products to a register. `lhsAt` and `rhsAt` give the bytes.
  template <typename Lhs, typename Rhs>
  uint64_t accumulate(uint64_t start, Lhs lhsAt, Rhs rhsAt) const {
    std::array<Term, kDepth + 1> terms;
    double sum = 0;
    for (int k = 0; k < kDepth; ++k) {
      Term left = lhs[lhsAt(k)], right = rhs[rhsAt(k)];
      terms[k] = {left.value * right.value, left.exponent + right.exponent};
      sum += terms[k].value;
    }
    if (!isFloat)
      return static_cast<uint32_t>(start + static_cast<int64_t>(sum));
    auto first = llvm::bit_cast<float>(static_cast<uint32_t>(start));
    terms.back() = {first, std::ilogb(first)};
    sum += first;
    if (truncates && std::isfinite(sum))
      sum = addTruncated(terms);
    return llvm::bit_cast<uint32_t>(static_cast<float>(sum));
  }
  static double addTruncated(llvm::ArrayRef<Term> terms);

  bool isFloat, truncates;
  /// The value of each byte.
  std::array<Term, 256> lhs, rhs;
};

} // namespace

Product::Product(StringRef lhsType, StringRef rhsType, bool truncates)
    : isFloat(lhsType == "e4m3"), truncates(truncates) {
  auto decode = [&](int byte, StringRef type) -> Term {
    if (!isFloat)
      return {
          static_cast<double>(type == "s8" ? static_cast<int8_t>(byte) : byte)};
    llvm::APFloat value(llvm::APFloat::Float8E4M3FN(), llvm::APInt(8, byte));
    return {value.convertToDouble(), std::max(byte >> 3 & 15, 1) - 7};
  };
  for (int byte = 0; byte < 256; ++byte) {
    lhs[byte] = decode(byte, lhsType);
    rhs[byte] = decode(byte, rhsType);
  }
}

/// The manual does not say how FP8 is summed. Hopper cuts each term off 13 bits
/// below the largest exponent, and the sum 13 bits below its own.
double Product::addTruncated(llvm::ArrayRef<Term> terms) {
  constexpr int kBits = 13;
  int largest = INT8_MIN;
  for (Term term : terms)
    if (term.value != 0)
      largest = std::max(largest, term.exponent);
  double step = std::ldexp(1, largest - kBits), sum = 0;
  for (Term term : terms)
    sum += std::trunc(term.value / step) * step;
  if (sum == 0)
    return 0;
  step = std::ldexp(1, std::ilogb(sum) - kBits);
  return std::trunc(sum / step) * step;
}

//===----------------------------------------------------------------------===//
// mma.sync
//===----------------------------------------------------------------------===//

/// m16n8k32. The operands are 4 registers of A, 2 of B and 4 of C.
static void multiplyInWarp(const Product &product, Threads warp) {
  // Four lanes hold 16 bytes of depth, for the row or column of their group.
  auto getByte = [&](int group, int k, int operand) -> uint8_t {
    return warp[4 * group + k % 16 / 4].operands[operand] >> 8 * (k % 4);
  };
  for (int lane = 0; lane < kWarpSize; ++lane)
    for (int i = 0; i < 4; ++i)
      warp[lane].results[i] = product.accumulate(
          warp[lane].operands[6 + i],
          [&](int k) { return getByte(lane / 4, k, i / 2 + 2 * (k / 16)); },
          [&](int k) {
            return getByte(2 * (lane % 4) + i % 2, k, 4 + k / 16);
          });
}

/// m16n8k8, with the same operands. The manual does not say how the sum rounds;
/// chips from Volta to Hopper round towards zero.
static void multiplyTF32(Threads warp) {
  auto getFloat = [&](int lane, int operand) -> double {
    auto bits = static_cast<uint32_t>(warp[lane].operands[operand]);
    if (operand < 6 && bits % (1 << 13) != 0)
      warp[0].block->fault = "an operand of mma.sync is not TF32";
    return llvm::bit_cast<float>(bits);
  };
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      int column = 2 * (lane % 4) + i % 2;
      double sum = getFloat(lane, 6 + i);
      for (int k = 0; k < 8; ++k)
        sum += getFloat(lane / 4 * 4 + k % 4, i / 2 + 2 * (k / 4)) *
               getFloat(4 * column + k % 4, 4 + k / 4);
      auto rounded = static_cast<float>(sum);
      if (std::isfinite(rounded) && std::abs(rounded) > std::abs(sum))
        rounded = std::nextafter(rounded, 0.0f);
      warp[lane].results[i] = llvm::bit_cast<uint32_t>(rounded);
    }
  }
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

// A product runs only when it is waited for. That shows a stage which is
// released too early, and sums which are read too early.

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

static void multiplyInGroup(const Product &product, int columns,
                            uint64_t lhsDescriptor, uint64_t rhsDescriptor,
                            bool keepsSums, WarpGroup::Registers &sums) {
  auto readAll = [&](uint64_t descriptor, int rows) {
    std::vector<std::array<uint8_t, kDepth>> matrix(rows);
    for (int row = 0; row < rows; ++row)
      for (int k = 0; k < kDepth; ++k)
        matrix[row][k] = readDescribed(descriptor, row, k);
    return matrix;
  };
  auto lhs = readAll(lhsDescriptor, 64);
  auto rhs = readAll(rhsDescriptor, columns);
  if (!keepsSums)
    sums.assign(kGroup, std::vector<uint64_t>(columns / 2));
  for (int id = 0; id < kGroup; ++id) {
    for (int i = 0; i < columns / 2; ++i) {
      int row = id / kWarpSize * 16 + id % kWarpSize / 4 + i / 2 % 2 * 8;
      int column = i / 4 * 8 + id % 4 * 2 + i % 2;
      sums[id][i] = product.accumulate(
          sums[id][i], [&](int k) { return lhs[row][k]; },
          [&](int k) { return rhs[column][k]; });
    }
  }
}

static WarpGroup &getGroup(Threads threads) {
  return threads[0].block->groups[threads[0].id];
}

static WarpGroup::Registers readOperands(Threads threads, size_t count) {
  WarpGroup::Registers registers;
  for (Thread &thread : threads)
    registers.emplace_back(thread.operands, thread.operands + count);
  return registers;
}

static bool isBusy(const WarpGroup &group) {
  return !group.uncommitted.empty() || !group.committed.empty();
}

static void showSums(Threads threads, size_t count) {
  WarpGroup &group = getGroup(threads);
  group.seen = isBusy(group)
                   ? WarpGroup::Registers(
                         kGroup, std::vector<uint64_t>(count, UINT32_MAX))
                   : group.sums;
  for (auto [thread, seen] : llvm::zip_equal(threads, group.seen))
    llvm::copy(seen, thread.results);
}

static void requireUntouched(Threads threads, size_t count) {
  if (readOperands(threads, count) != getGroup(threads).seen)
    threads[0].block->fault = "the sums of a wgmma changed after its fence";
}

/// Only the sums that pass through a fence are known to be written before it.
static void fence(Threads threads, size_t numSums) {
  WarpGroup &group = getGroup(threads);
  group.isFenced = true;
  if (isBusy(group))
    requireUntouched(threads, numSums);
  else
    group.sums = readOperands(threads, numSums);
  showSums(threads, numSums);
}

/// m64nNk32. The operands are the sums, two descriptors, and whether to keep
/// the sums.
static void startProduct(const Product &product, int columns, Threads threads) {
  WarpGroup &group = getGroup(threads);
  const uint64_t *rest = threads[0].operands + columns / 2;
  if (!group.isFenced)
    threads[0].block->fault = "a wgmma has no fence";
  if (rest[2])
    requireUntouched(threads, columns / 2);
  if (!threads[0].block->fault)
    group.uncommitted.emplace_back(
        std::bind_front(multiplyInGroup, std::cref(product), columns, rest[0],
                        rest[1], rest[2] != 0));
  showSums(threads, columns / 2);
}

static void commitProducts(Threads threads) {
  WarpGroup &group = getGroup(threads);
  group.committed.push_back(std::exchange(group.uncommitted, {}));
}

static void waitForProducts(Threads threads, size_t pending, size_t numSums) {
  WarpGroup &group = getGroup(threads);
  // After a loop of no rounds, there is nothing to wait for.
  if (!isBusy(group))
    group.sums = readOperands(threads, numSums);
  for (; group.committed.size() > pending; group.committed.pop_front())
    for (const WarpGroup::Product &product : group.committed.front())
      product(group.sums);
  group.isFenced &= isBusy(group);
  showSums(threads, numSums);
}

std::optional<Instruction> emulator::decodeProduct(StringRef text,
                                                   size_t numOperands) {
  llvm::SmallVector<StringRef> groups;
  auto is = [&](StringRef pattern) {
    return llvm::Regex(pattern).match(text, &groups);
  };
  if (is("nvvm.mma.m16n8k32.row.col(.f32)?.([sue][0-9m]+).?([sue][0-9m]+)?")) {
    Product product(groups[2], groups[3].empty() ? groups[2] : groups[3],
                    /*truncates=*/false);
    return Instruction{kWarpSize,
                       [=](Threads t) { multiplyInWarp(product, t); }};
  }
  if (is("nvvm.mma.m16n8k8.row.col.tf32"))
    return Instruction{kWarpSize, multiplyTF32};
  if (is("mma_async.sync.aligned.m64n([0-9]+)k32.[sf]32.([sue][0-9m]+).([sue]["
         "0-9m]+)")) {
    Product product(groups[2], groups[3], /*truncates=*/true);
    int columns = std::stoi(groups[1].str());
    return Instruction{kGroup,
                       [=](Threads t) { startProduct(product, columns, t); }};
  }
  if (is("wgmma.fence"))
    return Instruction{kGroup, [=](Threads t) { fence(t, numOperands); }};
  if (is("wgmma.commit_group"))
    return Instruction{kGroup, commitProducts};
  if (is("wgmma.wait_group.sync.aligned ([0-9]+)")) {
    size_t pending = std::stoi(groups[1].str());
    return Instruction{
        kGroup, [=](Threads t) { waitForProducts(t, pending, numOperands); }};
  }
  return std::nullopt;
}
