//===- State.cpp - Globals as memory of the context -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each global gets a slot. A cache's slot has room for its capacity, and counts
// how much of that is filled. Any other counts 1 once it holds a value. So
// resetting and truncating only change the counts.
//
// Stores and counts are written as the call ends. One that fails has thus
// changed nothing, unless a loop was updating some state in place.

#include "../../Runtime/StateKind.h"
#include "Destinations.h"
#include "EmitPass.h"
#include "Runtime.h"

#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_LOWERSTATEPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static_assert(kStatusOk == static_cast<int>(Status::Ok) &&
              kStatusInvalidInput == static_cast<int>(Status::InvalidInput) &&
              kStatusOutOfMemory == static_cast<int>(Status::OutOfMemory));

/// A cache whose name starts with this holds another sequence, such as the keys
/// of an encoder's result.
static constexpr StringLiteral kCrossPrefix = "cross_";

namespace {

/// The memory of one global.
struct Home {
  ml_program::GlobalOp global;
  MemRefType type;
  int64_t slot;
  StateKind kind;
};

/// Lowers the accesses of one function to one global.
class StateLowering {
public:
  StateLowering(func::FuncOp function, const Home &home, Runtime &runtime);
  void lowerCache(ArrayRef<Operation *> accesses);
  void lowerVariable(ArrayRef<Operation *> accesses);

private:
  Value getSlice(Value offset, OpFoldResult length);
  void setFilled(Value count) {
    runtime.call(e, "quantopt_set_filled",
                 {context, e.index(home.slot), count});
  }

  Emitter e;
  Home home;
  Runtime &runtime;
  Operation *end;
  Value context, buffer, filled;
};

} // namespace

StateLowering::StateLowering(func::FuncOp function, const Home &home,
                             Runtime &runtime)
    : e(&function.front().front()), home(home), runtime(runtime),
      end(function.front().getTerminator()),
      context(function.getArguments().back()) {
  Value memory =
      runtime.getMemory(e, context, home.slot, e.getBytes(home.type, {}));
  buffer = e.wrapPointer(memory, home.type, {});

  // `State` in Runtime/Context.h explains rows and entries.
  ArrayRef<int64_t> shape = home.type.getShape();
  int64_t numRows = 1, capacity = 1;
  if (isCache(home.global)) {
    int64_t axis =
        AppendOp::getAxis(cast<ShapedType>(this->home.global.getType()));
    numRows = ShapedType::getNumElements(shape.take_front(axis));
    capacity = shape[axis];
    shape = shape.drop_front(axis + 1);
  }
  int64_t entryBytes =
      ShapedType::getNumElements(shape) *
      static_cast<int64_t>(getElementSize(home.type.getElementType()));
  SmallVector<Value> arguments = {context};
  for (int64_t number : {home.slot, int64_t{home.kind}, numRows,
                         capacity * entryBytes, entryBytes})
    arguments.push_back(e.index(number));
  filled = arith::IndexCastOp::create(
      e, e.getIndexType(), runtime.call(e, "quantopt_open_state", arguments));
}

Value StateLowering::getSlice(Value offset, OpFoldResult length) {
  int64_t axis = AppendOp::getAxis(cast<ShapedType>(home.global.getType()));
  SmallVector<OpFoldResult> sizes =
      getAsIndexOpFoldResult(e.getContext(), home.type.getShape());
  SmallVector<OpFoldResult> offsets(sizes.size(), e.getIndexAttr(0)),
      steps(sizes.size(), e.getIndexAttr(1));
  offsets[axis] = getAsOpFoldResult(offset);
  sizes[axis] = length;
  return memref::SubViewOp::create(e, buffer, offsets, sizes, steps);
}

void StateLowering::lowerCache(ArrayRef<Operation *> accesses) {
  Value before = filled;
  for (Operation *access : accesses) {
    e.setInsertionPoint(access);
    e.setLoc(access->getLoc());
    if (auto append = dyn_cast<AppendOp>(access)) {
      OpFoldResult added =
          tensor::getMixedSize(e, e.getLoc(), append.getInput(),
                               AppendOp::getAxis(append.getType()));
      Value total =
          e.add(filled, getValueOrCreateConstantIndexOp(e, e.getLoc(), added));
      Runtime::require(
          e, e.less(total, e.index(append.getCapacityAttr().getInt() + 1)),
          Status::InvalidInput, describeOverflow(append));
      copyToBuffer(e, append.getInput(),
                   getSlice(std::exchange(filled, total), added));
    }
    IRRewriter(e).replaceOpWithNewOp<bufferization::ToTensorOp>(
        access, home.global.getType(), getSlice(e.index(0), filled),
        /*restrict=*/true);
  }
  e.setInsertionPoint(end);
  if (filled != before)
    setFilled(filled);
}

/// Whether `next` is `old` with some elements written over, and nothing else
/// reads those.
static bool updatesInPlace(Value old, Value next) {
  while (next != old) {
    Operation *op = next.getDefiningOp();
    if (auto loop = dyn_cast_if_present<scf::ForOp>(op))
      next = loop.getTiedLoopInit(cast<OpResult>(next))->get();
    else if (isa_and_present<tensor::InsertOp, tensor::InsertSliceOp>(op))
      next = op->getOperand(1);
    else
      return false;
    if (!next.hasOneUse())
      return false;
  }
  return true;
}

