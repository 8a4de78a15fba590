//===- RangePolicy.cpp - What the options ask of a tensor -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RangePolicy.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Groups.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Execution/Executable.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kDynamic = "dynamic", kAutomatic = "auto";

RangeOptions AutomaticRange::resolve(const Precision &precision) const {
  RangeOptions range = precision.range;
  if (precision.isAutomatic) {
    range.method = method;
    range.room = room;
    range.extrapolates = extrapolates;
  }
  return range;
}

/// Applies one word of an override: a method, a code type, a bit width, a
/// format in groups, `dynamic` or `float`.
static bool applyWord(StringRef word, Precision &precision) {
  RangeOptions &range = precision.range;
  if (auto method = llvm::expectedToOptional(parseRangeMethod(word))) {
    range.method = *method;
    precision.isAutomatic = false;
    return true;
  }
  precision.sharesBudget = false;
  precision.groups = GroupFormat::parse(word);
  if (precision.groups)
    return true;
  precision.isPinned = true;
  precision.kind = Precision::Kind::Static;
  if (word == "float")
    precision.kind = Precision::Kind::Float;
  else if (word == kDynamic)
    precision.kind = Precision::Kind::PerToken;
  else if (std::optional<CodeType> type = CodeType::parse(word))
    range.type = *type;
  else
    return !word.getAsInteger(10, range.type.bits);
  return true;
}

/// Applies `name:word:word...` if it has one of `names`. A name may hold colons
/// itself, so the words are taken from the end.
static bool applyOverride(StringRef text, ArrayRef<StringRef> names,
                          Precision &precision) {
  Precision changed = precision;
  std::optional<GroupFormat> groups;
  while (text.contains(':') && applyWord(text.rsplit(':').second, changed)) {
    // Another word would take the groups away, but only if it came first.
    if (!groups)
      groups = GroupFormat::parse(text.rsplit(':').second);
    text = text.rsplit(':').first;
    if (llvm::is_contained(names, text)) {
      precision = changed;
      if (groups)
        precision.groups = groups;
      return true;
    }
  }
  return false;
}

static llvm::Error parseSide(const QuantizeOptions &options, StringRef option,
                             StringRef type, StringRef method,
                             Precision &precision) {
  std::optional<CodeType> parsed = CodeType::parse(type);
  if (!parsed)
    return llvm::createStringError("unknown " + option + " '" + type +
                                   "'; expected a type such as u8, i8 or i16");
  RangeOptions &range = precision.range;
  range.type = *parsed;
  range.powerOfTwo = options.powerOfTwo;
  range.minScale = options.minScale;
  range.percentile = options.percentile;
  precision.isPinned =
      parsed->bits != 8 || options.powerOfTwo || options.strict;
  range.balanced |= options.strict && parsed->bits > 8;
  precision.isAutomatic = option == "activations" && method == kAutomatic;
  if (llvm::Error error =
          parseRangeMethod(precision.isAutomatic ? "l2" : method)
              .moveInto(range.method))
    return llvm::createStringError(toString(std::move(error)) +
                                   (option == "activations" ? ", auto" : ""));
  return range.check();
}

static llvm::Error refuseGroups(const QuantizeOptions &options) {
  if (!options.isForExport())
    return llvm::createStringError("the profile has no such groups");
  return llvm::createStringError(
      "deploy=" + options.deploy +
      " cannot store such groups; give "
      "weights=i4 and a group-size of 32, 64 or 128");
}

/// Reads the options that put weights in groups. Layers that cannot have groups
/// then keep int8.
static llvm::Error parseGroups(const QuantizeOptions &options,
                               const DeploymentProfile &profile,
                               Precision &weights) {
  if (options.groupSize < 0 || !(options.bits >= 0))
    return llvm::createStringError(
        "expected 'bits' and 'group-size' to be positive");
  if (options.bits == 0 && options.groupSize == 0 &&
      !GroupFormat::isName(options.weights))
    return llvm::Error::success();
  if (options.strict || options.integerOnly || options.powerOfTwo ||
      options.granularity != "channel")
    return llvm::createStringError(
        "weights in groups do not go with scheme=tflite, integer-only, "
        "power-of-two or granularity");
  if (options.bits > 0 && options.weights != "i8")
    return llvm::createStringError(
        "'bits' chooses the formats itself, so give either that or 'weights'");
  weights.sharesBudget = options.bits > 0;
  if (!weights.sharesBudget)
    if (llvm::Error error = GroupFormat::get(options.weights, options.groupSize)
                                .moveInto(weights.groups))
      return error;
  if (weights.groups ? !weights.groups->isAllowedBy(profile)
                     : listFormats(options.groupSize, profile).empty())
    return refuseGroups(options);
  return llvm::Error::success();
}

/// The targets that `headroom` leaves room for.
static llvm::Expected<SmallVector<Target>> parseHeadroom(StringRef headroom) {
  if (headroom == "none")
    return SmallVector<Target>();
  llvm::Expected<SmallVector<std::string>> names = Target::getList(
      headroom == kAutomatic ? StringRef(kAllX86Targets) : headroom);
  if (!names)
    return llvm::createStringError(
        "unknown headroom '" + headroom +
        "'; expected auto, none or targets: " + toString(names.takeError()));
  return llvm::map_to_vector(
      *names, [](StringRef name) { return cantFail(Target::get(name)); });
}

