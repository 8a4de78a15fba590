//===- LayerTuner.h - Chooses the plan for one layer ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERTUNER_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERTUNER_H

#include "Probe.h"

#include "QuantOpt/Numerics/Fit.h"
#include "QuantOpt/Numerics/Rounding.h"
#include "QuantOpt/Quantize/Passes.h"
#include "QuantOpt/Support/Archive.h"

#include <map>

namespace mlir::quantopt {

/// The choices that are made for all layers at once, and cost little time when
/// the model runs.
struct Repairs {
  /// Scale the input's channels, or give each token a range.
  bool scales = false;
  /// Correct the bias, and round the weights with GPTQ.
  bool compensates = false;
  AutomaticRange range = {};
  /// Read embedding tables from the weights that they equal.
  bool tiesTables = false;
};

/// Watches a layer's input over two passes of the samples, and then writes its
/// plan for any level and any repairs.
class LayerTuner {
public:
  static FailureOr<LayerTuner> create(const Layer &layer, RangePolicy &policy,
                                      const QuantizeOptions &options);

  /// Reports weights that cannot be quantized. It reads them all.
  LogicalResult checkWeights() const;

  /// The first pass. One sample gives `share` of the rows for the noise model.
  void survey(const HostTensor &input, size_t sample, double share,
              bool isEarly);
  /// Chooses the input's scaling from the first pass.
  void plan(Caution caution);
  /// Uses the covariance of `other`, which has the same input, if both need the
  /// same kind.
  void shareCovariance(const LayerTuner &other);
  /// The second pass, for the input's range and covariance. A held-out sample
  /// has a `share` of 0, and only adds to the range.
  void study(const HostTensor &input, size_t sample, double share);
  /// Ends the second pass.
  void finishStudy();
  /// Sends or takes what the passes find, and what they need to know of layers
  /// in other blocks. `earlier` are the block's tuners before this one.
  void transfer(Archive &archive, ArrayRef<LayerTuner> earlier);

  /// Whether the weights are in groups, or will be. Once they have their
  /// format, levels and repairs make no difference to the layer.
  bool wantsGroups() const { return weights.groups || weights.sharesBudget; }
  bool sharesBudget() const { return weights.sharesBudget; }
  void stayInFloatIfFitted() { firstLevel = fits ? Level::Float : firstLevel; }
  /// Whether any plan for the layer can read the histograms of its marks.
  bool needsHistograms() const;
  bool canHoldTable() const;
  void tieTo(Operation *table);
  /// Takes the format that the options name, unless one is given.
  void setFormat(std::optional<GroupFormat> given = {});
  /// Drops the weights in groups, whose resources are about to be freed.
  void forgetGroups() { groupedPlan = {}; }
  /// What each of `formats` would cost, and the error of rounding to it.
  std::vector<Offer> makeOffers(ArrayRef<GroupFormat> formats) const;
  /// The bits that the layer stores whatever the budget chooses.
  double countFixedBits(Level level) const;

  /// Whether `Repairs::range` changes the layer, given the other `repairs`.
  bool hasAutomaticRange(Repairs repairs) const;
  /// The layer's expected noise on new data, over its noise on the samples.
  double predictRisk(Repairs repairs) const;
  /// Rounds the weights that `write` will need. Unlike `write`, it makes no IR,
  /// so tuners can run it in parallel.
  void roundAhead(Level level, Repairs repairs);
  FailureOr<LayerPlanAttr> write(Level level, Repairs repairs);

  const Precision &getInputPrecision() const { return input; }
  const DeploymentProfile &getProfile() const { return *profile; }
  Level getFirstLevel() const { return firstLevel; }
  /// The fastest level that the layer can have.
  Level getLowestLevel() const {
    return pairs && !wantsGroups() && !tiedTable ? Level::Paired : firstLevel;
  }
  /// The levels that the layer can rise to.
  SmallVector<Level> listPromotions(Level from) const;
  /// The layer's noise, in a unit of its own.
  double predictNoise(Level at, Repairs repairs) const;
  /// The layer's multiply-adds and its time, in units that all layers share.
  double getProducts() const { return work.products; }
  double predictCost(Level at) const;

