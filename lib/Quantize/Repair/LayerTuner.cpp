//===- LayerTuner.cpp - Chooses the plan for one layer --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayerTuner.h"

#include "Plan/EmbeddingTables.h"
#include "Plan/Tensors.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Numerics/Rotation.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// How many rows of its input a layer keeps for its noise model, and how many a
/// convolution adds to its covariance.
static constexpr double kSurveyRows = 512;
static constexpr double kStudyRows = 2304;
/// The rows of a linear layer are tokens, which differ more than windows do.
static constexpr double kStudyTokens = 12288;
/// Fewer rows than this say nothing of a channel.
static constexpr int64_t kMinRows = 16;
/// A scaling has to be predicted to divide the noise by this.
static constexpr double kMinPredictedGain = 1.2;
/// The gain that a scaling needs if the samples are near copies, whose channels
/// differ by chance.
static constexpr double kMinDoubtedGain = 4;
/// The gain that one range needs over a range for each token, which never
/// clips.
static constexpr double kMinFixedGain = 1.25;
/// The gain that a range for each token needs over a range that the user has
/// described.
static constexpr double kMinPerTokenGain = 2;
/// The gain that a rotation needs, as it takes time, and the further gain that
/// it needs if layers with the same input cannot share it.
static constexpr double kMinRotationGain = 1.1, kMinUnsharedGain = 1.5;
/// GPTQ pays if the weights make this share of a layer's noise.
static constexpr double kMinWeightShare = 0.15;
/// The typical factors that headroom and GPTQ put on the weights' noise.
static constexpr double kHeadroomNoise = 2.5;
static constexpr double kCompensatedNoise = 0.5;
/// A rotated input has this many times more noise with one range than with a
/// range for each token.
static constexpr double kRotatedFixedNoise = 8;

/// Whether a convolution shares its input's codes with a skip connection,
/// another layer, or the pool before it. If the convolution scaled its input,
/// the image would also have to pass through memory in float.
static bool sharesCodes(const Layer &layer) {
  CalibrateOp mark = layer.getInputMark();
  return layer.contraction.isConv() &&
         (!mark->hasOneUse() || isMaxPool(mark.getInput().getDefiningOp()));
}

FailureOr<LayerTuner> LayerTuner::create(const Layer &layer,
                                         RangePolicy &policy,
                                         const QuantizeOptions &options) {
  LayerTuner tuner(layer);
  for (auto [mark, precision] :
       {std::pair(layer.getInputMark(), &tuner.input),
        std::pair(layer.getWeightMark(), &tuner.weights)})
    if (llvm::Error error =
            policy.choose(mark, &layer.contraction).moveInto(*precision))
      return emitError(mark.getLoc(), toString(std::move(error)));
  tuner.profile = &policy.getProfile();
  // Float weights gain little while the input has only 8 bits.
  tuner.mayWidenWeights = tuner.profile->has(Features::rounded_float_inputs) &&
                          tuner.input.range.type.bits > 8 &&
                          !options.integerOnly;
  // An input that arrives as codes must reach the layer unchanged.
  bool keepsInput = options.integerOnly ||
                    policy.isCodedPort(layer.getInputMark()) ||
                    policy.isCodedPort(layer.getWeightMark());
  tuner.fits = !keepsInput && policy.mayFit(tuner.input) &&
               !tuner.wantsGroups() &&
               (layer.hasConstantWeights() || policy.mayFit(tuner.weights));
  if (layer.hasConstantWeights()) {
    tuner.scaleAxes.assign(policy.getScaleAxes(layer.getWeightMark()));
    // Scaling assumes a scale for each output channel.
    tuner.mayScale =
        !keepsInput && policy.allowsScaling(layer.contraction) &&
        layer.canScale() && !sharesCodes(layer) &&
        tuner.scaleAxes == layer.contraction.weights.getChannelAxes();
    tuner.mayTakeTokens =
        tuner.mayScale && tuner.profile->has(Features::row_scales) &&
        !tuner.input.isPinned && allowsPerToken(layer.contraction);
    tuner.weightBound =
        policy.getWeightBound(layer.contraction, tuner.input, tuner.weights);
    if (tuner.mayScale && tuner.profile->has(Features::row_scales) &&
        options.repair)
      tuner.rotation = layer.getRotation();
    tuner.sharesWeights =
        llvm::count_if(layer.getWeightMark().getInput().getUsers(),
                       llvm::IsaPred<CalibrateOp>) > 1;
  }
  if (tuner.wantsGroups() && tuner.input.kind != Precision::Kind::Float) {
    if (tuner.input.isPinned && tuner.input.kind == Precision::Kind::Static)
      return emitError(layer.getInputMark().getLoc(), "layer '")
             << layer.getName()
             << "' has its weights in groups, so its input is int8 with scales "
                "found at run time, and takes no other type";
    tuner.input.kind = tuner.profile->has(Features::rounded_group_inputs)
                           ? Precision::Kind::PerToken
                           : Precision::Kind::Float;
  }
  // Convolutions gain little, and a skip connection would lose a bit too. An
  // expert gets few rows, and the samples may miss its error.
  tuner.pairs =
      policy.offersPairs(layer.contraction, tuner.wantsGroups()) &&
      (tuner.wantsGroups() ||
       ((tuner.fits || tuner.input.kind == Precision::Kind::PerToken) &&
        tuner.isTunable() && !tuner.weights.isPinned && !tuner.sharesWeights &&
        !layer.contraction.isConv() && !layer.getChosenRows()));
  tuner.firstLevel = tuner.weightBound ? Level::Headroom : Level::FullRange;
  if (tuner.profile->has(Features::float_results) &&
      !tuner.profile->runs(getOperatorKind(layer.contraction)))
    tuner.firstLevel = Level::Float;
  // Only the histogram has counted the rows of a hidden layer.
  if (HistogramAttr seen = layer.getInputMark().getHistogramAttr();
      seen && layer.isHidden() && layer.hasConstantWeights())
    tuner.work = {static_cast<double>(seen.getValue().getCount()) *
                      layer.countWeights() /
                      static_cast<double>(layer.getInputChannels()),
                  layer.countWeights()};
  tuner.scaling.isPerToken = tuner.input.kind == Precision::Kind::PerToken;
  return tuner;
}

