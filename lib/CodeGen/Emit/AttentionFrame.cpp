//===- AttentionFrame.cpp - What all attention kernels share --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionFrame.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Masks are `-inf`, or near the lowest float. No real score comes close.
static constexpr double kMasked = -1e30;
/// A smaller power is lost beside the largest, which is 1, and could make a
/// subnormal product, which is slow.
static constexpr double kLowestExponent = -60;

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

AttentionFrame::AttentionFrame(Emitter &e, AttentionOp op)
    : e(e), op(op), numQueries(op.getSizes().drop_back().back()),
      numKeys(op.getSizes().back()) {
  ReifiedRankedShapedTypeDims sizes;
  (void)op.reifyResultShapes(e, sizes);
  result = e.allocate(op.getType(), sizes[0]);
  resultView = e.getView(result);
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

AttentionFrame::Batch AttentionFrame::getBatch(ArrayRef<Value> indices) {
  auto getRows = [&](OpOperand &elements, const MutableOperandRange &scales,
                     EncodingAttr params, int64_t channels) {
    return Rows{getView(&elements, indices),
                getView(scales.empty() ? nullptr : &scales[0], indices), params,
                channels};
  };
  int64_t depth = op.getDepthAttr().getInt();
  Batch batch{{getView(&op.getQueriesMutable(), indices),
               {},
               op.getQueryParamsAttr(),
               depth},
              getRows(op.getKeysMutable(), op.getKeyScalesMutable(),
                      op.getKeyParamsAttr(), depth),
              getRows(op.getValuesMutable(), op.getValueScalesMutable(),
                      op.getValueParamsAttr(), op.getType().getShape().back()),
              {},
              e.getAddress(resultView, indices)};
  for (OpOperand &extra : op.getExtrasMutable())
    batch.extras.push_back(getView(&extra, indices));
  return batch;
}

Values AttentionFrame::listRowOffsets() {
  Values offsets = {e.index(op.getDepthAttr().getInt()),
                    e.index(op.getType().getShape().back())};
  for (OpOperand *rows : {&op.getQueriesMutable(), &op.getKeysMutable(),
                          &op.getValuesMutable()}) {
    View plain = e.getView(buffers[rows->getOperandNumber()]);
    AffineMap map = op.getMap(*rows);
    // Heads that are interleaved follow each other along the last axis.
    AffineExpr start = map.getResults().back().replace(
        e.getAffineDimExpr(map.getNumDims() - 1), e.getAffineConstantExpr(0));
    offsets.append({plain.offset, e.index(start.getLargestKnownDivisor())});
    llvm::append_range(offsets, ArrayRef(plain.strides).drop_back());
  }
  return offsets;
}

/// A row follows either the query or the key, and has no stride for the other.
Value AttentionFrame::loadRow(const Rows &rows, Value row) {
  return e.load(e.getAddress(rows.elements, {row, row}),
                rows.elements.elementType, rows.channels);
}

Value AttentionFrame::loadFloats(const Rows &rows, Value row, Value channel,
                                 int64_t count) {
  Type stored = rows.elements.elementType;
  Value values = e.load(
      e.advance(e.getAddress(rows.elements, {row, row}), stored, channel),
      stored, count);
  Type floats = Emitter::withLanes(e.getF32Type(), count);
  if (isa<IntegerType>(stored))
    values = arith::SIToFPOp::create(e, floats, values);
  else if (values.getType() != floats)
    values = arith::ExtFOp::create(e, floats, values);
  if (!rows.scales.pointer)
    return values;
  Value scale =
      e.load(e.getAddress(rows.scales, {row, row}), e.getF32Type(), 1);
  return arith::MulFOp::create(e, values, e.splat(scale, count));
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

Value AttentionFrame::isOpen(Value scores) {
  return arith::CmpFOp::create(
      e, arith::CmpFPredicate::UGT, scores,
      createScalarOrSplatConstant(e, e.getLoc(), scores.getType(),
                                  APFloat(static_cast<float>(kMasked))));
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

void AttentionFrame::replaceOp() {
  IRRewriter(op).replaceOp(op, e.getTensor(result));
}
