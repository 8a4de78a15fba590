//===- LayerTunerPlans.cpp - Rounding weights, and writing a plan ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerTuner.h"

#include "Plan/FittedOperand.h"
#include "Plan/Weights.h"
#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Numerics/Rotation.h"
#include "QuantOpt/Support/Parallel.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Bounds the memory of the codes that have been rounded but not yet stored.
static constexpr double kWeightsAtOnce = 64e6;
/// An input code up to this, plus a weight of up to 5 bits, fits in a byte.
static constexpr int64_t kPairedInputMax = 112;

EncodingAttr LayerTuner::fitRange(Draft &draft, CalibrateOp mark,
                                  const Peaks &seen, CodeType type) const {
  Peaks peaks = seen;
  // Silence shows neither a size nor a sign.
  if (peaks.empty() && !isObserved(mark))
    peaks.add({-1, 1});
  if (peaks.empty()) {
    EncodingAttr spanning = chooseActivationParams(
        mark, {.method = RangeMethod::MinMax, .type = type});
    if (!spanning)
      return {};
    Histogram values = mark.getHistogramAttr().getValue();
    peaks.add({values.getMin(), values.getMax()});
  }
  SmallVector<int64_t> shape = layer.contraction.input.getLayerShape();
  auto [grid, leastFill] =
      peaks.chooseRange(type, room, findUnknowns(layer.contraction, mark));
  // A histogram does not tell how quiet the samples were.
  if (seen.empty())
    leastFill = FittedRange::kMinFill;
  // A second pass over a row costs less than its product with the weights, and
  // a loop cannot start again with a wider range.
  if (!layer.contraction.isConv() || !layer.hasConstantWeights() ||
      layer.isNested() ||
      llvm::all_of(ArrayRef(shape).drop_front().drop_back(),
                   [](int64_t size) { return size == 1; }))
    leastFill = 1;
  draft.leastFill = Builder(mark).getF32FloatAttr(leastFill);
  return EncodingAttr::get(mark.getContext(), type, grid);
}

LogicalResult LayerTuner::writeInput(Draft &draft, Level level,
                                     Repairs repairs) const {
  if (repairs.scales)
    draft.scaling = scaling;
  draft.scaling.isPerToken |= input.kind == Precision::Kind::PerToken;
  RangeOptions options = repairs.range.resolve(input);
  options.type = getInputType(level);
  if (level == Level::Wide) {
    draft.scaling.isPerToken = false;
    options.method = RangeMethod::MinMax;
    // The samples are few, and wide codes can spare a bit for what they missed.
    options.room = 2;
    options.extrapolates = input.isAutomatic;
  }
  if (draft.scaling.isPerToken || input.kind == Precision::Kind::Float)
    return success();

  if (fits) {
    draft.input = fitRange(
        draft, layer.getInputMark(),
        draft.scaling.isIdentity() ? plainPeaks : scaledPeaks, options.type);
    return success(draft.input != nullptr);
  }
  MLIRContext *context = layer.contraction.op->getContext();
  draft.input = draft.scaling.isIdentity()
                    ? chooseActivationParams(layer.getInputMark(), options)
                    : EncodingAttr::get(context, options.type,
                                        chooseGrid(histogram, options));
  return success(draft.input != nullptr);
}

LayerTuner::Weights LayerTuner::roundWeights(const InputScaling &chosen,
                                             bool corrects, Level level) const {
  LayerMatrix matrix = layer.readMatrix();
  int64_t depth = matrix.getDepth(), channels = matrix.channels;
  // For each element of a row: its shift, and its mean once transformed.
  std::vector<float> shifts, scaledMeans;
  for (int64_t i = 0; i < matrix.groups * depth; ++i) {
    int64_t channel = i / depth * channels + i % channels;
    shifts.push_back(chosen.getShift(channel));
    scaledMeans.push_back(
        corrects ? (means[i] - shifts[i]) / chosen.getScale(channel) : 0);
  }
  rotate(scaledMeans, chosen.rotation);
  auto forEachWeight = [&](auto visit) {
    for (int64_t column = 0; column < matrix.getColumns(); ++column)
      for (int64_t i = 0, first = matrix.getGroup(column) * depth; i < depth;
           ++i)
        visit(column, column * depth + i, first + i);
  };
  std::vector<double> bias(matrix.getColumns());
  forEachWeight([&](int64_t column, int64_t index, int64_t element) {
    bias[column] += double{matrix.weights[index]} * shifts[element];
  });
  chosen.undoIn(matrix);

  RangeOptions range = weights.range;
  range.type = narrow(range.type, level);
  SmallVector<Grid> grids = chooseWeightGrids(
      matrix.weights,
      countChannels(layer.contraction.weights.getType(), scaleAxes), range);
  std::optional<Runs> runs;
  if (level <= Level::Headroom && weightBound)
    runs = leaveHeadroom(matrix.weights, channels, *weightBound, grids);
  std::vector<int32_t> codes = roundWithinSums(
      depth, profile->getMaxWeightSum(getInputType(level)), range, grids, [&] {
        return corrects && covariance
                   ? covariance->round(matrix, chosen, grids, runs)
                   : roundToNearest(matrix.weights, grids);
      });
  int64_t columnsPerGrid = matrix.getColumns() / std::ssize(grids);
  if (corrects)
    forEachWeight([&](int64_t column, int64_t index, int64_t element) {
      float rounded = grids[column / columnsPerGrid].dequantize(codes[index]);
      bias[column] += (matrix.weights[index] - rounded) * scaledMeans[element];
    });

  if ((!corrects && chosen.shift.empty()) ||
      profile->has(Features::frozen_bias))
    bias.clear();
  return {grids,
          layer.transposeCodes(codes, weights.range.type),
          {},
          {bias.begin(), bias.end()}};
}

