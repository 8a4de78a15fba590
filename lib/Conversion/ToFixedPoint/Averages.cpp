//===- Averages.cpp - TFLite's pools and means ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Averages.h"

#include "IntegerBuilder.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// `reshapes(sum(dequantize(codes))) / count`.
struct Average {
  linalg::GenericOp sum;
  SmallVector<Operation *> reshapes = {};
  DequantizeOp source = {};
  int64_t numTerms = 1;
  /// One divisor, or one for each element of `shares`. A window at the edge of
  /// an image has fewer terms.
  SmallVector<int64_t> counts = {1};
  MappedValue shares = {};
};

} // namespace

template <typename... OpTys>
static Operation *getOnlyOp(linalg::GenericOp op) {
  if (!op || op.getNumResults() != 1 || !llvm::hasNItems(*op.getBody(), 2))
    return nullptr;
  Operation *first = &op.getBody()->front();
  return isa<OpTys...>(first) && !first->use_empty() ? first : nullptr;
}

/// Reads the divisors of `quotient`, and returns the tensor that it divides.
static Value matchDivision(linalg::GenericOp quotient, Average &average) {
  Operation *op = getOnlyOp<arith::MulFOp, arith::DivFOp>(quotient);
  OpOperand *dividend = op ? getInputOf(quotient, op->getOperand(0)) : nullptr;
  if (!dividend || !isElementwise(quotient) ||
      !getMapFromResult(quotient, dividend).isIdentity())
    return {};
  SmallVector<double> operands;
  OpOperand *input = getInputOf(quotient, op->getOperand(1));
  if (TypedAttr uniform = getUniform(quotient, op->getOperand(1))) {
    operands = {cast<FloatAttr>(uniform).getValueAsDouble()};
  } else if (auto data =
                 input ? ConstantData::get(input->get()) : std::nullopt) {
    average.shares = {input->get(), getMapFromResult(quotient, input)};
    for (int64_t index : llvm::seq(data->size()))
      operands.push_back(data->getFloat(index));
  }
  average.counts.clear();
  for (double operand : operands) {
    double count = isa<arith::DivFOp>(op) ? operand : 1 / operand;
    if (!(count >= 1 && count < 0x1p20) ||
        std::abs(std::round(count) / count - 1) > 0x1p-22)
      return {};
    average.counts.push_back(std::llround(count));
  }
  return operands.empty() ? Value() : dividend->get();
}

static std::optional<Average> matchAverage(Value value) {
  Average average;
  if (auto last = value.getDefiningOp<linalg::GenericOp>();
      last && last.isAllParallelLoops())
    value = matchDivision(last, average);
  if (!value)
    return std::nullopt;
  for (; isReshape(value.getDefiningOp());
       value = value.getDefiningOp()->getOperand(0))
    average.reshapes.push_back(value.getDefiningOp());

  auto sum = average.sum = value.getDefiningOp<linalg::GenericOp>();
  Operation *add = getOnlyOp<arith::AddFOp>(sum);
  if (!add || !isUniformlyZero(sum.getOutputs()[0]) ||
      sum.getNumDpsInputs() == 0 ||
      !llvm::is_contained(add->getOperands(), sum.getRegionInputArgs()[0]) ||
      !llvm::is_contained(add->getOperands(), sum.getRegionOutputArgs()[0]))
    return std::nullopt;
  for (auto [size, kind] :
       llvm::zip_equal(sum.getStaticLoopRanges(), sum.getIteratorTypesArray()))
    if (linalg::isReductionIterator(kind))
      average.numTerms *= std::max<int64_t>(size, 0);
  average.source = sum.getInputs()[0].getDefiningOp<DequantizeOp>();
  if (!average.source || !average.source.getParams().isPerTensor() ||
      average.numTerms == 0 ||
      !llvm::all_of(sum.getInputs().drop_front(), [](Value window) {
        return isa<RankedTensorType>(window.getType());
      }))
    return std::nullopt;
  return average;
}

