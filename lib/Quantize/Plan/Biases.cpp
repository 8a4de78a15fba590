//===- Biases.cpp - Making room for integer biases ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/Biases.h"

#include "Plan/Weights.h"
#include "QuantOpt/Analysis/Elementwise.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// Half of a 32-bit sum is for the products. TFLite's 64-bit sums keep this
/// limit too: its kernels take a multiplier below 2^-32 for 0, and such a bias
/// is then less than a step of the result.
static constexpr double kMaxBiasSteps = 0x1p30;
/// TFLite's kernels hold a result in 32 bits before they clamp it, and a fused
/// ReLU6 needs its 6 as such a code.
static constexpr double kMaxResultSteps = 0x1p30, kMinResultScale = 0x1p-28;
/// TFLite's layers of 16 bits shift left by at most 7, and XNNPACK refuses a
/// multiplier of 256.
static constexpr double kMaxMultiplier = 64;

/// The constant that the float model adds to each output channel.
static std::vector<float> readOwnBias(const Layer &layer) {
  if (std::optional<BiasAdd> add = matchBiasAdd(layer.contraction))
    if (std::optional<ConstantData> bias = ConstantData::get(add->bias))
      return readInOrder(*bias, {});
  // A bias that is one number has become a scalar in the body.
  float uniform = 0;
  for (Operation *user : layer.contraction.getResult().getUsers())
    if (auto op = dyn_cast<linalg::GenericOp>(user);
        op && isa<arith::AddFOp>(op.getBody()->front()))
      for (Value operand : op.getBody()->front().getOperands())
        if (auto value =
                dyn_cast_if_present<FloatAttr>(getUniform(op, operand)))
          uniform = static_cast<float>(value.getValueAsDouble());
  return std::vector<float>(layer.getColumns(), uniform);
}

/// The encoding of the mark that follows a layer's bias and activation.
static EncodingAttr findResultEncoding(const Layer &layer,
                                       DictionaryAttr tensors) {
  for (Operation *op = layer.contraction.op; tensors;) {
    if (auto mark = dyn_cast<CalibrateOp>(op))
      return tensors.getAs<EncodingAttr>(mark.getName());
    auto users = llvm::make_filter_range(op->getUsers(), [](Operation *user) {
      return !isa<tensor::DimOp>(user);
    });
    if (users.empty())
      break;
    op = *users.begin();
  }
  return {};
}

namespace {

/// The numbers of a layer whose input has one fixed grid.
class IntegerLayer {
public:
  IntegerLayer(const Layer &layer, const LayerPlan &plan);

  /// Chooses the scales of zero weights, and shrinks each bias that no products
  /// can bring back into the range of the `result`.
  void adaptTo(const Grid &result);
  void makeRoomForBias();
  /// Whether TFLite's kernels are right, given at most this multiplier from the
  /// sums to the `result`.
  bool suitsKernels(const Grid &result, double maxMultiplier) const;
  LayerPlanAttr write() const;

private:
  /// There is one grid for each output channel, or one for all.
  size_t getGridIndex(int64_t column) const { return column % grids.size(); }
  double getStep(int64_t column) const {
    return grids[getGridIndex(column)].scale * input.scale;
  }
  double getBias(int64_t column) const {
    return ownBias[column] + correction[column];
  }

  LayerPlan plan;
  ConstantData codes;
  int64_t columns;
  Grid input;
  SmallVector<Grid> grids;
  std::vector<float> ownBias, correction;
  /// For each output channel, a bound on the sum of its products, in steps.
  std::vector<double> reach;
};

} // namespace

IntegerLayer::IntegerLayer(const Layer &layer, const LayerPlan &plan)
    : plan(plan), codes(*ConstantData::get(plan.codes)),
      columns(layer.getColumns()), input(plan.input.getGrid()),
      grids(plan.weights.getGrids()), ownBias(readOwnBias(layer)),
      correction(plan.bias ? readInOrder(*ConstantData::get(plan.bias), {})
                           : std::vector<float>(columns)) {}