LayerTuner::Weights &LayerTuner::getWeights(Level level, Repairs repairs) {
  bool scales = repairs.scales && !scaling.isIdentity();
  bool corrects = repairs.compensates && !means.empty();
  // A wide input changes the weights only through a narrow accumulator.
  if (level == Level::Wide && profile->getAccumulator() == 64)
    level = Level::FullRange;
  auto [entry, isNew] = rounded.try_emplace({scales, corrects, level});
  if (isNew)
    entry->second =
        roundWeights(scales ? scaling : InputScaling(), corrects, level);
  return entry->second;
}

void LayerTuner::setFormat(std::optional<GroupFormat> given) {
  if (std::optional<GroupFormat> next = given ? given : weights.groups;
      next != format) {
    format = next;
    groupedPlan = {};
  }
}

std::vector<Offer> LayerTuner::makeOffers(ArrayRef<GroupFormat> formats) const {
  LayerMatrix matrix = layer.readSomeColumns(kSomeColumns);
  scaling.undoIn(matrix);
  std::vector<Offer> offers = measureFormats(matrix, formats);
  for (Offer &offer : offers)
    offer.cost = offer.cost / static_cast<double>(matrix.getColumns()) *
                 static_cast<double>(layer.getColumns());
  return offers;
}

double LayerTuner::countFixedBits(Level level) const {
  constexpr int64_t kFloatBits = 32;
  if (wantsGroups())
    return static_cast<double>(kFloatBits * std::ssize(scaling.scale)) +
           (weights.groups
                ? weights.groups->countBits(layer.getInputChannels()) *
                      static_cast<double>(layer.getColumns())
                : 0);
  int64_t count = layer.contraction.weights.getType().getNumElements();
  if (level == Level::Float || weights.kind == Precision::Kind::Float)
    return static_cast<double>(kFloatBits * count);
  // Each column has a scale and a bias.
  return static_cast<double>(weights.range.type.storageBits() * count +
                             2 * kFloatBits * layer.getColumns());
}

static ElementsAttr makeFactors(MLIRContext *context,
                                std::vector<float> scales) {
  for (float &scale : scales)
    scale = 1 / scale;
  return makeVector(context, scales);
}

LayerPlan LayerTuner::writeInGroups() {
  MLIRContext *context = layer.contraction.op->getContext();
  int64_t depth = layer.getInputChannels();
  if (grouped)
    writeGroups(
        groupedPlan,
        format->getEncoding(context, depth, grouped->format.tensorScale),
        *grouped);
  grouped.reset();
  LayerPlan plan = groupedPlan;
  plan.factor = makeFactors(context, scaling.scale);
  plan.rotation = scaling.rotation;
  // Without a rotation, a large value would drown the rest of its row.
  int64_t size = scaling.rotation > 0 || format->size >= depth
                     ? EncodingAttr::kWholeAxis
                     : format->size;
  // Under a budget all formats take one range, so that layers share their
  // input.
  auto [lowest, highest] = format->getBlockFormat().getLevelRange();
  bool isNarrow =
      pairs &&
      (sharesBudget() ||
       (lowest < 0 && highest - lowest + 2 * kPairedInputMax <= UINT8_MAX));
  int64_t max = isNarrow ? kPairedInputMax : INT8_MAX;
  if (input.kind != Precision::Kind::Float)
    plan.input = EncodingAttr::getForRows(
                     context, std::ssize(layer.contraction.input.dims), size)
                     .withRange(-max, max);
  return plan;
}

void LayerTuner::roundAhead(Level level, Repairs repairs) {
  if (format && !groupedPlan.codes && !grouped) {
    LayerMatrix matrix = layer.readMatrix();
    scaling.undoIn(matrix);
    GroupRounder rounder(matrix, format->getBlockFormat(), format->size);
    if (covariance)
      covariance->round(matrix, scaling, rounder);
    else
      rounder.roundToNearest(matrix);
    grouped = rounder.take();
  }
  if (!format && level != Level::Float &&
      weights.kind != Precision::Kind::Float && layer.hasConstantWeights())
    getWeights(level, repairs);
}

