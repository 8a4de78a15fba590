//===- Weights.cpp - The grids of constant weights ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Weights.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// The most error that headroom may leave in the weights, over their energy.
/// That is 27 dB, or about what 5.5 bits give Gaussian weights.
static constexpr double kMaxWeightError = 2e-3;

std::vector<float> quantopt::readInOrder(const ConstantData &data,
                                         ArrayRef<int64_t> order) {
  ArrayRef<int64_t> shape = data.getType().getShape();
  SetVector<int64_t> axes(order.begin(), order.end());
  axes.insert_range(llvm::seq(std::ssize(shape)));
  std::vector<float> values(data.size());
  if (data.getType().getElementType().isF32()) {
    copyStrided(data.getBytes().data(), reinterpret_cast<char *>(values.data()),
                sizeof(float), applyPermutation(shape, axes.getArrayRef()),
                applyPermutation(computeStrides(shape), axes.getArrayRef()));
    return values;
  }
  walkStrided(
      shape, getChannelStrides(shape, axes.getArrayRef()),
      [&](int64_t from, int64_t to) { values[to] = data.getFloat(from); });
  return values;
}

FailureOr<ConstantData> quantopt::readFiniteWeights(CalibrateOp mark) {
  std::optional<ConstantData> data = ConstantData::get(mark.getInput());
  if (!data || data->size() == 0)
    return emitError(mark.getLoc(), "expected '")
           << mark.getName() << "' to be a constant with elements";
  std::vector<float> converted;
  ArrayRef<float> values(
      reinterpret_cast<const float *>(data->getBytes().data()), data->size());
  if (!data->getType().getElementType().isF32())
    values = converted = readInOrder(*data, {});
  // Counting has no early exit, and so vectorizes.
  if (llvm::count_if(values,
                     [](float value) { return !std::isfinite(value); }) > 0)
    return emitError(mark.getLoc(), "'")
           << mark.getName() << "' holds NaN or infinity";
  return std::move(*data);
}

FailureOr<std::vector<float>> quantopt::readWeights(CalibrateOp mark,
                                                    ArrayRef<int64_t> order) {
  FailureOr<ConstantData> data = readFiniteWeights(mark);
  if (failed(data))
    return failure();
  return readInOrder(*data, order);
}

int64_t quantopt::countChannels(ShapedType type, ArrayRef<int64_t> axes) {
  int64_t count = 1;
  for (int64_t axis : axes)
    count *= type.getDimSize(axis);
  return count;
}

SmallVector<Grid> quantopt::chooseWeightGrids(ArrayRef<float> weights,
                                              int64_t count,
                                              const RangeOptions &options) {
  size_t size = weights.size() / count;
  SmallVector<std::optional<Grid>> chosen(count);
  forEachInParallel(
      count,
      [&](int64_t part) {
        ArrayRef<float> values = weights.slice(part * size, size);
        if (llvm::any_of(values, [](float value) { return value != 0; }))
          chosen[part] = chooseGrid(values, options);
      },
      std::ssize(weights));
  // A channel of zeros is exact on any grid, but its bias is not. It borrows
  // the finest grid of the others.
  std::optional<Grid> finest;
  for (const std::optional<Grid> &grid : chosen)
    if (grid && (!finest || grid->scale < finest->scale))
      finest = grid;
  Grid forZeros = finest.value_or(chooseGrid(ArrayRef(FLT_MIN), options));
  return llvm::map_to_vector(
      chosen, [&](const auto &grid) { return grid.value_or(forZeros); });
}

std::optional<Runs> quantopt::leaveHeadroom(ArrayRef<float> weights,
                                            int64_t channels, Runs longest,
                                            MutableArrayRef<Grid> grids) {
  size_t size = weights.size() / grids.size();
  for (Runs runs = longest; runs.steps > 0; --runs.steps) {
    SmallVector<Grid> wider(grids);
    forEachInParallel(
        std::ssize(wider),
        [&](int64_t part) {
          ArrayRef<float> values = weights.slice(part * size, size);
          // Rounding up keeps the scale safe.
          auto safe = static_cast<float>(runs.getSafeScale(values, channels));
          double &scale = wider[part].scale;
          scale = std::max<double>(scale, std::nextafter(safe, FLT_MAX));
        },
        std::ssize(weights));
    if (measureRounding(weights, wider) <= kMaxWeightError) {
      llvm::copy(wider, grids.begin());
      return runs;
    }
  }
  return std::nullopt;
}

std::vector<int32_t> quantopt::roundWithinSums(
    int64_t depth, int64_t limit, const RangeOptions &options,
    MutableArrayRef<Grid> grids, function_ref<std::vector<int32_t>()> round) {
  // Rounding again moves the sums a little, so each step goes a little further.
  constexpr double kMargin = 1.01;
  std::vector<int32_t> codes = round();
  if (depth <= limit / (options.type.max() - options.type.min()))
    return codes;
  int64_t size = std::ssize(codes) / std::ssize(grids);
  bool fits = true;
  for (auto [part, grid] : llvm::enumerate(grids)) {
    int64_t largest = 0;
    for (int64_t first = 0; first < size; first += depth) {
      std::array<int64_t, 2> sums = {};
      for (int64_t code : ArrayRef(codes).slice(part * size + first, depth))
        sums[code < grid.zeroPoint] += std::abs(code - grid.zeroPoint);
      largest = std::max({largest, sums[0], sums[1]});
    }
    if (largest <= limit)
      continue;
    fits = false;
    double excess =
        static_cast<double>(largest) / static_cast<double>(limit + 1);
    grid.scale = static_cast<float>(
        grid.scale * (options.powerOfTwo ? 2 : kMargin * excess));
  }
  return fits ? codes : roundWithinSums(depth, limit, options, grids, round);
}