void IntegerLayer::adaptTo(const Grid &result) {
  CodeType type = plan.input.getCodeType();
  int64_t peak =
      std::max(input.zeroPoint - type.min(), type.max() - input.zeroPoint);
  reach.resize(columns);
  for (int64_t row = 0; row < codes.size(); row += columns)
    for (auto [column, sum] : llvm::enumerate(reach))
      sum += static_cast<double>(
          peak *
          std::abs(codes.getInteger(row + static_cast<int64_t>(column))));

  // The scale of zeros is arbitrary, so a step may as well be 1/256 of the
  // result's.
  for (auto [index, grid] : llvm::enumerate(grids))
    if ((grids.size() == 1 ? llvm::sum_of(reach) : reach[index]) == 0)
      grid.scale = static_cast<float>(std::clamp<double>(
          result.scale / input.scale / 256, FLT_MIN, FLT_MAX));

  for (int64_t column = 0; column < columns; ++column) {
    // A step beyond the grid's ends, as a file clamps to the range of the type.
    double margin = reach[column] * getStep(column) + result.scale;
    double bias = getBias(column);
    double enough = std::clamp(bias, result.dequantize(result.min) - margin,
                               result.dequantize(result.max) + margin);
    if (bias == enough || !std::isfinite(bias))
      continue;
    // The sum of the two parts must not round to the near side of `enough`.
    correction[column] =
        std::nextafter(static_cast<float>(enough - ownBias[column]),
                       bias < enough ? -FLT_MAX : FLT_MAX);
  }
}

void IntegerLayer::makeRoomForBias() {
  for (int64_t column = 0; column < columns; ++column) {
    auto needed = static_cast<float>(std::abs(getBias(column)) / input.scale /
                                     kMaxBiasSteps);
    double &scale = grids[getGridIndex(column)].scale;
    if (std::isfinite(needed) && needed > scale)
      scale = needed;
  }
}

bool IntegerLayer::suitsKernels(const Grid &result,
                                double maxMultiplier) const {
  double maxSum = plan.input.getBits() > 8 ? 0x1p47 : 0x1p31;
  return result.scale >= kMinResultScale &&
         llvm::all_of(llvm::seq(columns), [&](int64_t column) {
           double step = getStep(column), multiplier = step / result.scale;
           double sum = reach[column] + std::abs(getBias(column)) / step;
           return multiplier <= maxMultiplier && sum < maxSum &&
                  sum * multiplier < kMaxResultSteps;
         });
}

LayerPlanAttr IntegerLayer::write() const {
  LayerPlan changed = plan;
  MLIRContext *context = plan.name.getContext();
  if (llvm::any_of(correction, [](float value) { return value != 0; }))
    changed.bias = makeVector(context, correction);
  SmallVector<Grid> before = plan.weights.getGrids();
  if (grids == before)
    return LayerPlanAttr::get(changed);
  CodeType type = plan.weights.getCodeType();
  changed.weights =
      EncodingAttr::get(context, type, grids, plan.weights.getAxes());
  auto fill = [&](MutableArrayRef<char> bytes) {
    for (int64_t i = 0; i < codes.size(); ++i) {
      size_t own = getGridIndex(i % columns);
      int64_t code = codes.getInteger(i, type.isSigned);
      setInteger(bytes, codes.getType().getElementType(), i,
                 code == before[own].zeroPoint
                     ? code
                     : grids[own].requantize(code, before[own]));
    }
  };
  changed.codes = makeConstant(codes.getType(), fill);
  return LayerPlanAttr::get(changed);
}

LogicalResult quantopt::fitBiases(func::FuncOp function,
                                  MutableArrayRef<Attribute> layerPlans,
                                  DictionaryAttr tensors,
                                  const QuantizeOptions &options) {
  if (!options.isForExport())
    return success();
  bool isTFLite = options.deploy == "tflite";
  llvm::StringMap<Layer> layers;
  for (const Layer &layer : Layer::find(function))
    layers[layer.getName()] = layer;
  for (Attribute &attr : layerPlans) {
    LayerPlan plan = cast<LayerPlanAttr>(attr).getValue();
    const Layer &layer = layers.at(plan.name);
    // Outside TFLite, a wide input stands for one in float.
    if (!plan.codes || plan.scales || !plan.input ||
        plan.input.hasScaleTensor() || (plan.input.getBits() > 8 && !isTFLite))
      continue;
    IntegerLayer integer(layer, plan);
    EncodingAttr result =
        isTFLite ? findResultEncoding(layer, tensors) : EncodingAttr();
    if (result)
      integer.adaptTo(result.getGrid());
    integer.makeRoomForBias();
    // Past a multiplier of 1, a step of the bias is more than one of the
    // result.
    if (!result ||
        integer.suitsKernels(result.getGrid(),
                             options.integerOnly ? kMaxMultiplier : 1))
      attr = integer.write();
    else if (!options.integerOnly)
      attr = LayerPlanAttr::get({.name = plan.name,
                                 .input = plan.input,
                                 .sharesInput = plan.sharesInput});
    else
      return emitError(layer.contraction.op->getLoc(),
                       "TFLite's kernels cannot compute '")
             << layer.getName()
             << "' on the ranges of its operands and its result; leave "
                "integer-only out";
  }
  return success();
}