LogicalResult LayerTuner::checkWeights() const {
  return success(!layer.hasConstantWeights() ||
                 weights.kind == Precision::Kind::Float ||
                 succeeded(layer.checkWeights()));
}

bool LayerTuner::isTunable() const {
  return layer.hasConstantWeights() &&
         (input.kind != Precision::Kind::Float || wantsGroups()) &&
         weights.kind != Precision::Kind::Float;
}

bool LayerTuner::needsHistograms() const {
  using enum Precision::Kind;
  if (wantsGroups() ||
      (fits && (layer.hasConstantWeights() || firstLevel == Level::Float)))
    return false;
  // A promotion to wide codes gives all tokens one range.
  return input.kind == Static ||
         (weights.kind == Static && !layer.hasConstantWeights()) ||
         (input.kind == PerToken && !input.isPinned &&
          profile->getWideType(layer.contraction));
}

bool LayerTuner::canHoldTable() const {
  return wantsGroups() ||
         (isTunable() && !scaleAxes.empty() &&
          weights.range.type == CodeType{8, /*isSigned=*/true});
}

/// The error of weights that also serve as a table counts twice, so they leave
/// no headroom.
void LayerTuner::tieTo(Operation *table) {
  tiedTable = table;
  if (table)
    firstLevel = Level::FullRange;
}

bool LayerTuner::prefersTokens() const {
  return mayTakeTokens && input.isAutomatic && !input.range.symmetric;
}

void LayerTuner::survey(const HostTensor &tensor, size_t number, double share,
                        bool isEarly) {
  InputView view(layer, tensor);
  if (!isTunable() || view.getValues().empty())
    return;
  sample.all.add(view.getValues(), layer.getInputChannels());
  if (isEarly || sample.early.low.empty())
    sample.early = sample.all;
  sample.numRows += static_cast<double>(view.countRows());
  view.appendRows(sample.rows, std::llround(std::ceil(share * kSurveyRows)),
                  number);
}

/// The factor that a level's bound on the weights puts on their noise.
static double getHeadroomNoise(Level level) {
  return level == Level::Paired     ? 4
         : level == Level::Headroom ? kHeadroomNoise
                                    : 1;
}

