//===- AttentionFrame.cpp - What all attention kernels share --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionFrame.h"
#include "DotProduct.h"
#include "Kernels.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionFrame;

using Values = Emitter::Values;

/// Masks are `-inf`, or near the lowest float. No real score comes close.
static constexpr double kMasked = -1e30;
/// A smaller power is lost beside the largest, which is 1, and could make a
/// subnormal product, which is slow.
static constexpr double kLowestExponent = -60;
/// Fewer queries leave many lanes of a tile idle. They take the row kernel, and
/// so get the bits that each would get alone. Prompt lookup relies on that, so
/// the number is the same for all targets.
static constexpr int64_t kMinQueriesForTiles = 13;

/// Unlike `Emitter::getBuffer`, this does not copy a slice or a cache.
static Value getStridedBuffer(Emitter &e, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> strides(type.getRank(), ShapedType::kDynamic);
  if (!strides.empty())
    strides.back() = 1;
  auto layout = e.getAttr<StridedLayoutAttr>(ShapedType::kDynamic, strides);
  return bufferization::ToBufferOp::create(
      e, MemRefType::get(type.getShape(), type.getElementType(), layout),
      tensor,
      /*read_only=*/true);
}

AttentionFrame::AttentionFrame(Emitter &e, AttentionOp op, const Target &target)
    : e(e), op(op), target(target), lanes(target.vectorBits / 32),
      numQueries(op.getSizes().drop_back().back()),
      numKeys(op.getSizes().back()) {
  ReifiedRankedShapedTypeDims sizes;
  (void)op.reifyResultShapes(e, sizes);
  result = e.allocate(op.getType(), sizes[0]);
  for (Value tensor : op->getOperands().drop_back(op.getSizes().size()))
    buffers.push_back(getStridedBuffer(e, tensor));
}

/// Only the batches may be divided, as they are where heads are shared. They
/// give the start, and the other loops then step linearly.
View AttentionFrame::getView(OpOperand *tensor, ArrayRef<Value> batch) {
  if (!tensor)
    return {};
  AffineMap map = op.getMap(*tensor);
  View plain = e.getView(buffers[tensor->getOperandNumber()]);
  auto locate = [&](ArrayRef<Value> outer, std::optional<Loop> unit) {
    Values point(outer);
    for (Loop loop : {Query, Key, Channel})
      point.push_back(e.index(loop == unit));
    SmallVector<OpFoldResult> indices =
        affine::makeComposedFoldedMultiResultAffineApply(
            e, e.getLoc(), map, getAsOpFoldResult(point));
    return getValueOrCreateConstantIndexOp(e, e.getLoc(), indices);
  };
  View view{e.getAddress(plain, locate(batch, std::nullopt)),
            plain.elementType,
            {},
            {}};
  Values origin(batch.size(), e.index(0));
  Values start = locate(origin, std::nullopt);
  for (Loop loop : {Query, Key, Channel}) {
    Values steps = locate(origin, loop);
    for (auto [step, first] : llvm::zip_equal(steps, start))
      step = e.sub(step, first);
    view.strides.push_back(e.dot(steps, plain.strides));
  }
  return view;
}

void AttentionFrame::forEachTask(
    Value count, function_ref<void(const Batch &, Value)> body) {
  Values sizes = op.getSizes().drop_back(2);
  sizes.push_back(count);
  View whole = e.getView(result);
  e.tasks(sizes, [&](ArrayRef<Value> task) {
    ArrayRef<Value> indices = task.drop_back();
    auto getRows = [&](OpOperand &elements, const MutableOperandRange &scales,
                       EncodingAttr params, int64_t channels) {
      return Rows{getView(&elements, indices),
                  getView(scales.empty() ? nullptr : &scales[0], indices),
                  params, channels};
    };
    int64_t depth = op.getDepthAttr().getInt();
    Batch batch{{getView(&op.getQueriesMutable(), indices),
                 {},
                 op.getQueryParamsAttr(),
                 depth},
                getRows(op.getKeysMutable(), op.getKeyScalesMutable(),
                        op.getKeyParamsAttr(), depth),
                getRows(op.getValuesMutable(), op.getValueScalesMutable(),
                        op.getValueParamsAttr(),
                        op.getType().getShape().back()),
                {},
                e.getAddress(whole, indices)};
    for (OpOperand &extra : op.getExtrasMutable())
      batch.extras.push_back(getView(&extra, indices));
    body(batch, task.back());
  });
}

