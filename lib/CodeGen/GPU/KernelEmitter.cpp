//===- KernelEmitter.cpp - Builds launches and warp-level steps -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelEmitter.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

void KernelEmitter::launch(Value blocks, int64_t threads, int64_t sharedBytes,
                           function_ref<void(Value, Value)> body) {
  Value one = index(1);
  Value blockSize = index(threads);
  auto op = gpu::LaunchOp::create(
      *this, blocks, one, one, blockSize, one, one,
      arith::ConstantIntOp::create(*this, sharedBytes, 32));
  InsertionGuard guard(*this);
  setInsertionPointToStart(&op.getBody().front());
  setInsertionPoint(gpu::TerminatorOp::create(*this));
  body(op.getBlockIds().x, op.getThreadIds().x);
}

void KernelEmitter::launchResident(
    Value maxBlocks, int64_t threads, int64_t sharedBytes,
    function_ref<void(Value, Value, Value)> body) {
  launch(maxBlocks, threads, sharedBytes, [&](Value block, Value thread) {
    auto op = cast<gpu::LaunchOp>(getBlock()->getParentOp());
    op->setAttr(kResidentAttr, getUnitAttr());
    shareRegisters(1);
    // The launch's own argument would stand for `maxBlocks`.
    Value blocks = NVVM::GridDimXOp::create(*this, getI32Type());
    body(block, arith::IndexCastUIOp::create(*this, getIndexType(), blocks),
         thread);
  });
}

void KernelEmitter::withAlignedLanes(int64_t maxLanes,
                                     ArrayRef<Value> multiples,
                                     function_ref<void(int64_t)> emit) {
  int64_t lanes = maxLanes;
  Value dynamic = index(0);
  for (Value multiple : multiples) {
    if (std::optional<int64_t> known = getConstantIntValue(multiple))
      lanes = std::gcd(lanes, *known);
    else
      dynamic = createOrFold<arith::OrIOp>(dynamic, multiple);
  }
  Value excess = rem(dynamic, lanes);
  if (isZeroInteger(excess))
    return emit(lanes);
  branch(less(excess, index(1)), [&] { emit(lanes); }, [&] { emit(1); });
}

void KernelEmitter::shareRegisters(int32_t blocks) {
  getBlock()->getParent()->getParentOfType<gpu::LaunchOp>()->setAttr(
      NVVM::NVVMDialect::getMinctasmAttrName(), getI32IntegerAttr(blocks));
}

void KernelEmitter::keepRolled() {
  auto never = LLVM::LoopUnrollAttr::get(
      getContext(), /*disable=*/getBoolAttr(true), {}, {}, {}, {}, {}, {});
  std::prev(getInsertionPoint())
      ->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       getContext(), {}, {}, {}, never, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

Value KernelEmitter::getSharedMemory() {
  return LLVM::AddressOfOp::create(
      *this,
      LLVM::LLVMPointerType::get(
          getContext(), static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared)),
      kSharedMemory);
}

Value KernelEmitter::inSpace(Value pointer, NVVM::NVVMMemorySpace space) {
  return LLVM::AddrSpaceCastOp::create(
      *this,
      LLVM::LLVMPointerType::get(getContext(), static_cast<unsigned>(space)),
      pointer);
}

Value KernelEmitter::word(int64_t number) {
  return arith::ConstantIntOp::create(*this, static_cast<int32_t>(number), 32);
}

Value KernelEmitter::word(Value index) {
  return createOrFold<arith::IndexCastOp>(getI32Type(), index);
}

static Value shuffle(KernelEmitter &e, NVVM::ShflKind kind, Value value,
                     int64_t operand) {
  Value allLanes = e.word(-1), lastLane = e.word(kWarpSize - 1);
  return NVVM::ShflOp::create(e, value.getType(), allLanes, value,
                              e.word(operand), lastLane, kind, UnitAttr());
}

Value KernelEmitter::getWarp(Value thread) {
  return arith::IndexCastUIOp::create(
      *this, getIndexType(),
      shuffle(*this, NVVM::ShflKind::idx, word(div(thread, kWarpSize)), 0));
}

/// Every chip has the instruction, but LLVM's intrinsic asks for Hopper.
void KernelEmitter::prefetchToL2(Value pointer) {
  LLVM::InlineAsmOp::create(
      *this, TypeRange(), inSpace(pointer, NVVM::NVVMMemorySpace::Global),
      "prefetch.global.L2 [$0];", "l", /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
}

void KernelEmitter::barrier() { NVVM::Barrier0Op::create(*this); }

void KernelEmitter::syncWarp() { NVVM::SyncWarpOp::create(*this, word(-1)); }

Value KernelEmitter::isTrueInWarp(Value condition) {
  return NVVM::VoteSyncOp::create(*this, getI1Type(), word(-1), condition,
                                  NVVM::VoteSyncKind::all);
}

/// Gives the `value` of the lane whose number differs in the bit `distance`.
/// The instruction moves only words.
static Value exchange(KernelEmitter &e, Value value, int64_t distance) {
  Type type = value.getType(), word = e.getI32Type();
  Type integer = e.getIntegerType(type.getIntOrFloatBitWidth());
  Value bits = e.createOrFold<arith::BitcastOp>(integer, value);
  auto move = [&](Value part) {
    part = shuffle(e, NVVM::ShflKind::bfly, e.resize(part, word), distance);
    return e.resize(part, integer, /*isSigned=*/false);
  };
  Value moved = move(bits);
  if (integer.isInteger(64)) {
    Value shift = e.constantLike(bits, 32);
    Value high = move(arith::ShRUIOp::create(e, bits, shift));
    moved =
        arith::OrIOp::create(e, moved, arith::ShLIOp::create(e, high, shift));
  }
  return e.createOrFold<arith::BitcastOp>(type, moved);
}

Value KernelEmitter::reduceInWarp(Value value, int64_t width,
                                  function_ref<Value(Value, Value)> combine) {
  for (int64_t distance = width / 2; distance > 0; distance /= 2)
    value = combine(value, exchange(*this, value, distance));
  return value;
}