double LayerTuner::getTotal(Noise noise, Level at) const {
  if (at == Level::Float)
    return 0;
  auto perBit = [](unsigned bits) { return std::pow(4.0, 8.0 - bits); };
  double ofInput = perBit(getInputType(at).bits);
  return noise.input * ofInput +
         noise.weights * perBit(weights.range.type.bits) *
             getHeadroomNoise(at) *
             (layer.contraction.groups == 1 ? kCompensatedNoise : 1);
}

void LayerTuner::chooseScaling(const NoiseModel &model, Caution caution) {
  double minGain = caution.areAlike ? kMinDoubtedGain : kMinPredictedGain;
  bool allowsTokens = scaling.isPerToken || mayTakeTokens;
  bool allowsFixed = !scaling.isPerToken;
  double best = HUGE_VAL;
  // A shift would move the padding.
  for (const InputScaling &candidate :
       model.listScalings(/*mayShift=*/!layer.contraction.isConv())) {
    NoiseModel::Prediction prediction = model.predict(candidate);
    auto consider = [&](Noise noise, bool isPerToken, double handicap) {
      double score = (getTotal(noise, firstLevel) + noise.clipping) * handicap *
                     (candidate.isIdentity() ? 1 : minGain);
      if (!(score < best))
        return;
      best = score;
      scaling = {candidate.shift, candidate.scale, isPerToken};
      scaledNoise = noise;
      fixedNoise = prediction.fixed.input;
    };
    if (allowsTokens)
      consider(prediction.perToken, true,
               prefersTokens() ? 1 : kMinPerTokenGain);
    if (allowsFixed)
      consider(prediction.fixed, false, prefersTokens() ? kMinFixedGain : 1);
  }
  if (!allowsTokens || rotation == 0)
    return;
  for (bool shifts : {false, true}) {
    double handicap = kMinRotationGain * minGain *
                      (prefersTokens() || !allowsFixed ? 1 : kMinPerTokenGain);
    for (const InputScaling &candidate : model.listRotations(shifts)) {
      Noise noise = model.predict(candidate).perToken;
      if (double score = getTotal(noise, firstLevel) * handicap; score < best) {
        best = score;
        scaling = candidate;
        scaledNoise = noise;
        fixedNoise = kRotatedFixedNoise * noise.input;
      }
      handicap *= kMinUnsharedGain;
    }
  }
}

/// Weights in groups are rotated whenever they can be. They take no shift, for
/// which the layer would have to store a bias.
void LayerTuner::chooseRotation(const NoiseModel &model) {
  std::vector<InputScaling> both =
      model.listRotations(/*shifts=*/false, /*hasFewBits=*/true);
  if (both.empty())
    return;
  CalibrateOp mark = layer.getInputMark();
  bool hasOtherReaders =
      !mark->hasOneUse() || llvm::count_if(mark.getInput().getUsers(),
                                           llvm::IsaPred<CalibrateOp>) > 1;
  bool shares = hasOtherReaders &&
                model.predict(both[0]).perToken.weights <=
                    kMinUnsharedGain * model.predict(both[1]).perToken.weights;
  scaling = both[shares ? 0 : 1];
}

