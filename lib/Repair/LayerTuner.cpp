//===- LayerTuner.cpp - Chooses the recipe for one layer ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerTuner.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Transforms/Weights.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// Windows for the means and the noise model, and for the covariance.
static constexpr double kSurveyRows = 512;
static constexpr double kStudyRows = 3072;
/// Fewer rows than this say nothing of a channel.
static constexpr int64_t kMinRows = 16;
/// How many times less noise a scaling has to promise. Ranges for each token
/// take a pass of their own at run time, and have to promise more.
static constexpr double kMinScalingGain = 1.5;
static constexpr double kMinPerTokenGain = 2;
/// Compensated rounding pays if the weights make this share of the noise.
static constexpr double kMinWeightShare = 0.15;
/// Typical factors on the weights' noise.
static constexpr double kHeadroomNoise = 2.5;
static constexpr double kCompensatedNoise = 0.5;
/// Reading a weight from memory takes as long as this many multiply-adds.
static constexpr double kProductsPerWeight = 8;
/// The time of a multiply-add at each level, and a charge for leaving int8.
static constexpr double kCosts[] = {1, 1.5, 4, 6};

/// Whether a convolution's input is codes for more than that layer: a skip
/// connection, a neighbour, or the pool before it. With a scale of the layer's
/// own, an image four times the size would pass through memory.
static bool sharesCodes(const Layer &layer) {
  CalibrateOp mark = layer.getInputMark();
  return layer.contraction.isConv() &&
         (!mark->hasOneUse() || isMaxPool(mark.getInput().getDefiningOp()));
}

FailureOr<LayerTuner> LayerTuner::create(const Layer &layer,
                                         RangePolicy &policy) {
  LayerTuner tuner(layer);
  for (auto [mark, precision] :
       {std::pair(layer.getInputMark(), &tuner.input),
        std::pair(layer.getWeightMark(), &tuner.weights)})
    if (llvm::Error error =
            policy.choose(mark, &layer.contraction).moveInto(*precision))
      return emitError(mark.getLoc(), toString(std::move(error)));
  bool hasHeadroom = false;
  if (layer.hasConstantWeights()) {
    tuner.scaleAxes.assign(policy.getScaleAxes(layer.getWeightMark()));
    // Scaling assumes a scale for each output channel.
    tuner.mayScale =
        policy.allowsScaling() && layer.canScale() && !sharesCodes(layer) &&
        tuner.scaleAxes == layer.contraction.weights.getChannelAxes();
    hasHeadroom = policy.allowsHeadroom() &&
                  tuner.input.kind != Precision::Kind::Float &&
                  gainsFromHeadroom(layer.contraction, tuner.input.range,
                                    tuner.weights.range);
  }
  tuner.level = hasHeadroom ? Level::Headroom : Level::FullRange;
  return tuner;
}

bool LayerTuner::isTunable() const {
  return layer.hasConstantWeights() && input.kind != Precision::Kind::Float &&
         weights.kind != Precision::Kind::Float;
}

void LayerTuner::survey(const HostTensor &tensor, size_t number, double share,
                        bool isEarly) {
  InputView view(layer, tensor);
  products += view.countProducts();
  if (layer.hasConstantWeights())
    products += kProductsPerWeight *
                static_cast<double>(
                    layer.contraction.weights.getType().getNumElements());
  if (!isTunable())
    return;
  sample.all.add(view.getValues(), layer.getInputChannels());
  if (isEarly)
    sample.early = sample.all;
  view.appendRows(sample.rows, std::llround(std::ceil(share * kSurveyRows)),
                  number);
}

double LayerTuner::getTotal(Noise noise, Level at) const {
  if (at == Level::Float)
    return 0;
  auto perBit = [](unsigned bits) { return std::pow(4.0, 8.0 - bits); };
  double ofInput =
      perBit(at == Level::Wide ? getWideBits() : input.range.type.bits);
  return noise.input * ofInput +
         noise.weights * perBit(weights.range.type.bits) *
             (at == Level::Headroom ? kHeadroomNoise : 1) *
             (layer.contraction.groups == 1 ? kCompensatedNoise : 1);
}