  Layer layer;
  /// The embedding table that can be read from the weights, if any.
  Operation *tiedTable = nullptr;

private:
  struct Weights {
    SmallVector<Grid> grids;
    /// The codes, until the first plan moves them to `codes`.
    std::vector<char> bytes;
    ElementsAttr codes;
    std::vector<float> biasShift;
  };

  /// The parts of a plan, while they are worked out.
  struct Draft {
    InputScaling scaling;
    EncodingAttr input, weights;
    ElementsAttr codes;
    std::vector<float> biasShift;
    FloatAttr leastFill;
  };

  static constexpr int64_t kSomeColumns = 512;

  explicit LayerTuner(const Layer &layer) : layer(layer) {}
  bool isTunable() const;
  bool prefersTokens() const;
  CodeType getInputType(Level at) const {
    return at == Level::Wide ? *profile->getWideType(layer.contraction)
                             : narrow(input.range.type, at);
  }
  /// The range of codes that an operand of `type` has. Paired products need a
  /// spare bit in each.
  static CodeType narrow(CodeType type, Level at) {
    return at == Level::Paired ? CodeType{7, type.isSigned} : type;
  }
  double getTotal(Noise noise, Level at) const;
  void chooseScaling(const NoiseModel &model, Caution caution);
  void chooseRotation(const NoiseModel &model);
  LayerPlan writeInGroups();
  /// `seen` has the peaks of the operand behind `mark`, if samples showed them.
  EncodingAttr fitRange(Draft &draft, CalibrateOp mark, const Peaks &seen,
                        CodeType type) const;
  LogicalResult writeInput(Draft &draft, Level level, Repairs repairs) const;
  Weights roundWeights(const InputScaling &chosen, bool corrects,
                       Level level) const;
  Weights &getWeights(Level level, Repairs repairs);
  LogicalResult writeWeights(Draft &draft, Level level, Repairs repairs);

  Precision input, weights;
  SmallVector<int64_t> scaleAxes;
  Level firstLevel = Level::Headroom;
  bool mayScale = false, mayTakeTokens = false;
  /// Whether the layer may rise to float although its input's type is pinned.
  bool mayWidenWeights = false;
  bool fits = false;
  /// Whether the layer may leave room for paired products. In groups it always
  /// does, as that costs next to nothing.
  bool pairs = false;
  /// Whether another layer has the same constant weights.
  bool sharesWeights = false;
  double room = 1;
  /// The block in which the input may be rotated, or 0.
  int64_t rotation = 0;
  const DeploymentProfile *profile = nullptr;
  std::optional<Runs> weightBound;
  Workload work;

  InputSample sample;
  std::vector<float> means;
  InputScaling scaling;
  Noise plainNoise, scaledNoise;
  /// The noise of the scaled input, with one range for all tokens.
  double fixedNoise = 0;
  /// The histogram of the scaled input.
  Histogram histogram;
  Peaks plainPeaks, scaledPeaks;
  std::shared_ptr<Covariance> covariance;
  bool ownsCovariance = true;
  /// Rounding takes long, and most plans share their weights with another.
  /// The keys are the arguments of `roundWeights`.
  std::map<std::tuple<bool, bool, Level>, Weights> rounded;

  std::optional<GroupFormat> format;
  /// The weights in `format`, until the first plan moves them to `groupedPlan`.
  std::optional<GroupedWeights> grouped;
  LayerPlan groupedPlan = {};
};

/// Makes a tuner for each layer.
FailureOr<std::vector<LayerTuner>> createTuners(func::FuncOp function,
                                                RangePolicy &policy,
                                                const QuantizeOptions &options);

/// Writes the plan of each tuner for its level, on all cores.
FailureOr<SmallVector<Attribute>>
writeLayerPlans(MutableArrayRef<LayerTuner> tuners, ArrayRef<Level> levels,
                Repairs repairs);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_LAYERTUNER_H