void LayerTuner::plan(Caution caution) {
  const Contraction &contraction = layer.contraction;
  room = caution.room;
  if (!isTunable())
    return;
  bool hasRows = !sample.early.low.empty() &&
                 std::ssize(sample.rows) >=
                     kMinRows * contraction.groups * contraction.getDepth();
  scaling.isPerToken |=
      prefersTokens() && (caution.areAlike || caution.hasWildValues ||
                          (caution.hasSamples && !hasRows));
  // An expert that the samples have missed is planned as if there were none.
  bool isMissed = !hasRows && layer.getChosenRows();
  bool takesTokens = input.kind == Precision::Kind::PerToken ||
                     (isMissed && scaling.isPerToken);
  // Headroom for long runs costs the weights more than a bit. Without samples,
  // GPTQ cannot win the bit back, and no measurement shows the harm.
  if (weightBound && (!caution.hasSamples || isMissed) && takesTokens)
    weightBound->steps = 1;
  // A rotation with random signs needs no samples.
  if (rotation > 0 && takesTokens && (!hasRows || wantsGroups()))
    scaling = {{}, getRandomSigns(layer.getInputChannels()), true, rotation};
  // With no bias to take up the mean error, the rounding has to. An expert that
  // the survey has missed may still get rows from the other samples.
  if (wantsGroups() && !sharesWeights && (hasRows || isMissed))
    covariance = std::make_shared<Covariance>(
        1, layer.getInputChannels(),
        std::vector<float>(layer.getInputChannels()), caution.areAlike);
  if (!hasRows)
    return;
  // Weights in groups only choose among rotations, which a part of them can do.
  LayerMatrix matrix =
      wantsGroups() ? layer.readSomeColumns(kSomeColumns) : layer.readMatrix();
  // Wild rows have been scaled down within each sample, but a whole sample may
  // stand out from the others too.
  tameRows(sample.rows, contraction.groups * contraction.getDepth());
  NoiseModel model(matrix, sample, caution);
  means = model.getMeans();
  if (profile->has(Features::frozen_bias))
    llvm::fill(means, 0);
  bool isPerToken = input.kind == Precision::Kind::PerToken;
  NoiseModel::Prediction plain = model.predict({});
  plainNoise = scaledNoise = isPerToken ? plain.perToken : plain.fixed;
  fixedNoise = plain.fixed.input;
  // Shared weights must round alike for all their layers, to be stored once. So
  // nothing that depends on one layer's input may touch them.
  if (sharesWeights) {
    sample = {};
    return;
  }
  if (wantsGroups() && rotation > 0 && !caution.areAlike)
    chooseRotation(model);
  else if (mayScale && !wantsGroups())
    chooseScaling(model, caution);
  if (!wantsGroups() && contraction.groups == 1 &&
      getTotal({0, scaledNoise.weights}, firstLevel) >=
          kMinWeightShare * kCompensatedNoise *
              getTotal(scaledNoise, firstLevel))
    covariance = std::make_shared<Covariance>(matrix.taps, matrix.channels,
                                              means, caution.areAlike);
  sample = {};
}

void LayerTuner::shareCovariance(const LayerTuner &other) {
  if (!covariance || !other.covariance || layer.contraction.isConv() ||
      other.layer.contraction.isConv() || wantsGroups() != other.wantsGroups())
    return;
  covariance = other.covariance;
  ownsCovariance = false;
}

bool LayerTuner::hasAutomaticRange(Repairs repairs) const {
  return input.isAutomatic && input.kind == Precision::Kind::Static && !fits &&
         !(repairs.scales && scaling.isPerToken);
}

double LayerTuner::predictRisk(Repairs repairs) const {
  Noise noise = repairs.scales ? scaledNoise : plainNoise;
  double total = getTotal(noise, firstLevel);
  return total > 0 ? 1 + noise.clipping / total : 1;
}

void LayerTuner::study(const HostTensor &tensor, size_t number, double share) {
  InputView view(layer, tensor);
  work.products += view.countProducts();
  work.weightsRead += layer.countWeights();
  if (covariance && ownsCovariance && share > 0) {
    std::vector<float> rows;
    view.appendRows(
        rows,
        std::llround(std::ceil(
            share * (layer.contraction.isConv() ? kStudyRows : kStudyTokens))),
        number);
    covariance->add(rows);
  }
  auto addPeaks = [&](Peaks &peaks, ArrayRef<float> values) {
    int64_t count = layer.contraction.isConv() ? tensor.type.getDimSize(0) : 1;
    for (int64_t i = 0; i < count; ++i)
      peaks.add(values.slice(i * values.size() / count, values.size() / count));
  };
  if (fits && layer.hasConstantWeights())
    addPeaks(plainPeaks, view.getValues());
  if (scaling.isIdentity() || wantsGroups())
    return;
  int64_t channels = layer.getInputChannels();
  std::vector<float> scaled(view.getValues());
  auto combine = [&](ArrayRef<float> values, auto op) {
    for (int64_t first = 0; !values.empty() && first < std::ssize(scaled);
         first += channels)
      std::transform(&scaled[first], &scaled[first] + channels, values.begin(),
                     &scaled[first], op);
  };
  combine(scaling.shift, std::minus());
  combine(scaling.scale, std::divides());
  rotate(scaled, scaling.rotation);
  if (fits)
    addPeaks(scaledPeaks, scaled);
  else
    histogram.add(scaled);
}

void LayerTuner::finishStudy() {
  if (covariance && ownsCovariance)
    covariance->finish();
}