/// Under a causal mask the last queries take longest, and so start first.
void AttentionFrame::forEachBlock(
    int64_t size, function_ref<void(const Batch &, Value)> body) {
  Value blocks = e.ceilDiv(numQueries, size);
  forEachTask(blocks, [&](const Batch &batch, Value number) {
    body(batch, e.mul(e.sub(blocks, e.add(number, 1)), size));
  });
}

/// A row follows either the query or the key, and has no stride for the other.
Value AttentionFrame::loadRow(const Rows &rows, Value row) {
  return e.load(e.getAddress(rows.elements, {row, row}),
                rows.elements.elementType, rows.channels);
}

void AttentionFrame::prefetch(const Rows &rows, Value row) {
  Value address = e.getAddress(rows.elements, {row, row});
  int64_t bytes = rows.channels * getElementSize(rows.elements.elementType);
  for (int64_t offset = 0; offset < bytes; offset += kCacheLineBytes)
    e.prefetch(address, offset);
}

Value AttentionFrame::loadFloats(const Rows &rows, Value row) {
  Value values = loadRow(rows, row);
  Type floats = Emitter::withLanes(e.getF32Type(), rows.channels);
  if (isa<IntegerType>(rows.elements.elementType))
    values = arith::SIToFPOp::create(e, floats, values);
  else if (values.getType() != floats)
    values = arith::ExtFOp::create(e, floats, values);
  if (!rows.scales.pointer)
    return values;
  Value scale =
      e.load(e.getAddress(rows.scales, {row, row}), e.getF32Type(), 1);
  return arith::MulFOp::create(e, values, e.splat(scale, rows.channels));
}