LogicalResult LayerTuner::plan() {
  const Contraction &contraction = layer.contraction;
  if (!isTunable() || sample.early.low.empty() ||
      std::ssize(sample.rows) <
          kMinRows * contraction.groups * contraction.getDepth())
    return success();
  FailureOr<LayerMatrix> matrix = layer.readMatrix();
  if (failed(matrix))
    return failure();
  NoiseModel model(*matrix, sample);
  means = model.getMeans();
  scaling.isPerToken = input.kind == Precision::Kind::PerToken;
  plainNoise = scaledNoise = model.predict(scaling);

  // A shift would move the padding.
  if (mayScale) {
    bool mayChange = !input.isPinned && allowsPerToken(contraction);
    bool wasPerToken = scaling.isPerToken;
    double best = getTotal(plainNoise, level);
    for (InputScaling candidate : model.listScalings(!contraction.isConv())) {
      for (bool isPerToken : {false, true}) {
        if (isPerToken != wasPerToken && (wasPerToken || !mayChange))
          continue;
        candidate.isPerToken = isPerToken;
        Noise noise = model.predict(candidate);
        double score = getTotal(noise, level) * kMinScalingGain *
                       (isPerToken != wasPerToken ? kMinPerTokenGain : 1);
        if (score < best)
          std::tie(best, scaling, scaledNoise) =
              std::tie(score, candidate, noise);
      }
    }
  }
  if (contraction.groups == 1 &&
      getTotal({0, scaledNoise.weights}, level) >=
          kMinWeightShare * kCompensatedNoise * getTotal(scaledNoise, level))
    covariance.emplace(matrix->taps, matrix->channels, means);
  sample = {};
  return success();
}

void LayerTuner::study(const HostTensor &tensor, size_t number, double share) {
  InputView view(layer, tensor);
  if (covariance && share > 0) {
    std::vector<float> rows;
    view.appendRows(rows, std::llround(std::ceil(share * kStudyRows)), number);
    covariance->add(rows);
  }
  if (scaling.isIdentity())
    return;
  int64_t channels = layer.getInputChannels();
  std::vector<float> scaled(view.getValues());
  for (int64_t first = 0; first < std::ssize(scaled); first += channels)
    for (int64_t c = 0; c < channels; ++c)
      scaled[first + c] =
          (scaled[first + c] - scaling.getShift(c)) / scaling.getScale(c);
  histogram.add(scaled);
}

/// As many as 32-bit sums are sure to hold, in the 16-bit signed operands that
/// the instructions take.
unsigned LayerTuner::getWideBits() const {
  int64_t largestProduct = INT32_MAX / layer.contraction.getDepth();
  return std::clamp<int>(llvm::Log2_64(largestProduct + 1) - 8, 8, 15);
}

SmallVector<Level> LayerTuner::listPromotions() const {
  SmallVector<Level> levels;
  if (level == Level::Headroom)
    levels.push_back(Level::FullRange);
  if (input.isPinned || weights.isPinned || level == Level::Float)
    return levels;
  if (level < Level::Wide && !means.empty() && getWideBits() > 8)
    levels.push_back(Level::Wide);
  levels.push_back(Level::Float);
  return levels;
}

double LayerTuner::predictNoise(Level at, Repairs repairs) const {
  if (means.empty())
    return at == Level::Float ? 0
                              : (at == Level::Headroom ? kHeadroomNoise : 1);
  Noise noise = repairs.scales ? scaledNoise : plainNoise;
  // Wide codes have one range for all tokens.
  if (at == Level::Wide && scaling.isPerToken)
    noise.input = std::max(noise.input, plainNoise.input);
  return getTotal(noise, at);
}

double LayerTuner::predictCost(Level at) const {
  // A product of two activations saves no memory, and is slow to pack.
  if (!layer.hasConstantWeights())
    return products * (at == Level::Float ? 3 : 2);
  return products * kCosts[static_cast<int>(at)];
}