/// Narrows the `options` to what the `profile` allows. A type that the user has
/// chosen is refused, and not replaced.
static llvm::Error keepTo(ProfileAttr profile, QuantizeOptions &options) {
  QuantizeOptions usual(options.strict ? Scheme::TFLite : Scheme::Int8);
  for (auto [member, types] :
       {std::pair(&QuantizeOptions::activations, profile.getActivations()),
        std::pair(&QuantizeOptions::weights, profile.getWeights())}) {
    std::optional<CodeType> type = CodeType::parse(options.*member);
    if (!type || options.*member != usual.*member)
      continue;
    if (types)
      options.*member = ProfileAttr::getTypes(types).front().str();
    else if (!profile.getZeroPoints())
      options.*member = "i8";
  }
  if (options.activations == kDynamic && !options.isForExport() &&
      !profile.has(Features::row_scales))
    return llvm::createStringError(
        "'dynamic' needs row_scales, which the profile lacks");
  options.granularity = stringifyEnum(std::max(
      *symbolizeGranularity(options.granularity), profile.getGranularity()));
  options.powerOfTwo |= profile.getPowerOfTwo();
  options.symmetric |= !profile.getZeroPoints();
  return llvm::Error::success();
}

FailureOr<RangePolicy> RangePolicy::parse(const QuantizeOptions &options,
                                          ModuleOp module) {
  FailureOr<DeploymentProfile> profile =
      DeploymentProfile::get(options.deploy, module);
  if (failed(profile))
    return failure();
  RangePolicy policy;
  policy.options = options;
  policy.profile = *profile;
  if (failed(diagnose(policy.parseOptions(), module.getContext())))
    return failure();
  for (func::FuncOp function : getModelFunctions(module))
    for (Operation *op : findUnreachedOps(function))
      op->walk([&](CalibrateOp mark) {
        if (!mark.getChannelAxes() && !mark.getHistogramAttr())
          policy.unreached.insert(mark);
      });
  return policy;
}

llvm::Error RangePolicy::parseOptions() {
  if (!(options.minInt8 >= 0 && options.minInt8 <= 1))
    return llvm::createStringError(llvm::formatv(
        "expected a min-int8 from 0 to 1, but got {0}", options.minInt8));
  if (!(options.blockMB >= 0))
    return llvm::createStringError("expected a block-mb of 0 or more");
  if (!symbolizeGranularity(options.granularity))
    return llvm::createStringError("unknown granularity '" +
                                   options.granularity +
                                   "'; expected channel, group or tensor");
  llvm::Expected<SmallVector<Target>> targets = parseHeadroom(options.headroom);
  if (!targets)
    return targets.takeError();
  bool saturates = llvm::any_of(*targets, [](const Target &target) {
    const DotInstruction *bytes = target.getByteInstruction();
    return bytes && bytes->saturates();
  });
  mayPair = profile.getWordSums() == WordSums::runs &&
            llvm::any_of(*targets, std::mem_fn(&Target::hasSparePipes));
  if (options.strict &&
      !llvm::is_contained({"u8", "i8", "i16"}, StringRef(options.activations)))
    return llvm::createStringError(
        "scheme 'tflite' takes activations of u8, i8 or i16, but got '" +
        options.activations + "'");
  if (llvm::Error error = keepTo(profile, options))
    return error;
  // TFLite has no operator for a transform, a row's scale or a table.
  Features lacking = Features::none;
  if (options.strict && !options.isForExport())
    lacking = Features::input_scaling | Features::image_scaling |
              Features::row_scales | Features::tables;
  profile = profile.without(lacking, /*dropsWordSums=*/!saturates);
  usedOverrides.resize(options.overrides.size());
  activations.range.symmetric = options.symmetric;
  // TensorRT takes no zero point but 0, even after a ReLU.
  activations.range.balanced = !profile.getZeroPoints() ||
                               (options.symmetric && options.deploy == "onnx");
  weights.range.balanced = true;
  StringRef type = options.activations;
  if (llvm::Error error =
          parseSide(options, "activations", type == kDynamic ? "i8" : type,
                    options.method, activations))
    return error;
  // All readers of a tensor take the codes that its writer gives.
  activations.isPinned |= !profile.has(Features::float_results);
  if (type == kDynamic)
    activations.kind = Precision::Kind::PerToken;
  if (llvm::Error error = parseGroups(options, profile, weights))
    return error;
  return parseSide(options, "weights", weights.groups ? "i8" : options.weights,
                   options.weightMethod, weights);
}

