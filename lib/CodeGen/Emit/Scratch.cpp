//===- Scratch.cpp - Sharing scratch memory between tensors ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Allocations whose sizes are multiples of the same dynamic sizes, such as the
// batch, lie at fixed offsets in one *arena*. Each arena takes a slot of the
// context, which it shares with those that are never live with it.

#include "EmitPass.h"
#include "Emitter.h"
#include "Runtime.h"

#include "QuantOpt/Analysis/Model.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <cmath>
#include <map>

namespace mlir::quantopt {
#define GEN_PASS_DEF_ASSIGNSCRATCHPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static constexpr int64_t kAlignment = 64;
/// A smaller allocation would waste much of an arena on its alignment.
static constexpr int64_t kMinSharedBytes = 8 * kAlignment;

namespace {

/// The positions, among the function's top-level ops, at which memory is first
/// and last needed.
struct Lifetime {
  int64_t first, last;

  bool overlaps(Lifetime other) const {
    return first <= other.last && other.first <= last;
  }
};

/// The size and the offset are in bytes, for dynamic sizes of 1.
struct Allocation {
  memref::AllocOp op;
  Lifetime life;
  int64_t size, offset = 0;
};

struct Arena {
  /// The allocation that comes first in the function.
  memref::AllocOp first;
  Lifetime life;
  SmallVector<Allocation> members = {};
  int64_t size = 0;
};

} // namespace

/// The sizes of `op` that are not known at compile time.
static SmallVector<Value> getUnknownSizes(memref::AllocOp op) {
  return llvm::filter_to_vector(op.getDynamicSizes(), [](Value size) {
    return !getConstantIntValue(size);
  });
}

static int64_t getKnownBytes(memref::AllocOp op) {
  uint64_t bytes = llvm::PowerOf2Ceil(
      DataLayout().getTypeSize(op.getType().getElementType()));
  for (OpFoldResult size : op.getMixedSizes())
    bytes = llvm::SaturatingMultiply<uint64_t>(
        bytes, getConstantIntValue(size).value_or(1));
  // No memory is this large, and sums of such sizes cannot overflow.
  return static_cast<int64_t>(std::min(bytes, uint64_t{1} << 48));
}

/// Any result that is not a number may point into whatever its op used.
static SmallVector<Allocation> findAllocations(func::FuncOp function) {
  SmallVector<Allocation> allocations;
  DenseMap<Value, SmallVector<size_t>> pointsInto;
  int64_t position = 0;
  bool isInChain = false;
  for (Operation &top : function.front()) {
    SetVector<size_t> used;
    top.walk([&](Operation *op) {
      for (Value operand : op->getOperands())
        used.insert_range(pointsInto.lookup(operand));
      if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
        used.insert(allocations.size());
        allocations.push_back(
            {alloc, {position, position}, getKnownBytes(alloc)});
      }
    });
    for (size_t allocation : used)
      allocations[allocation].life.last = position;
    for (Value result : top.getResults())
      if (!result.getType().isIntOrIndexOrFloat())
        pointsInto[result].assign(used.begin(), used.end());
    // Chains run together, and so share a position.
    if (auto call = dyn_cast<LLVM::CallOp>(top))
      isInChain = call.getCallee() == kBeginChainSymbol ||
                  (isInChain && call.getCallee() != kEndChainsSymbol);
    if (!isInChain)
      ++position;
  }
  return allocations;
}

/// Gives each member in turn the lowest offset at which it meets no other.
static Arena layOutInOrder(Arena arena) {
  std::multimap<int64_t, const Allocation *> byOffset;
  for (Allocation &member : arena.members) {
    for (auto [offset, other] : byOffset)
      if (other->life.overlaps(member.life) &&
          offset < member.offset + member.size)
        member.offset =
            std::max(member.offset,
                     llvm::divideCeilSigned(offset + other->size, kAlignment) *
                         kAlignment);
    byOffset.emplace(member.offset, &member);
    arena.size = std::max(arena.size, member.offset + member.size);
  }
  return arena;
}