LogicalResult LayerTuner::writeWeights(Draft &draft, Level level,
                                       Repairs repairs) {
  if (!layer.hasConstantWeights()) {
    draft.weights =
        fits ? fitRange(draft, layer.getWeightMark(), {}, weights.range.type)
             : chooseActivationParams(layer.getWeightMark(),
                                      repairs.range.resolve(weights));
    return success(draft.weights != nullptr);
  }
  MLIRContext *context = layer.contraction.op->getContext();
  Weights &own = getWeights(level, repairs);
  if (!own.codes) {
    auto type = RankedTensorType::get(
        layer.contraction.weights.getLayerShape(),
        IntegerType::get(context, weights.range.type.storageBits()));
    own.codes = makeConstant(type, [&](MutableArrayRef<char> bytes) {
      llvm::copy(std::exchange(own.bytes, {}), bytes.begin());
    });
  }
  draft.codes = own.codes;
  draft.biasShift = own.biasShift;

  // Scaling straight to steps saves a division at run time.
  SmallVector<Grid> grids = own.grids;
  if (draft.input && !fits && !draft.scaling.scale.empty() &&
      weights.range.minScale == 0) {
    Grid steps = draft.input.getGrid();
    auto step = static_cast<float>(std::exchange(steps.scale, 1));
    for (float &scale : draft.scaling.scale)
      scale *= step;
    for (Grid &grid : grids)
      grid.scale = static_cast<float>(grid.scale) * step;
    draft.input = EncodingAttr::get(context, draft.input.getCodeType(), steps);
  }
  // A plan has a scale for each output channel, or one for all.
  int64_t last = own.codes.getShapedType().getRank() - 1;
  SmallVector<Grid> columns;
  for (const Grid &grid : grids)
    columns.append(layer.getColumns() / grids.size(), grid);
  draft.weights =
      scaleAxes.empty()
          ? EncodingAttr::get(context, weights.range.type, grids)
          : EncodingAttr::get(context, weights.range.type, columns, last);
  return success();
}

FailureOr<LayerPlanAttr> LayerTuner::write(Level level, Repairs repairs) {
  MLIRContext *context = layer.contraction.op->getContext();
  auto name = StringAttr::get(context, layer.getName());
  if (format) {
    roundAhead(level, repairs);
    LayerPlan plan = writeInGroups();
    plan.name = name;
    plan.isTied = tiedTable;
    return LayerPlanAttr::get(plan);
  }
  Draft draft;
  if ((level != Level::Float || profile->has(Features::rounded_float_inputs)) &&
      failed(writeInput(draft, level, repairs)))
    return failure();
  if (level != Level::Float && weights.kind != Precision::Kind::Float &&
      failed(writeWeights(draft, level, repairs)))
    return failure();

  if (int64_t max = narrow({8, /*isSigned=*/true}, level).max();
      draft.scaling.isPerToken)
    draft.input = EncodingAttr::getForRows(
                      context, std::ssize(layer.contraction.input.dims))
                      .withRange(-max, max);
  else if (level == Level::Paired)
    draft.input =
        EncodingAttr::get(context, input.range.type, draft.input.getGrid());
  return LayerPlanAttr::get(
      {.name = name,
       .input = draft.input,
       .weights = draft.weights,
       .shift = makeVector(context, draft.scaling.shift),
       .factor = makeFactors(context, draft.scaling.scale),
       .rotation = draft.scaling.rotation,
       .codes = draft.codes,
       .bias = makeVector(context, draft.biasShift),
       .sharesInput = (level < Level::Wide ||
                       profile->has(Features::rounded_float_inputs)) &&
                      draft.scaling.isIdentity(),
       .isTied = tiedTable && repairs.tiesTables && draft.codes,
       .leastFill = draft.leastFill,
       .isPromoted = level >= Level::Wide && level > firstLevel});
}

FailureOr<SmallVector<Attribute>>
quantopt::writeLayerPlans(MutableArrayRef<LayerTuner> tuners,
                          ArrayRef<Level> levels, Repairs repairs) {
  SmallVector<Attribute> plans;
  while (!tuners.empty()) {
    size_t count = 1;
    for (double weights = tuners.front().layer.countWeights();
         count < tuners.size() &&
         (weights += tuners[count].layer.countWeights()) <= kWeightsAtOnce;)
      ++count;
    // The last layers tend to be the largest, and should not be left to the
    // end.
    forEachInParallel(static_cast<int64_t>(count), [&](int64_t done) {
      size_t index = count - 1 - done;
      tuners[index].roundAhead(levels[index], repairs);
    });
    for (size_t index = 0; index < count; ++index) {
      FailureOr<LayerPlanAttr> plan =
          tuners[index].write(levels[index], repairs);
      if (failed(plan) || failed(reportProgress(plan->getContext())))
        return failure();
      plans.push_back(*plan);
    }
    tuners = tuners.drop_front(count);
    levels = levels.drop_front(count);
  }
  return plans;
}
