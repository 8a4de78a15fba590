//===- Probe.cpp - Shows what each layer of a float model reads -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Probe.h"

#include "QuantOpt/Support/Parallel.h"
#include "QuantOpt/Transforms/RaiseContraction.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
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
  // In attention, a dynamic size is taken to be the number of rows.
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

/// A tensor with the rows of `value`, and one channel of zeros. Returning the
/// rows themselves would keep attention from being fused, and so store its
/// scores.
static Value takeShape(TensorBuilder &b, Value value) {
  SmallVector<OpFoldResult> sizes = b.getSizes(value);
  sizes.back() = Builder(value.getContext()).getIndexAttr(1);
  return b.fill(sizes, b.zero(getElementTypeOrSelf(value)));
}

/// A tensor of two `i64`: the first row that `rows` takes, and how many.
static Value listBounds(OpBuilder &builder, tensor::ExtractSliceOp rows) {
  Location loc = rows.getLoc();
  SmallVector<Value> bounds;
  for (OpFoldResult bound :
       {rows.getMixedOffsets().front(), rows.getMixedSizes().front()})
    bounds.push_back(arith::IndexCastOp::create(
        builder, loc, builder.getI64Type(),
        getValueOrCreateConstantIndexOp(builder, loc, bound)));
  return tensor::FromElementsOp::create(builder, loc, bounds);
}

/// Copies the rows of `matrix` within the `bounds` that `listBounds` gives.
static HostTensor copyRows(const HostTensor &matrix, const HostTensor &bounds) {
  const auto *bound =
      reinterpret_cast<const int64_t *>(bounds.getBytes().data());
  int64_t channels = matrix.type.getDimSize(1);
  HostTensor rows = llvm::cantFail(
      HostTensor::allocate(matrix.type.clone({bound[1], channels})));
  llvm::copy(matrix.getBytes().slice(bound[0] * channels * sizeof(float),
                                     rows.getBytes().size()),
             rows.getBytes().begin());
  return rows;
}

std::unique_ptr<Probe> Probe::create(LayerBlock &block, KernelCache &cache) {
  FunctionCopy &copy = block.copy;
  auto probe = std::make_unique<Probe>();
  probe->numResults = copy.function.getNumResults();
  DenseMap<Value, size_t> numbers;
  auto show = [&](Value value) {
    auto [entry, isNew] =
        numbers.try_emplace(value, copy.function.getNumResults());
    if (isNew)
      copy.addResults(value);
    return entry->second;
  };
  for (auto [number, layer] : llvm::enumerate(block.layers)) {
    if (layer.isHidden()) {
      probe->inputNumbers.emplace_back();
      continue;
    }
    const Contraction::Operand &input = layer.contraction.input;
    OpBuilder builder(layer.contraction.op);
    TensorBuilder b(builder, layer.contraction.op->getLoc());
    if (tensor::ExtractSliceOp rows = layer.getChosenRows()) {
      probe->matrixNumbers[number] = show(rows.getSource());
      probe->inputNumbers.push_back(show(listBounds(builder, rows)));
      continue;
    }
    Value value = toLayerLayout(builder, input.get(), input);
    if (auto mark = value.getDefiningOp<CalibrateOp>())
      value = mark.getInput();
    probe->inputNumbers.push_back(
        show(layer.hasConstantWeights() ? value : takeShape(b, value)));
  }
  eraseMarks(*copy.module);
  probe->runner = Runner::create(copy.function, cache);
  return probe->runner ? std::move(probe) : nullptr;
}

FailureOr<Results>
Probe::run(const BlockCall &call,
           function_ref<void(size_t layer, const HostTensor &input)> visit) {
  FailureOr<Results> results = runner->run(call.getArguments());
  if (failed(results))
    return failure();
  int64_t elements = 0;
  for (const HostTensor &input : ArrayRef(*results).drop_front(numResults))
    elements += input.type.getNumElements();
  auto visitInput = [&](int64_t layer) {
    std::optional<size_t> number = inputNumbers[layer];
    if (!number)
      return;
    const HostTensor &shown = (*results)[*number];
    if (auto matrix = matrixNumbers.find(layer); matrix != matrixNumbers.end())
      visit(layer, copyRows((*results)[matrix->second], shown));
    else
      visit(layer, shown);
  };
  forEachInParallel(std::ssize(inputNumbers), visitInput, elements);
  // Fresh pages for each call's inputs would take a third as long as the call.
  runner->recycle(MutableArrayRef(*results).drop_front(numResults));
  results->truncate(numResults);
  return results;
}
