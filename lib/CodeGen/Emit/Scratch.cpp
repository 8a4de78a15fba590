//===- Scratch.cpp - Sharing scratch memory between tensors ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"
#include "Runtime.h"
#include "Steps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// The positions, among the function's top-level ops, at which an allocation
/// is first and last needed.
struct Lifetime {
  memref::AllocOp alloc;
  int64_t first, last;
};

} // namespace

/// Any result that is not a number may point into whatever its op used.
static SmallVector<Lifetime> findLifetimes(func::FuncOp function) {
  SmallVector<Lifetime> lifetimes;
  DenseMap<Value, SmallVector<size_t>> pointsInto;
  int64_t position = 0;
  bool isInChain = false;
  for (Operation &top : function.front()) {
    SetVector<size_t> used;
    top.walk([&](Operation *op) {
      for (Value operand : op->getOperands())
        used.insert_range(pointsInto.lookup(operand));
      if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
        used.insert(lifetimes.size());
        lifetimes.push_back({alloc, position, position});
      }
    });
    for (size_t allocation : used)
      lifetimes[allocation].last = position;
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
  return lifetimes;
}

static void replaceWithSlot(memref::AllocOp alloc, int64_t slot, Value context,
                            Runtime &runtime) {
  Emitter e(alloc);
  MemRefType type = alloc.getType();
  Value bytes = e.getBytes(type, alloc.getDynamicSizes());
  Value pointer = runtime.getScratch(e, context, slot, bytes);
  IRRewriter(alloc).replaceOp(
      alloc, e.wrapPointer(pointer, type, alloc.getDynamicSizes()));
}

void quantopt::assignScratch(func::FuncOp function, Runtime &runtime) {
  // For each slot, the last position at which it is in use.
  SmallVector<int64_t> busyUntil;
  for (const Lifetime &lifetime : findLifetimes(function)) {
    auto *slot = llvm::find_if(
        busyUntil, [&](int64_t last) { return last < lifetime.first; });
    if (slot == busyUntil.end())
      slot = &busyUntil.emplace_back();
    *slot = lifetime.last;
    replaceWithSlot(lifetime.alloc, slot - busyUntil.begin(),
                    function.getArgument(0), runtime);
  }
}