LogicalResult LayerTuner::writeInput(Recipe &recipe, Repairs repairs) const {
  if (repairs.scales)
    recipe.scaling = scaling;
  recipe.scaling.isPerToken |= input.kind == Precision::Kind::PerToken;
  RangeOptions options = input.range;
  if (level == Level::Wide) {
    recipe.scaling.isPerToken = false;
    options.type = {getWideBits(), /*isSigned=*/false};
    options.method = RangeMethod::MinMax;
  }
  if (recipe.scaling.isPerToken || input.kind == Precision::Kind::Float)
    return success();

  MLIRContext *context = layer.contraction.op->getContext();
  recipe.inputParams =
      recipe.scaling.isIdentity()
          ? chooseActivationParams(layer.getInputMark(), options)
          : ParamsAttr::get(context, options.type,
                            chooseGrid(histogram, options));
  if (!recipe.inputParams)
    return failure();
  Grid grid = recipe.inputParams.getGrid();
  // The samples are few, and wide codes can spare a bit for what they missed.
  if (level == Level::Wide && isValidScale(2 * grid.scale))
    grid = {2 * grid.scale,
            grid.zeroPoint == 0 ? 0 : grid.zeroPoint / 2 + grid.max / 4,
            grid.min, grid.max};
  // Scaling straight to steps saves a division at run time.
  for (float &scale : recipe.scaling.scale)
    scale *= static_cast<float>(grid.scale);
  if (!recipe.scaling.scale.empty())
    grid.scale = 1;
  recipe.inputParams = ParamsAttr::get(context, options.type, grid);
  return success();
}

LogicalResult LayerTuner::writeWeights(Recipe &recipe, Repairs repairs) const {
  FailureOr<LayerMatrix> matrix = layer.readMatrix();
  if (failed(matrix))
    return failure();
  const InputScaling &chosen = recipe.scaling;
  int64_t depth = matrix->getDepth(), channels = matrix->channels;
  // For each element of a row: its scale, its shift, and its mean once scaled.
  std::vector<float> scales, shifts, scaledMeans;
  bool corrects = repairs.compensates && !means.empty();
  for (int64_t i = 0; i < matrix->groups * depth; ++i) {
    int64_t channel = i / depth * channels + i % channels;
    scales.push_back(chosen.getScale(channel));
    shifts.push_back(chosen.getShift(channel));
    scaledMeans.push_back(corrects ? (means[i] - shifts[i]) / scales[i] : 0);
  }
  auto forEachWeight = [&](auto visit) {
    for (int64_t column = 0; column < matrix->getColumns(); ++column)
      for (int64_t i = 0, first = matrix->getGroup(column) * depth; i < depth;
           ++i)
        visit(column, column * depth + i, first + i);
  };
  std::vector<double> bias(matrix->getColumns());
  forEachWeight([&](int64_t column, int64_t index, int64_t element) {
    bias[column] += double{matrix->weights[index]} * shifts[element];
    matrix->weights[index] *= scales[element];
  });

  MLIRContext *context = layer.contraction.op->getContext();
  SmallVector<Grid> grids = chooseWeightGrids(
      context, matrix->weights,
      countChannels(layer.contraction.weights.getType(), scaleAxes),
      weights.range);
  std::optional<Runs> runs;
  if (level == Level::Headroom)
    runs = leaveHeadroom(matrix->weights, channels, grids);
  std::vector<int32_t> codes =
      corrects && covariance ? covariance->round(*matrix, chosen, grids, runs)
                             : roundToNearest(matrix->weights, grids);
  int64_t columnsPerGrid = matrix->getColumns() / std::ssize(grids);
  if (corrects)
    forEachWeight([&](int64_t column, int64_t index, int64_t element) {
      float rounded = grids[column / columnsPerGrid].dequantize(codes[index]);
      bias[column] += (matrix->weights[index] - rounded) * scaledMeans[element];
    });

  recipe.weightParams =
      ParamsAttr::get(context, weights.range.type, grids, scaleAxes);
  recipe.codes = layer.makeCodes(codes, recipe.weightParams.getStorageType());
  if (corrects || !chosen.shift.empty())
    recipe.biasShift.assign(bias.begin(), bias.end());
  return success();
}

FailureOr<Recipe> LayerTuner::write(Repairs repairs) const {
  Recipe recipe;
  if (level == Level::Float)
    return recipe;
  if (failed(writeInput(recipe, repairs)))
    return failure();
  if (weights.kind == Precision::Kind::Float)
    return recipe;
  if (layer.hasConstantWeights()) {
    if (failed(writeWeights(recipe, repairs)))
      return failure();
    return recipe;
  }
  recipe.weightParams =
      chooseActivationParams(layer.getWeightMark(), weights.range);
  if (!recipe.weightParams)
    return failure();
  return recipe;
}