void LayerTuner::transfer(Archive &archive, ArrayRef<LayerTuner> earlier) {
  bool hasCovariance = covariance != nullptr;
  size_t owner = llvm::find_if(earlier,
                               [&](const LayerTuner &other) {
                                 return other.covariance == covariance;
                               }) -
                 earlier.begin();
  archive(firstLevel, weightBound, sharesWeights, room, work, means,
          scaling.shift, scaling.scale, scaling.isPerToken, scaling.rotation,
          plainNoise, scaledNoise, fixedNoise, histogram, plainPeaks,
          scaledPeaks, hasCovariance, owner);
  if (!hasCovariance)
    return;
  if (owner < earlier.size()) {
    covariance = earlier[owner].covariance;
    return;
  }
  if (archive.isReading)
    covariance = std::make_shared<Covariance>();
  archive(*covariance);
}

SmallVector<Level> LayerTuner::listPromotions(Level from) const {
  SmallVector<Level> levels;
  if (wantsGroups())
    return levels;
  if (from < Level::Headroom && weightBound)
    levels.push_back(Level::Headroom);
  if (from < Level::FullRange)
    levels.push_back(Level::FullRange);
  if (((input.isPinned || weights.isPinned) && !mayWidenWeights) ||
      from == Level::Float)
    return levels;
  if (from < Level::Wide && !means.empty() &&
      profile->getWideType(layer.contraction))
    levels.push_back(Level::Wide);
  if (profile->has(Features::float_layers))
    levels.push_back(Level::Float);
  return levels;
}

double LayerTuner::predictNoise(Level at, Repairs repairs) const {
  if (means.empty())
    return at == Level::Float ? 0 : getHeadroomNoise(at);
  Noise noise = repairs.scales ? scaledNoise : plainNoise;
  // Wide codes have one range for all tokens.
  if (at == Level::Wide && repairs.scales)
    noise.input = fixedNoise;
  return getTotal(noise, at);
}

double LayerTuner::predictCost(Level at) const {
  return profile->predictCost(layer.contraction, at, work);
}

/// Attention is two products of activations, of which one feeds the other. Its
/// kernel has no scale for each row, and no fixed range suits the probabilities
/// at every length.
static void keepAttentionInFloat(MutableArrayRef<LayerTuner> tuners) {
  DenseMap<Operation *, LayerTuner *> products;
  for (LayerTuner &tuner : tuners) {
    if (tuner.layer.hasConstantWeights())
      continue;
    SetVector<Value> sources;
    sources.insert_range(
        ArrayRef{tuner.layer.input->get(), tuner.layer.weights->get()});
    for (size_t i = 0; i < sources.size(); ++i) {
      Operation *op = sources[i].getDefiningOp();
      if (LayerTuner *earlier = products.lookup(op)) {
        earlier->stayInFloatIfFitted();
        tuner.stayInFloatIfFitted();
      } else if (op && isFloatTensor(sources[i]) && !matchContraction(op)) {
        sources.insert_range(op->getOperands());
      }
    }
    products[tuner.layer.contraction.op] = &tuner;
  }
}

FailureOr<std::vector<LayerTuner>>
quantopt::createTuners(func::FuncOp function, RangePolicy &policy,
                       const QuantizeOptions &options) {
  SmallVector<arith::ConstantOp> tables;
  if (policy.quantizesTables())
    tables = findTables(function);
  std::vector<LayerTuner> tuners;
  for (const Layer &layer : Layer::find(function)) {
    FailureOr<LayerTuner> tuner = LayerTuner::create(layer, policy, options);
    if (failed(tuner))
      return failure();
    if (tuner->canHoldTable())
      tuner->tieTo(findTiedTable(layer, tables));
    llvm::erase(tables, tuner->tiedTable);
    tuners.push_back(std::move(*tuner));
  }
  keepAttentionInFloat(tuners);
  bool wantsGroups = options.bits > 0 || options.groupSize > 0 ||
                     GroupFormat::isName(options.weights);
  if (wantsGroups &&
      llvm::none_of(tuners, std::mem_fn(&LayerTuner::wantsGroups)))
    return emitError(function.getLoc(),
                     "only linear layers with float weights can have those in "
                     "groups, and the model has none");
  return tuners;
}
