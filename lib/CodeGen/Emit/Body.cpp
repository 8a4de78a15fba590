//===- Body.cpp - A scalar body, for all lanes at once --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

namespace {

/// Maps each value of a body to a vector, or to the scalar of its first lane.
/// A position stays scalar while it changes by a fixed step from lane to lane,
/// so that a read of neighbouring elements is one load and no gather.
class Widener {
public:
  Widener(Emitter &e, int64_t lanes) : e(e), lanes(lanes) {}

  void bind(Value original, Value value, int64_t step = 0) {
    mapping.map(original, value);
    steps[original] = step;
  }
  void bindArgument(Value original, Value value);
  void emit(Operation &op);
  Value getVector(Value original);

private:
  /// Nothing if `original` has become a vector.
  std::optional<int64_t> getStep(Value original) {
    if (isa<VectorType>(mapping.lookupOrDefault(original).getType()))
      return std::nullopt;
    return steps.lookup(original);
  }
  std::optional<int64_t> deriveStep(Operation &op);
  void emitLoad(memref::LoadOp op);

  Emitter &e;
  int64_t lanes;
  IRMapping mapping;
  DenseMap<Value, int64_t> steps;
};

} // namespace

/// Narrower integers could wrap around between two lanes.
static bool isPosition(Type type) {
  return type.isIndex() || type.isInteger(64);
}

void Widener::bindArgument(Value original, Value value) {
  auto splat = value ? value.getDefiningOp<vector::BroadcastOp>() : nullptr;
  bind(original,
       splat && isPosition(splat.getSourceType()) ? splat.getSource() : value);
}

Value Widener::getVector(Value original) {
  Value value = mapping.lookupOrDefault(original);
  std::optional<int64_t> step = getStep(original);
  if (!step)
    return value;
  value = e.splat(value, lanes);
  if (*step == 0)
    return value;
  auto offsets = llvm::map_to_vector(
      llvm::seq(lanes), [&](int64_t lane) { return APInt(64, lane) * *step; });
  auto type = cast<VectorType>(value.getType());
  return e.add(value, arith::ConstantOp::create(
                          e, DenseElementsAttr::get(type, offsets)));
}

/// The step of the result of `op`, if its first lane says all.
std::optional<int64_t> Widener::deriveStep(Operation &op) {
  if (isa<arith::ConstantOp>(op))
    return 0;
  SmallVector<int64_t> own;
  for (Value operand : op.getOperands()) {
    std::optional<int64_t> step = getStep(operand);
    if (!step || isa<FloatType>(operand.getType()))
      return std::nullopt;
    own.push_back(*step);
  }
  if (llvm::all_of(own, [](int64_t step) { return step == 0; }))
    return 0;
  if (op.getNumResults() != 1 || !isPosition(op.getResult(0).getType()))
    return std::nullopt;
  if (isa<arith::IndexCastOp>(op))
    return own[0];
  if (isa<arith::AddIOp>(op))
    return llvm::checkedAdd(own[0], own[1]);
  if (isa<arith::SubIOp>(op))
    return llvm::checkedSub(own[0], own[1]);
  if (isa<arith::MulIOp>(op))
    if (std::optional<int64_t> factor = getConstantIntValue(op.getOperand(1)))
      return llvm::checkedMul(own[0], *factor);
  return std::nullopt;
}

void Widener::emitLoad(memref::LoadOp op) {
  View view = e.getView(op.getMemRef());
  Value stride = e.index(0), scattered;
  for (auto [index, own] : llvm::zip_equal(op.getIndices(), view.strides)) {
    if (std::optional<int64_t> step = getStep(index)) {
      view.pointer = e.advance(view.pointer, view.elementType,
                               e.mul(mapping.lookupOrDefault(index), own));
      stride = e.add(stride, e.mul(own, *step));
    } else {
      Value offsets = e.mul(getVector(index), e.splat(own, lanes));
      scattered = scattered ? e.add(scattered, offsets) : offsets;
    }
  }
  if (scattered) {
    Value even = e.mul(e.countFrom(e.index(0), lanes), e.splat(stride, lanes));
    return bind(
        op, e.gather(view.pointer, view.elementType, e.add(scattered, even)));
  }
  if (isConstantIntValue(stride, -1)) {
    Value last = e.advance(view.pointer, view.elementType, e.index(1 - lanes));
    Value backwards = e.load(last, view.elementType, lanes);
    auto order = llvm::to_vector(llvm::reverse(llvm::seq(lanes)));
    return bind(op, vector::ShuffleOp::create(e, backwards, backwards, order));
  }
  view.strides = {stride};
  bind(op, e.load(view, e.index(0), {0, isZeroInteger(stride) ? 1 : lanes}));
}

void Widener::emit(Operation &op) {
  if (std::optional<int64_t> step = lanes == 1 ? 0 : deriveStep(op)) {
    e.clone(op, mapping);
    for (Value result : op.getResults())
      steps[result] = *step;
    return;
  }
  Values operands;
  if (auto assertion = dyn_cast<cf::AssertOp>(op))
    operands = {vector::ReductionOp::create(e, vector::CombiningKind::AND,
                                            getVector(assertion.getArg()))};
  else if (auto load = dyn_cast<memref::LoadOp>(op))
    return emitLoad(load);
  else
    operands = llvm::map_to_vector(
        op.getOperands(), [&](Value operand) { return getVector(operand); });
  Operation *widened = e.clone(op, mapping);
  widened->setOperands(operands);
  for (Value result : widened->getResults())
    result.setType(Emitter::withLanes(result.getType(), lanes));
}

/// Whether `op` indexes a buffer from outside its body, or checks something.
static bool isRead(Operation &op) {
  auto isCaptured = [&](Value value) {
    return value.getParentBlock() != op.getBlock();
  };
  if (auto load = dyn_cast<memref::LoadOp>(op))
    return isCaptured(load.getMemRef()) && getElementSize(load.getType()) != 0;
  if (auto dim = dyn_cast<memref::DimOp>(op))
    return isCaptured(dim.getSource()) && dim.getConstantIndex();
  return isa<cf::AssertOp>(op);
}

bool Emitter::canVectorize(Block &body, bool allowsReads) {
  return llvm::all_of(body.without_terminator(), [&](Operation &op) {
    return isa<linalg::IndexOp, arith::ConstantOp>(op) ||
           (isEpilogueOp(&op) && op.hasTrait<OpTrait::Vectorizable>()) ||
           (allowsReads && (isRead(op) || mayTrap(&op)));
  });
}

Values Emitter::emitBody(Block &body, ArrayRef<Value> arguments,
                         ArrayRef<Value> indices, Lanes lanes) {
  Widener widener(*this, lanes.count);
  for (auto [original, value] : llvm::zip(body.getArguments(), arguments))
    widener.bindArgument(original, value);
  body.walk([&](linalg::IndexOp op) {
    widener.bind(op, indices[op.getDim()],
                 op.getDim() == lanes.loop && lanes.count > 1);
  });
  for (Operation &op : body.without_terminator())
    if (!isa<linalg::IndexOp>(op))
      widener.emit(op);
  return llvm::map_to_vector(
      body.getTerminator()->getOperands(),
      [&](Value result) { return widener.getVector(result); });
}