void StateLowering::lowerVariable(ArrayRef<Operation *> accesses) {
  auto type = cast<RankedTensorType>(home.global.getType());
  auto initial =
      cast<TypedAttr>(home.global.getValue().value_or(e.getZeroAttr(type)));
  Value constant = arith::ConstantOp::create(e, initial);
  e.branch(e.equal(filled, 0), [&] {
    copyToBuffer(e, constant, buffer);
    setFilled(e.index(1));
  });

  auto old =
      bufferization::ToTensorOp::create(e, type, buffer, /*restrict=*/true);
  Value current = old;
  for (Operation *access : accesses) {
    if (auto store = dyn_cast<ml_program::GlobalStoreOp>(access))
      current = store.getValue();
    else
      access->getResult(0).replaceAllUsesWith(current);
    access->erase();
  }
  if (current == old)
    return;
  if (updatesInPlace(old, current)) {
    old.setWritable(true);
  } else {
    // A result, or other state, may be a view of the old value.
    e.setInsertionPointAfter(old);
    auto copy =
        bufferization::AllocTensorOp::create(e, type, ValueRange(), old);
    old.getResult().replaceAllUsesExcept(copy, copy);
  }
  e.setInsertionPoint(end);
  Value source = e.getBuffer(current);
  Value from = e.getView(source).pointer, to = e.getView(buffer).pointer;
  e.branch(LLVM::ICmpOp::create(e, LLVM::ICmpPredicate::ne, from, to),
           [&] { linalg::CopyOp::create(e, source, buffer); });
}

/// A cache is as large as its appends allow.
static FailureOr<MemRefType> getStorageType(ml_program::GlobalOp global,
                                            ArrayRef<Operation *> accesses) {
  auto fail = [&] {
    return emitError(global.getLoc(), "cannot lower the global '")
           << global.getName() << "': ";
  };
  auto type = dyn_cast<RankedTensorType>(global.getType());
  auto initial = dyn_cast_if_present<ElementsAttr>(global.getValueAttr());
  if (!type || getElementSize(type.getElementType()) == 0 ||
      type.getNumDynamicDims() > 1)
    return fail() << "expected a tensor of integers or floats with at most one "
                     "dynamic axis, but got "
                  << global.getType();
  if (global.getValue() &&
      (!initial ||
       (isCache(global) ? !initial.empty() : initial.getType() != type)))
    return fail() << "expected it to start as a constant of its type, or if it "
                     "is a cache, empty";
  SmallVector<int64_t> shape(type.getShape());
  if (isCache(global)) {
    // No subview of an empty buffer is valid.
    int64_t &capacity = shape[AppendOp::getAxis(type)] = 1;
    for (Operation *access : accesses) {
      if (isa<ml_program::GlobalStoreOp>(access))
        return fail()
               << "its size is dynamic, so only quantopt.append can change it";
      if (auto append = dyn_cast<AppendOp>(access))
        capacity = std::max(capacity, append.getCapacityAttr().getInt());
    }
  }
  uint64_t bytes = getElementSize(type.getElementType());
  for (int64_t size : shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  if (bytes > uint64_t{1} << 40)
    return fail() << "it would take more than a terabyte";
  return MemRefType::get(shape, type.getElementType());
}

static StateKind getKind(ml_program::GlobalOp global,
                         ArrayRef<Operation *> accesses) {
  if (llvm::any_of(accesses, llvm::IsaPred<ml_program::GlobalStoreOp>) &&
      !llvm::all_of(accesses, [](Operation *op) { return op->use_empty(); }))
    return kOverwrittenState;
  return isCache(global) && !global.getName().starts_with(kCrossPrefix)
             ? kSequenceState
             : kKeptState;
}

static LogicalResult lowerState(ModuleOp module) {
  Runtime runtime(module);
  llvm::StringMap<SmallVector<Operation *>> accesses;
  module.walk([&](Operation *op) {
    if (isStateAccess(op))
      op->getAttrDictionary().walk([&](SymbolRefAttr symbol) {
        accesses[symbol.getLeafReference()].push_back(op);
      });
  });
  for (auto global : module.getOps<ml_program::GlobalOp>()) {
    ArrayRef<Operation *> all = accesses[global.getName()];
    FailureOr<MemRefType> type = getStorageType(global, all);
    if (failed(type))
      return failure();
    Home home{global, *type, runtime.addSlot(), getKind(global, all)};
    llvm::MapVector<Operation *, SmallVector<Operation *>> byFunction;
    for (Operation *access : all)
      byFunction[access->getParentOp()].push_back(access);
    for (const auto &[function, own] : byFunction) {
      StateLowering lowering(cast<func::FuncOp>(function), home, runtime);
      if (isCache(global))
        lowering.lowerCache(own);
      else
        lowering.lowerVariable(own);
    }
  }
  for (auto global :
       llvm::make_early_inc_range(module.getOps<ml_program::GlobalOp>()))
    runtime.eraseSymbol(global);
  return success();
}

namespace {

struct LowerStatePass
    : EmitPass<quantopt::impl::LowerStatePassBase<LowerStatePass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &) override {
    return lowerState(module);
  }
};

} // namespace
