//===- Speculation.cpp - Kernels that guess their scales ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This rewrites a kernel once it has been emitted, so no kernel knows of it:
//
//   do {
//     for each task:
//       ... to_steps(x): extremes = max(extremes, x); x * (1 / scale) ...
//       add the extremes to the sample's record
//   } while (some sample needs another scale; keep only its tasks)
//
// `Runtime/CPU/Scales.c` has the records, and chooses the scales.

#include "Speculation.h"

#include "QuantOpt/Numerics/Fit.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

namespace {

/// The words of a sample's record.
enum RecordField : uint8_t {
  Highest,
  Lowest,
  NotFirstTask,
  EndTask,
  NumFields
};

/// The variables in which one task keeps the extremes of its current sample.
/// LLVM turns them into registers.
class Tracker {
public:
  /// `scales` has `count` elements, and `task` is the number of the task.
  Tracker(Emitter &e, const Target &target, Value scales, Value count,
          Value task, bool takesMagnitudes);

  void lower(ToStepsOp op);
  /// Adds the extremes to the record of the current sample.
  void flush();

private:
  void enter(Value scale);
  void note(Value floats);
  void raise(Value record, RecordField field, Value value);
  Value getWord(Value index) {
    return arith::IndexCastOp::create(e, e.getI32Type(), index);
  }

  Emitter &e;
  int64_t lanes;
  Value scales, count, task;
  bool isSingle, takesMagnitudes;
  /// By `Highest` and `Lowest`.
  Value extremes[2];
  /// The address of the current sample's scale, and the reciprocal of that.
  Value current, factor;
};

} // namespace

Tracker::Tracker(Emitter &e, const Target &target, Value scales, Value count,
                 Value task, bool takesMagnitudes)
    : e(e), lanes(target.vectorBits / 32), scales(scales), count(count),
      task(task), isSingle(isOneInteger(count)),
      takesMagnitudes(takesMagnitudes),
      extremes{e.reserveInTask(e.getI32Type(), lanes),
               e.reserveInTask(e.getI32Type(), lanes)},
      current(e.reserveInTask(e.getI64Type(), 1)),
      factor(e.reserveInTask(e.getF32Type(), 1)) {
  if (isSingle)
    enter(scales);
  else
    e.store(arith::ConstantIntOp::create(e, 0, 64), current);
}

void Tracker::enter(Value scale) {
  Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32), lanes);
  for (Value extreme : extremes)
    e.store(zeros, extreme);
  Value one = arith::ConstantOp::create(e, e.getF32FloatAttr(1));
  e.store(arith::DivFOp::create(e, one, e.load(scale, e.getF32Type(), 1)),
          factor);
  e.store(LLVM::PtrToIntOp::create(e, e.getI64Type(), scale), current);
}

/// Integer maxima take one instruction, and keep a NaN.
void Tracker::note(Value floats) {
  auto type = dyn_cast<VectorType>(floats.getType());
  int64_t size = type ? type.getNumElements() : 1;
  Value bits = arith::BitcastOp::create(
      e, Emitter::withLanes(e.getI32Type(), size), floats);
  Value highest = e.load(extremes[Highest], e.getI32Type(), lanes);
  Value lowest = e.load(extremes[Lowest], e.getI32Type(), lanes);
  for (int64_t first = 0; first < size; first += lanes) {
    auto mask = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
      return first + lane % (size - first);
    });
    Value part = type ? vector::ShuffleOp::create(e, bits, bits, mask)
                      : e.splat(bits, lanes);
    lowest = arith::MaxUIOp::create(e, lowest, part);
    highest =
        takesMagnitudes ? lowest : arith::MaxSIOp::create(e, highest, part);
  }
  e.store(highest, extremes[Highest]);
  e.store(lowest, extremes[Lowest]);
}

void Tracker::lower(ToStepsOp op) {
  e.setInsertionPoint(op);
  if (!isSingle) {
    // The kernel has loaded the scale, and the address tells the sample.
    Value loaded = op.getScale();
    if (auto splat = loaded.getDefiningOp<vector::BroadcastOp>())
      loaded = splat.getSource();
    Value scale = cast<LLVM::LoadOp>(loaded.getDefiningOp()).getAddr();
    Value address = LLVM::PtrToIntOp::create(e, e.getI64Type(), scale);
    e.branch(arith::CmpIOp::create(e, arith::CmpIPredicate::ne, address,
                                   e.load(current, e.getI64Type(), 1)),
             [&] {
               flush();
               enter(scale);
             });
  }
  note(op.getValue());
  auto type = dyn_cast<VectorType>(op.getType());
  Value factors = e.splat(e.load(factor, e.getF32Type(), 1),
                          type ? type.getNumElements() : 1);
  IRRewriter(op).replaceOp(op,
                           arith::MulFOp::create(e, op.getValue(), factors));
}

/// Most tasks raise no field, and so leave the cache line shared.
void Tracker::raise(Value record, RecordField field, Value value) {
  constexpr auto kOrder = LLVM::AtomicOrdering::monotonic;
  Value address = e.advance(record, e.getI32Type(), e.index(field));
  auto known =
      LLVM::LoadOp::create(e, e.getI32Type(), address, sizeof(int32_t));
  known.setOrdering(kOrder);
  Value isLarger = arith::CmpIOp::create(
      e,
      field == Highest ? arith::CmpIPredicate::sgt : arith::CmpIPredicate::ugt,
      value, known);
  e.branch(isLarger, [&] {
    LLVM::AtomicRMWOp::create(
        e, field == Highest ? LLVM::AtomicBinOp::max : LLVM::AtomicBinOp::umax,
        address, value, kOrder);
  });
}