Value AttentionFrame::score(Value sums, Value query, Value key,
                            ValueRange extras, int64_t count) {
  Values arguments = {sums, query, key};
  llvm::append_range(arguments, extras);
  return e.emitBody(op.getScore().front(), arguments, {}, {0, count})[0];
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

/// Whether there can be a mask, and no sum could lift a masked score.
bool AttentionFrame::canSkipKeys() {
  Block &body = op.getScore().front();
  DenseSet<Value> varying = {body.getArgument(AttentionOp::Sum)};
  for (Operation &step : body.without_terminator()) {
    auto varies = [&](Value operand) { return varying.contains(operand); };
    if (llvm::none_of(step.getOperands(), varies))
      continue;
    bool isGentle =
        isa<arith::AddFOp, arith::SubFOp, arith::AddIOp, arith::SubIOp,
            arith::SIToFPOp, arith::MaximumFOp, arith::SelectOp, math::TanhOp>(
            step) ||
        (isa<arith::MulFOp, arith::DivFOp>(step) &&
         matchPattern(step.getOperand(1), m_Constant()));
    if (!isGentle)
      return false;
    varying.insert(step.getResult(0));
  }
  return !op.getExtras().empty() ||
         !body.getArgument(AttentionOp::Key).use_empty();
}

/// A query whose keys are all masked by a finite number weighs them evenly. So
/// none is left out unless each query has an open one.
AttentionFrame::Range
AttentionFrame::findOpenKeys(int64_t step, bool lanesAreQueries,
                             function_ref<Value(Value)> probe) {
  Value zero = e.index(0), one = e.index(1);
  if (!canSkipKeys())
    return {zero, numKeys};
  Value steps = e.div(numKeys, step);
  auto findOpen = [&](Value first) -> Value {
    Value scores = probe(first);
    return arith::CmpFOp::create(
        e, arith::CmpFPredicate::UGT, scores,
        createScalarOrSplatConstant(e, e.getLoc(), scores.getType(),
                                    APFloat(static_cast<float>(kMasked))));
  };
  auto reduce = [&](vector::CombiningKind kind, Value flags) -> Value {
    return vector::ReductionOp::create(e, kind, flags);
  };
  auto any = [&](Value flags) {
    return reduce(vector::CombiningKind::OR, flags);
  };
  auto select = [&](Value condition, Value ifTrue, Value ifFalse) -> Value {
    return arith::SelectOp::create(e, condition, ifTrue, ifFalse);
  };

  // This goes forward until each query has met an open key. It carries the next
  // step, the steps with no open key so far, and the lanes that have had one.
  Value none = arith::ConstantOp::create(
      e, e.getZeroAttr(VectorType::get(lanesAreQueries ? 2 * lanes : step,
                                       e.getI1Type())));
  auto isServed = [&](Value seen) {
    return lanesAreQueries ? reduce(vector::CombiningKind::AND, seen)
                           : any(seen);
  };
  Values front = e.loopWhile(
      {zero, zero, none},
      [&](ValueRange state) {
        return select(isServed(state[2]), e.less(zero, zero),
                      e.less(state[0], steps));
      },
      [&](ValueRange state) -> Values {
        Value seen =
            arith::OrIOp::create(e, state[2], findOpen(e.mul(state[0], step)));
        Value next = e.add(state[0], one);
        return {next, select(any(seen), state[1], next), seen};
      });
  Value skips = isServed(front[2]);

  // This goes back from the end until it meets an open key, as it then must.
  Value end = e.loopWhile(
      {numKeys, skips}, [](ValueRange state) { return state[1]; },
      [&](ValueRange state) -> Values {
        Value first = e.sub(state[0], e.min(state[0], step));
        Value isOpen = any(findOpen(first));
        return {select(isOpen, state[0], first),
                select(isOpen, e.less(zero, zero), skips)};
      })[0];
  return {select(skips, e.mul(front[1], step), zero), end};
}

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

Value AttentionFrame::constant(double value, int64_t count) {
  return e.splat(arith::ConstantOp::create(
                     e, e.getF32FloatAttr(static_cast<float>(value))),
                 count);
}

Value AttentionFrame::maximum(Value largest, Value next) {
  Value isLarger =
      arith::CmpFOp::create(e, arith::CmpFPredicate::OGT, next, largest);
  return arith::SelectOp::create(e, isLarger, next, largest);
}

/// With `n` the nearest whole number to `x / ln 2`, this is `2^n` times a
/// series in the rest. Nothing overflows, so it needs none of the clamps of
/// `math.exp`. Its rounding also decides the results of saved modules.
Value AttentionFrame::power(Value x, Value peak) {
  constexpr int kTerms = 7, kFractionBits = 23, kBias = 127;
  // Adding this rounds, and leaves `n` and the bias in the lowest bits.
  constexpr double kShifter = 0x1.8p23 + kBias;
  auto type = dyn_cast<VectorType>(x.getType());
  int64_t count = type ? type.getNumElements() : 1;
  auto multiplyAdd = [&](Value lhs, Value rhs, Value addend) -> Value {
    return LLVM::FMulAddOp::create(e, lhs, rhs, addend);
  };
  x = arith::SubFOp::create(e, x, peak);
  Value shifter = constant(kShifter, count);
  Value shifted = multiplyAdd(x, constant(std::numbers::log2e, count), shifter);
  Value whole = arith::SubFOp::create(e, shifted, shifter);
  Value rest = multiplyAdd(whole, constant(-std::numbers::ln2, count), x);
  Value series = constant(1 / std::tgamma(kTerms), count);
  for (int term = kTerms - 1; term > 0; --term)
    series = multiplyAdd(series, rest, constant(1 / std::tgamma(term), count));

  Value bits = arith::BitcastOp::create(
      e, Emitter::withLanes(e.getI32Type(), count), shifted);
  bits = arith::ShLIOp::create(e, bits, e.constantLike(bits, kFractionBits));
  Value value = arith::MulFOp::create(
      e, series, arith::BitcastOp::create(e, x.getType(), bits));
  Value isTiny = arith::CmpFOp::create(e, arith::CmpFPredicate::OLT, x,
                                       constant(kLowestExponent, count));
  return arith::SelectOp::create(e, isTiny, constant(0, count), value);
}

Value AttentionFrame::invert(Value sum) {
  auto type = dyn_cast<VectorType>(sum.getType());
  Value one = constant(1, type ? type.getNumElements() : 1);
  if (op.getSafe())
    sum = maximum(sum, one);
  // Without keys, the result is an empty sum.
  return arith::SelectOp::create(e, e.equal(numKeys, 0), one,
                                 arith::DivFOp::create(e, one, sum));
}

void cpu::emitAttention(AttentionOp op, const Target &target) {
  Emitter e(op);
  AttentionFrame frame(e, op, target);
  Value isFew = e.less(frame.numQueries, e.index(kMinQueriesForTiles));
  // Without an instruction of their own, 16-bit products are no faster.
  bool hasShorts =
      !target.selectInstruction(e.getI32Type(), 16).intrinsic.empty();
  auto *emitPanels =
      op.getNarrow() && hasShorts ? emitAttentionShorts : emitAttentionTiles;
  if (op.getQueryParams() || !op.getWeight().empty() ||
      matchPattern(isFew, m_Zero()))
    emitPanels(frame);
  else if (matchPattern(isFew, m_One()))
    emitAttentionRows(frame);
  else
    e.branch(
        isFew, [&] { emitAttentionRows(frame); }, [&] { emitPanels(frame); });
  IRRewriter(op).replaceOp(op, e.getTensor(frame.result));
}
