//===- Probe.cpp - Shows what each layer of a float model reads -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Probe.h"

#include "QuantOpt/Support/Parallel.h"
#include "QuantOpt/Transforms/RaiseContraction.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>
#include <random>

using namespace mlir;
using namespace mlir::quantopt;

InputView::InputView(const Layer &layer, const HostTensor &input)
    : layer(layer), input(input), rowSizes(input.type.getShape().drop_back()) {
  const Contraction &contraction = layer.contraction;
  SmallVector<int64_t> taps = contraction.weights.getLayerShape();
  for (auto [dim, stride, dilation] :
       llvm::enumerate(contraction.strides, contraction.dilations)) {
    int64_t slack = rowSizes[dim + 1] - (taps[dim] - 1) * dilation - 1;
    rowSizes[dim + 1] = slack < 0 ? 0 : slack / stride + 1;
  }
}

int64_t InputView::countRows() const {
  return ShapedType::getNumElements(rowSizes);
}

double InputView::countProducts() const {
  // In attention, what is dynamic is as many as the rows of one product.
  auto estimate = [&](int64_t size) {
    return static_cast<double>(ShapedType::isStatic(size) || rowSizes.empty()
                                   ? size
                                   : rowSizes.back());
  };
  return static_cast<double>(countRows()) *
         std::max(1.0, estimate(layer.getColumns())) *
         std::max(1.0, estimate(layer.contraction.getDepth()));
}

void InputView::appendRows(std::vector<float> &rows, int64_t count,
                           uint64_t seed) const {
  const Contraction &contraction = layer.contraction;
  SmallVector<int64_t> strides = computeStrides(input.type.getShape());
  SmallVector<int64_t> taps = contraction.weights.getLayerShape();
  taps.truncate(contraction.strides.size());
  SmallVector<int64_t> tapStrides;
  for (auto [dim, stride, dilation] :
       llvm::enumerate(contraction.strides, contraction.dilations)) {
    tapStrides.push_back(strides[dim + 1] * dilation);
    strides[dim + 1] *= stride;
  }
  strides.pop_back();
  SmallVector<int64_t> tapOffsets;
  for (int64_t tap = 0; tap < ShapedType::getNumElements(taps); ++tap)
    tapOffsets.push_back(
        linearize(delinearize(tap, computeStrides(taps)), tapStrides));

  // One row from each of `count` equal stretches.
  int64_t total = countRows();
  count = std::min(count, total);
  int64_t channels = contraction.getGroupChannels();
  std::mt19937_64 random(seed);
  size_t start = rows.size();
  for (int64_t i = 0; i < count; ++i) {
    int64_t begin = i * total / count, end = (i + 1) * total / count;
    int64_t row = begin + static_cast<int64_t>(random() % (end - begin));
    int64_t first =
        linearize(delinearize(row, computeStrides(rowSizes)), strides);
    for (int64_t group = 0; group < contraction.groups; ++group)
      for (int64_t offset : tapOffsets)
        for (float value :
             getValues().slice(first + offset + group * channels, channels))
          rows.push_back(std::isfinite(value) ? value : 0);
  }
  tameRows(MutableArrayRef(rows).drop_front(start),
           contraction.groups * contraction.getDepth());
}

/// Replaces each row with its largest finite magnitude.
static Value takePeaks(TensorBuilder &b, Value rows) {
  Type f32 = getElementTypeOrSelf(rows);
  AffineMap all = b.getIdentity(rows);
  SmallVector<AffineExpr> kept(all.getResults());
  kept.back() = getAffineConstantExpr(0, rows.getContext());
  SmallVector<OpFoldResult> sizes = b.getSizes(rows);
  sizes.back() = Builder(rows.getContext()).getIndexAttr(1);
  Value zero = b.zero(f32),
        infinity = b.constant(FloatAttr::get(f32, HUGE_VAL));
  return b.generic(
      {{rows, all}},
      {b.fill(sizes, zero),
       AffineMap::get(all.getNumDims(), 0, kept, rows.getContext())},
      [&](ValueRange args) {
        Value size = b.create<math::AbsFOp>(args[0]);
        Value isFinite =
            b.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, size, infinity);
        return b.create<arith::MaximumFOp>(
            args[1], b.create<arith::SelectOp>(isFinite, size, zero));
      });
}

std::unique_ptr<Probe> Probe::create(func::FuncOp annotated,
                                     KernelCache &cache) {
  FunctionCopy copy = copyFunction(annotated);
  auto probe = std::make_unique<Probe>();
  probe->numResults = annotated.getNumResults();
  DenseMap<Value, size_t> shared;
  for (const Layer &layer : Layer::find(copy.function)) {
    const Contraction::Operand &input = layer.contraction.input;
    OpBuilder builder(layer.contraction.op);
    TensorBuilder b(builder, layer.contraction.op->getLoc());
    Value value = toLayerLayout(builder, input.get(), input);
    if (auto mark = value.getDefiningOp<CalibrateOp>())
      value = mark.getInput();
    if (!layer.hasConstantWeights())
      value = takePeaks(b, value);
    auto [entry, isNew] =
        shared.try_emplace(value, copy.function.getNumResults());
    if (isNew)
      copy.addResults(value);
    probe->inputNumbers.push_back(entry->second);
  }
  eraseMarks(*copy.module);
  probe->runner = Runner::create(copy.function, cache);
  return probe->runner ? std::move(probe) : nullptr;
}

FailureOr<Results>
Probe::run(const Sample &sample,
           function_ref<void(size_t layer, const HostTensor &input)> visit) {
  FailureOr<Results> results = runner->run(sample);
  if (failed(results))
    return failure();
  int64_t elements = 0;
  for (size_t number : inputNumbers)
    elements += (*results)[number].type.getNumElements();
  forEachInParallel(
      std::ssize(inputNumbers),
      [&](int64_t layer) { visit(layer, (*results)[inputNumbers[layer]]); },
      elements);
  results->truncate(numResults);
  return results;
}