/// The precision of a use, short of overrides.
Precision RangePolicy::getDefault(CalibrateOp mark,
                                  const Contraction *layer) const {
  bool isWeights = mark.getChannelAxes().has_value();
  Precision precision = isWeights ? weights : activations;
  bool fitsPerToken = layer && allowsPerToken(*layer);
  if (!layer || !allowsGroups(*layer)) {
    precision.groups.reset();
    precision.sharesBudget = false;
  }
  // A layer whose weights have arrived in groups takes scales at run time.
  if (layer && findGroupedWeights(*layer) && !precision.isPinned)
    precision.kind = Precision::Kind::PerToken;
  // Without samples, nothing else can be quantized.
  if (activations.kind == Precision::Kind::PerToken && !fitsPerToken)
    precision.kind = Precision::Kind::Float;

  auto getMark = [](const Contraction::Operand &operand) -> Operation * {
    OpOperand *use = findMarkedUse(operand);
    return use ? use->get().getDefiningOp() : nullptr;
  };
  if (unreached.contains(mark) ||
      (layer && (unreached.contains(getMark(layer->input)) ||
                 unreached.contains(getMark(layer->weights)))))
    precision.kind = fitsPerToken && profile.has(Features::row_scales) &&
                             !options.integerOnly
                         ? Precision::Kind::PerToken
                         : Precision::Kind::Float;
  CodeType &type = precision.range.type;
  if (layer && getMark(layer->weights) == mark &&
      (!profile.runs(getOperatorKind(*layer)) ||
       (!isWeights && !profile.canSum(layer->getDepth(), type, type))))
    precision.kind = Precision::Kind::Float;

  // With a zero point of 0, signed codes would waste their negative half.
  HistogramAttr seen = mark.getHistogramAttr();
  if (CodeType twin{type.bits, /*isSigned=*/false};
      !profile.getZeroPoints() && seen &&
      seen.getMin().getValueAsDouble() >= 0 &&
      llvm::is_contained(ProfileAttr::getTypes(profile.getActivations()),
                         twin) &&
      !(layer && allowsScaling(*layer)))
    type = twin;
  return precision;
}

llvm::Expected<Precision> RangePolicy::choose(CalibrateOp mark,
                                              const Contraction *layer) {
  bool isWeights = mark.getChannelAxes().has_value();
  bool fitsPerToken = layer && allowsPerToken(*layer);
  bool fitsGroups = layer && allowsGroups(*layer);
  Precision precision = getDefault(mark, layer);
  StringRef layerName = layer ? getLayerName(layer->op) : StringRef();
  std::string ownName =
      (layerName + "." + mark.getName().rsplit('.').second).str();
  if (layerName.empty())
    layerName = mark.getName().rsplit('.').first;
  for (auto [index, text] : llvm::enumerate(options.overrides))
    if (applyOverride(text, {mark.getName(), ownName, layerName}, precision))
      usedOverrides.set(index);

  llvm::Error error = precision.range.check();
  if (!error && precision.kind == Precision::Kind::Static &&
      !precision.groups &&
      !ProfileAttr::allows(isWeights ? profile.getWeights()
                                     : profile.getActivations(),
                           precision.range.type))
    error = llvm::createStringError("the profile has no codes of " +
                                    precision.range.type.str());
  if (!error && precision.kind == Precision::Kind::PerToken && !fitsPerToken)
    error = llvm::createStringError(
        "'dynamic' needs a matrix product with constant weights");
  if (!error && precision.groups && !fitsGroups)
    error = llvm::createStringError(
        "groups need a linear layer with constant weights");
  if (!error && precision.groups && !precision.groups->fits(layer->getDepth()))
    error = llvm::createStringError("the sums of such large groups could "
                                    "overflow; give a smaller group-size");
  if (!error && precision.groups &&
      !precision.groups->isAllowedBy(getProfile()))
    error = refuseGroups(options);
  if (error)
    return llvm::createStringError("for '" + mark.getName() + "', " +
                                   toString(std::move(error)));
  if (isWeights && precision.kind == Precision::Kind::PerToken)
    precision.kind = Precision::Kind::Static;
  return precision;
}

std::optional<Runs>
RangePolicy::getWeightBound(const Contraction &layer, const Precision &input,
                            const Precision &weights) const {
  if (options.powerOfTwo || input.kind == Precision::Kind::Float)
    return std::nullopt;
  return getProfile().getWeightBound(layer, input.range.type,
                                     weights.range.type);
}

bool RangePolicy::offersPairs(const Contraction &layer, bool hasGroups) const {
  // Weights in groups go by their input alone, so that a small projection for
  // the keys still shares the codes of the one for the queries.
  int64_t columns =
      hasGroups ? INT64_MAX : layer.weights.getLayerShape().back();
  return mayPair && canPairProducts(layer, columns);
}

ArrayRef<int64_t> RangePolicy::getScaleAxes(CalibrateOp mark) const {
  ArrayRef<int64_t> axes = mark.getChannelAxesAttr();
  if (options.granularity == "channel")
    return axes;
  return axes.take_front(options.granularity == "group" ? mark.getGroupRank()
                                                        : 0);
}

llvm::Error RangePolicy::checkOverrides() const {
  if (usedOverrides.all())
    return llvm::Error::success();
  return llvm::createStringError(
      "override '" + options.overrides[usedOverrides.find_first_unset()] +
      "' does not name a tensor or a layer, and then a method or a type");
}