/// Placing the largest first is mostly the better order, but the order of the
/// function can be where sizes are nearly equal.
static void layOut(Arena &arena) {
  Arena byTime = layOutInOrder(arena);
  llvm::sort(arena.members, [](const Allocation &a, const Allocation &b) {
    return std::pair(-a.size, a.life.first) < std::pair(-b.size, b.life.first);
  });
  arena = layOutInOrder(arena);
  if (byTime.size < arena.size)
    arena = byTime;
}

static SmallVector<Arena> formArenas(func::FuncOp function) {
  SmallVector<Arena> arenas;
  DenseMap<SmallVector<Value>, size_t> bySizes;
  for (Allocation &allocation : findAllocations(function)) {
    size_t number = arenas.size();
    // An allocation in a loop or a branch may never happen.
    if (allocation.size >= kMinSharedBytes &&
        allocation.op->getParentOp() == function)
      number = bySizes.try_emplace(getUnknownSizes(allocation.op), number)
                   .first->second;
    if (number == arenas.size())
      arenas.push_back({allocation.op, allocation.life});
    Arena &arena = arenas[number];
    arena.members.push_back(allocation);
    arena.life.last = std::max(arena.life.last, allocation.life.last);
  }
  llvm::for_each(arenas, layOut);
  return arenas;
}

static void replaceWithSlot(Arena &arena, int64_t slot, Value context,
                            Runtime &runtime) {
  Emitter e(arena.first);
  SmallVector<Value> sizes = getUnknownSizes(arena.first);
  SmallVector<int64_t> shape(sizes.size(), ShapedType::kDynamic);
  shape.push_back(arena.size);
  Value start = runtime.getMemory(
      e, context, slot,
      e.getBytes(MemRefType::get(shape, e.getI8Type()), sizes));
  Value count = e.product(sizes);
  for (Allocation &member : arena.members) {
    e.setInsertionPoint(member.op);
    Value pointer =
        e.advance(start, e.getI8Type(), e.mul(count, member.offset));
    IRRewriter(e).replaceOp(member.op,
                            e.wrapPointer(pointer, member.op.getType(),
                                          member.op.getDynamicSizes()));
  }
}

static double estimateBytes(const Arena &arena) {
  return static_cast<double>(arena.size) *
         std::pow(kTypicalSize, getUnknownSizes(arena.first).size());
}

/// A slot grows to the largest of its arenas, so the largest choose first. All
/// entry points share the same `slots`.
static void assignScratch(func::FuncOp function, Runtime &runtime,
                          SmallVector<int64_t> &slots) {
  SmallVector<Arena> arenas = formArenas(function);
  llvm::sort(arenas, [](const Arena &a, const Arena &b) {
    return std::pair(-estimateBytes(a), a.life.first) <
           std::pair(-estimateBytes(b), b.life.first);
  });
  SmallVector<SmallVector<Lifetime>> tenants;
  for (Arena &arena : arenas) {
    auto isFree = [&](ArrayRef<Lifetime> others) {
      return llvm::none_of(
          others, [&](Lifetime other) { return other.overlaps(arena.life); });
    };
    size_t number = llvm::find_if(tenants, isFree) - tenants.begin();
    if (number == tenants.size())
      tenants.emplace_back();
    if (number == slots.size())
      slots.push_back(runtime.addSlot());
    tenants[number].push_back(arena.life);
    replaceWithSlot(arena, slots[number], function.getArgument(0), runtime);
  }
}

namespace {

struct AssignScratchPass
    : EmitPass<quantopt::impl::AssignScratchPassBase<AssignScratchPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &) override {
    Runtime runtime(module);
    SmallVector<int64_t> slots;
    for (func::FuncOp function : getEntryPoints(module))
      assignScratch(function, runtime, slots);
    return success();
  }
};

} // namespace