void Tracker::flush() {
  auto addTo = [&](Value sample) {
    Value record = e.advance(scales, e.getF32Type(),
                             e.add(count, e.mul(sample, NumFields)));
    for (auto [field, kind] : {std::pair(Highest, vector::CombiningKind::MAXSI),
                               std::pair(Lowest, vector::CombiningKind::MAXUI)})
      raise(record, field,
            vector::ReductionOp::create(
                e, kind, e.load(extremes[field], e.getI32Type(), lanes)));
    if (isSingle)
      return;
    raise(record, NotFirstTask, getWord(e.sub(e.index(-1), task)));
    raise(record, EndTask, getWord(e.add(task, 1)));
  };
  if (isSingle)
    return addTo(e.index(0));
  auto toIndex = [&](Value address) -> Value {
    return arith::IndexCastOp::create(e, e.getIndexType(), address);
  };
  Value address = toIndex(e.load(current, e.getI64Type(), 1));
  Value start = toIndex(LLVM::PtrToIntOp::create(e, e.getI64Type(), scales));
  e.branch(
      e.equal(address, 0), [] {},
      [&] { addTo(e.div(e.sub(address, start), sizeof(float))); });
}

void cpu::emitGuess(GuessScalesOp op, Runtime &runtime) {
  Emitter e(op);
  RankedTensorType type = op.getType();
  Value count = op.getSize() ? op.getSize() : e.index(type.getNumElements());
  Value memory = e.allocate(type.clone({ShapedType::kDynamic}),
                            {e.mul(count, 1 + NumFields)});
  Value scales = e.getView(memory).pointer;
  Value usual = arith::ConstantOp::create(e, op.getUsualAttr());
  runtime.call(e, "quantopt_guess_scales", {scales, count, usual});
  Value buffer = e.wrapPointer(
      scales, MemRefType::get(type.getShape(), e.getF32Type()), count);
  IRRewriter(op).replaceOp(op, e.getTensor(buffer));
}

/// The buffer of `op` that `scale`, an argument of its region, comes from.
static Value getScaleBuffer(Emitter &e, Operation *op, Value scale) {
  unsigned number = cast<BlockArgument>(scale).getArgNumber();
  if (auto layer = dyn_cast<LayerOpInterface>(op))
    return e.getBuffer(layer.getExtras()[number - 1]);
  return op->getOperand(number);
}

void cpu::emitSpeculatively(Operation *op, const Target &target,
                            Runtime &runtime, function_ref<void()> emit) {
  ToStepsOp original;
  op->walk([&](ToStepsOp found) { original = found; });
  if (!original)
    return emit();
  FitRule rule(original.getParams().getGrid(),
               original.getLeastFill().convertToFloat());
  bool takesMagnitudes = original.getIsMagnitude();
  Emitter e(op);
  Value buffer = getScaleBuffer(e, op, original.getScale());
  Value scales = e.getView(buffer).pointer;
  Value count = e.product(e.getSizes(buffer));
  // All that `emit` adds lies between these two.
  auto addFence = [&] {
    return UnrealizedConversionCastOp::create(e, TypeRange(), ValueRange());
  };
  Operation *before = addFence();
  e.setInsertionPointAfter(op);
  Operation *after = addFence();
  emit();

  // A layer may have different tasks for different sizes.
  llvm::MapVector<scf::ParallelOp, SmallVector<ToStepsOp>> kernels;
  for (Operation &made :
       llvm::make_range(before->getIterator(), after->getIterator()))
    made.walk([&](ToStepsOp steps) {
      kernels[steps->getParentOfType<scf::ParallelOp>()].push_back(steps);
    });
  before->erase();
  after->erase();

  for (auto &[tasks, uses] : kernels) {
    e.setInsertionPointAfter(tasks);
    Type index = e.getIndexType();
    // The next sample to look at, the first task to run and their number.
    Value cursor = e.reserveStack(e.getStructType(e.getI64Type(), 3));
    Value first = e.advance(cursor, index, e.index(1));
    Value number = e.advance(cursor, index, e.index(2));
    e.store(e.index(0), cursor);
    e.store(e.index(0), first);
    e.store(tasks.getUpperBound()[0], number);
    auto runAndSettle = [&, &tasks = tasks, &uses = uses](ValueRange) {
      Value offset = e.load(first, index, 1);
      tasks.getUpperBoundMutable().assign(e.load(number, index, 1));
      tasks->moveBefore(e.getBlock(), e.getInsertionPoint());
      {
        OpBuilder::InsertionGuard guard(e);
        e.setInsertionPointToStart(tasks.getBody());
        Value own = tasks.getInductionVars()[0];
        Value task = e.add(own, offset);
        own.replaceAllUsesExcept(task, task.getDefiningOp());
        Tracker tracker(e, target, scales, count, task, takesMagnitudes);
        for (ToStepsOp use : uses)
          tracker.lower(use);
        e.setInsertionPoint(tasks.getBody()->getTerminator());
        tracker.flush();
      }
      Values arguments = {scales, count};
      for (float value : {rule.above, rule.below, rule.least, rule.usual})
        arguments.push_back(
            arith::ConstantOp::create(e, e.getF32FloatAttr(value)));
      arguments.append({cursor, first});
      return Values{runtime.call(e, "quantopt_settle_scale", arguments)};
    };
    Value once = arith::ConstantIntOp::create(e, 1, 1);
    e.loopWhile(once, [](ValueRange again) { return again[0]; }, runAndSettle);
  }
}