/// Sums the codes, less `zeroPoint`.
static Value buildSums(PatternRewriter &rewriter, Average &average,
                       int64_t zeroPoint) {
  linalg::GenericOp sum = average.sum;
  TensorBuilder b(rewriter, sum.getLoc());
  IntegerBuilder i(rewriter, sum.getLoc());
  Type i32 = rewriter.getI32Type();
  SmallVector<AffineMap> maps = sum.getIndexingMapsArray();
  SmallVector<MappedValue> inputs = {{average.source.getInput(), maps[0]}};
  // A window gives only its shape.
  for (OpOperand *window : llvm::drop_begin(sum.getDpsInputOperands()))
    inputs.push_back({b.empty(b.getSizes(window->get()), i32),
                      sum.getMatchingIndexingMap(window)});
  Value zeros = b.fill(b.getSizes(sum.getOutputs()[0]), i.constant(0));
  bool isSigned = average.source.getParams().getIsSigned();
  Value sums = b.generic(inputs, {zeros, maps.back()}, [&](ValueRange args) {
    return b.add(args.back(), i.center(args[0], isSigned, zeroPoint));
  });
  sums = b.castTo(sums, cast<ShapedType>(sum.getType(0)).clone(i32));
  for (Operation *reshape : llvm::reverse(average.reshapes)) {
    Operation *clone = rewriter.clone(*reshape);
    clone->setOperand(0, sums);
    sums = clone->getResult(0);
    sums.setType(cast<ShapedType>(sums.getType()).clone(i32));
  }
  return sums;
}

/// TFLite divides the sum of the codes themselves, with ties away from zero.
/// So the zero point decides where a tie goes.
static Value buildPool(PatternRewriter &rewriter, Average &average,
                       EncodingAttr to) {
  TensorBuilder b(rewriter, average.sum.getLoc());
  IntegerBuilder i(rewriter, average.sum.getLoc());
  Grid grid = to.getGrid();
  int64_t zeroPoint = std::exchange(grid.zeroPoint, 0);
  // All fractions go with the shift of the smallest count.
  int shift =
      FixedPoint::getReciprocal(*llvm::min_element(average.counts)).getShift();
  auto getFraction = [&](int64_t count) {
    FixedPoint share = FixedPoint::getReciprocal(count);
    return llvm::divideCeilSigned(share.fraction,
                                  int64_t{1} << (share.getShift() - shift));
  };
  // The padding holds the zero point, but is not among the terms.
  auto getPadding = [&](int64_t count) {
    return (average.numTerms - count) * zeroPoint;
  };
  auto tabulate = [&](function_ref<int64_t(int64_t)> entry) -> MappedValue {
    auto entries = llvm::map_to_vector(average.counts, [&](int64_t count) {
      return static_cast<int32_t>(entry(count));
    });
    auto type = cast<ShapedType>(average.shares.value.getType())
                    .clone(rewriter.getI32Type());
    return {b.constant(DenseElementsAttr::get(type, ArrayRef(entries))),
            average.shares.map};
  };
  Value sums = buildSums(rewriter, average, /*zeroPoint=*/0);
  SmallVector<MappedValue> tables;
  if (average.shares.value)
    tables = {tabulate(getPadding), tabulate(getFraction)};
  return b.map(sums, tables, to.getStorageType(), [&](ValueRange args) {
    int64_t count = average.counts[0];
    Value padding = tables.empty() ? i.constant(getPadding(count)) : args[1];
    Value fraction = tables.empty() ? i.constant(getFraction(count)) : args[2];
    Value total = i.apply<arith::SubIOp>(args[0], padding);
    return i.encode(i.multiplyAndShift(total, fraction, shift), grid,
                    to.getStorageType());
  });
}

LogicalResult quantopt::convertAverage(QuantizeOp op,
                                       PatternRewriter &rewriter) {
  auto [input, to] = absorbClamps(op);
  std::optional<Average> average = matchAverage(input);
  if (!average || !to.isPerTensor())
    return rewriter.notifyMatchFailure(op, "the input is no average of codes");
  EncodingAttr from = average->source.getParams();
  if (from.getBits() > 16 || average->numTerms > INT32_MAX >> from.getBits())
    return rewriter.notifyMatchFailure(op, "the sums could overflow");

  TensorBuilder b(rewriter, average->sum.getLoc());
  bool isPool = average->sum.getNumDpsInputs() > 1;
  if (isPool && from.getGrid().scale == to.getGrid().scale &&
      from.getGrid().zeroPoint == to.getGrid().zeroPoint &&
      *llvm::max_element(average->counts) <= average->numTerms) {
    b.replace(rewriter, op, buildPool(rewriter, *average, to));
    return success();
  }
  if (average->shares.value)
    return rewriter.notifyMatchFailure(op, "TFLite has no such operator");
  FixedPoint factor = FixedPoint::get(from.getGrid().scale / to.getGrid().scale)
                          .divideBy(average->counts[0]);
  Value sums = buildSums(rewriter, *average, from.getGrid().zeroPoint);
  b.replace(rewriter, op,
            b.map(sums, {}, to.getStorageType(), [&](ValueRange args) {
              return IntegerBuilder(rewriter, op.getLoc())
                  .requantize(args[0], average->numTerms << from.getBits(),
                              factor, Rounds::Twice, to);
            }));
  return success();
}
