//===- Summarize.cpp - What quantization did, in three lines --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Profile/DeploymentProfile.h"
#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Quantize/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::quantopt {
#define GEN_PASS_DEF_SUMMARIZEPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;
using llvm::formatv;

/// Weights of fewer bits, with their scales, need samples to be rounded well.
static constexpr double kMinBitsWithoutSamples = 6;
/// Past either of these, a model is ruined.
static constexpr double kMaxPerplexityRatio = 1.5, kMinUsableSQNR = 6;

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

namespace {

struct Census {
  /// Remarks on each layer that is in float.
  explicit Census(ModuleOp module);
  std::string describe() const;
  /// Those of the weights in groups, with their scales.
  double getGroupBits() const {
    return 8 * static_cast<double>(groupBytes) /
           static_cast<double>(groupWeights);
  }

  int64_t total = 0, inGroups = 0, inFP8 = 0, inBytes = 0, inWords = 0;
  int64_t groupWeights = 0, groupBytes = 0;
  /// The layers in float, by the reason.
  std::map<StringRef, int64_t> inFloat;

private:
  void add(LayerOpInterface layer);
  void addFloat(Operation *op, StringRef reason);
};

} // namespace

static StringRef explainFloat(const Contraction &layer, LayerPlanAttr plan,
                              bool isUnreached) {
  if (plan && plan.getPromoted())
    return "to meet min-sqnr";
  if (auto profile = ProfileAttr::of(layer.op->getParentOfType<ModuleOp>());
      profile && !profile.runs(getOperatorKind(layer)))
    return "as the profile lacks the operator";
  if (isUnreached)
    return "after an op that cannot be run";
  if (!isKnownAtCompileTime(layer.weights.get()))
    return "with two activations as operands";
  if (!plan && isa<scf::IfOp>(layer.op->getParentOp()))
    return "in a branch that no sample took";
  if (!isPlainConstant(layer.weights.get()))
    return "with only the weights quantized";
  return "by the options or the format";
}

void Census::add(LayerOpInterface layer) {
  ++total;
  if (!layer.isGrouped()) {
    bool hasBytes = getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
                    getElementTypeOrSelf(layer.getWeights()).isInteger(8);
    ++(layer.isFP8() ? inFP8 : hasBytes ? inBytes : inWords);
    return;
  }
  auto op = cast<MatmulOp>(*layer);
  ++inGroups;
  groupWeights += llvm::product_of(op.getWeightMatrixShape());
  groupBytes += op.getWeights().getType().getNumElements();
  for (Value table : op.getScales().drop_front())
    groupBytes +=
        cast<ShapedType>(table.getType()).getNumElements() *
        static_cast<int64_t>(getElementSize(getElementTypeOrSelf(table)));
}

/// An FP8 layer may leave part of its work to a float product.
static bool isPartOfLayer(Operation *op) {
  auto name = op->getAttrOfType<StringAttr>(QuantOptDialect::kNameAttr);
  return name && llvm::any_of(op->getUsers(), [&](Operation *user) {
           return isa<LayerOpInterface>(user) &&
                  cast<LayerOpInterface>(user).getName() == name.getValue();
         });
}

void Census::addFloat(Operation *op, StringRef reason) {
  ++total;
  ++inFloat[reason];
  InFlightDiagnostic remark = emitRemark(op->getLoc(), "layer '")
                              << getLayerName(op) << "' stays in float "
                              << reason;
  remark.getUnderlyingDiagnostic()->getMetadata().emplace_back(kDetailTag);
}

Census::Census(ModuleOp module) {
  for (func::FuncOp function : getModelFunctions(module)) {
    llvm::StringMap<LayerPlanAttr> plans;
    if (PlanAttr plan = PlanAttr::of(function))
      plans = plan.getLayersByName();
    SetVector<Operation *> unreached = findUnreachedOps(function);
    function.walk([&](Operation *op) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      if (auto layer = dyn_cast<LayerOpInterface>(op))
        add(layer);
      else if (auto product = matchContraction(op);
               product && !isPartOfLayer(op))
        addFloat(
            op, explainFloat(*product, plans.lookup(getLayerName(op)),
                             unreached.contains(
                                 function.front().findAncestorOpInBlock(*op))));
      else if (structured && !structured.hasPureTensorSemantics() &&
               (linalg::isaContractionOpInterface(structured) ||
                linalg::isaConvolutionOpInterface(structured)))
        addFloat(op, "on buffers, which have to be tensors");
    });
  }
}

std::string Census::describe() const {
  SmallVector<std::string> parts;
  auto list = [&](int64_t count, const Twine &kind) {
    if (count > 0)
      parts.push_back(
          parts.empty()
              ? formatv("{0} of {1} layers {2}", count, total, kind).str()
              : formatv("{0} {1}", count, kind).str());
  };
  list(inGroups, formatv("with weights of {0:F2} bits", getGroupBits()));
  list(inFP8, "in FP8");
  list(inBytes, "in int8");
  list(inWords, "in wider integers");
  for (auto [reason, count] : inFloat)
    list(count, "in float " + reason);
  return parts.empty() ? "no layers" : llvm::join(parts, ", ");
}

//===----------------------------------------------------------------------===//
// Size
//===----------------------------------------------------------------------===//

/// How many of the model's weights a constant stands for in one use. Scales and
/// vectors, such as biases, count for none.
static int64_t countWeights(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto unpack = dyn_cast<UnpackOp>(user))
    return unpack.getType().getNumElements();
  if (auto layer = dyn_cast<LayerOpInterface>(user); layer && layer.isGrouped())
    return use.get() == layer.getWeights()
               ? llvm::product_of(cast<MatmulOp>(user).getWeightMatrixShape())
               : 0;
  auto type = cast<ShapedType>(use.get().getType());
  if (auto layer = dyn_cast<LayerOpInterface>(user))
    return use.get() == layer.getWeights() ? type.getNumElements() : 0;
  bool isScale = isa<DecodeOp>(user) && use.getOperandNumber() > 0;
  return isScale || llvm::count(type.getShape(), 1) + 1 >= type.getRank()
             ? 0
             : type.getNumElements();
}

static std::string formatSize(int64_t bytes) {
  auto size = static_cast<double>(bytes);
  return size < 1e6 ? formatv("{0:F1} kB", size / 1e3).str()
                    : formatv("{0:F1} MB", size / 1e6).str();
}

static std::string describeSize(ModuleOp module) {
  DenseMap<Attribute, int64_t> counts;
  module.walk([&](arith::ConstantOp op) {
    if (auto elements = dyn_cast<ElementsAttr>(op.getValue());
        elements && !elements.isSplat())
      for (OpOperand &use : op->getUses())
        counts[elements] = std::max(counts[elements], countWeights(use));
  });
  int64_t weights = llvm::sum_of(llvm::make_second_range(counts));
  int64_t bytes = countConstantBytes(module);
  if (weights == 0)
    return formatSize(bytes) + " of constants";
  return formatv("{0} of constants, from {1} of weights in f32: {2:F2} bits "
                 "for each weight",
                 formatSize(bytes),
                 formatSize(weights * int64_t{sizeof(float)}),
                 8 * static_cast<double>(bytes) / static_cast<double>(weights));
}

//===----------------------------------------------------------------------===//
// Error
//===----------------------------------------------------------------------===//

static std::string describeSamples(MeasurementAttr error) {
  constexpr uint64_t kFew = 8;
  uint64_t count = error.getSamples();
  StringRef plural = count == 1 ? "" : "s";
  // Of many large samples, only a few are judged, but some are held out.
  if (error.getTypicalSqnr() && error.getWorstSqnr())
    return formatv(
        " from {0} sample{1} (held out: {2:F1} dB typically, {3:F1} at worst)",
        count, plural, error.getTypicalSqnr().getValueAsDouble(),
        error.getWorstSqnr().getValueAsDouble());
  if (count >= kFew)
    return formatv(" from {0} samples", count);
  return formatv(
      " from only {0} distinct sample{1} (it may be much worse on others)",
      count, plural);
}

static std::string describeChoices(MeasurementAttr error) {
  std::string text;
  if (error.getPerplexity() && error.getFloatPerplexity())
    text = formatv("; perplexity {0:F2}, from {1:F2} in float",
                   error.getPerplexity().getValueAsDouble(),
                   error.getFloatPerplexity().getValueAsDouble());
  if (!error.getChangedChoices())
    return text;
  double percent = 100 * error.getChangedChoices().getValueAsDouble();
  if (!error.getDivergence())
    return text + formatv("; {0:F1}% of the labels change", percent).str();
  return text + formatv("; the top choice changes {0:F1}% of the time (KL "
                        "divergence {1:F4})",
                        percent, error.getDivergence().getValueAsDouble())
                    .str();
}

static bool isRuined(MeasurementAttr error) {
  if (error.getPerplexity() && error.getFloatPerplexity())
    return !(error.getPerplexity().getValueAsDouble() <
             kMaxPerplexityRatio *
                 error.getFloatPerplexity().getValueAsDouble());
  return error.getSqnr().getValueAsDouble() < kMinUsableSQNR;
}

static void reportError(ModuleOp module, const Census &census) {
  Location nowhere = UnknownLoc::get(module.getContext());
  MeasurementAttr error = findWorstMeasurement(module);
  if (!error) {
    bool hasRounded =
        llvm::any_of(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
          PlanAttr plan = PlanAttr::of(function);
          return plan && !plan.getLayers().empty();
        });
    if (hasRounded && census.inGroups > 0 &&
        census.getGroupBits() < kMinBitsWithoutSamples)
      emitWarning(
          nowhere,
          "output error not measured, and so few bits can ruin a model: "
          "give samples, which also improve the rounding");
    else
      emitRemark(nowhere, "output error not measured");
    return;
  }
  double sqnr = error.getSqnr().getValueAsDouble();
  double budget = error.getMinSqnr().getValueAsDouble();
  std::string line = formatv("output SQNR {0:F1} dB{1}", sqnr,
                             describeSamples(error)),
              problem;
  if (census.inGroups > 0 && isRuined(error) && budget <= 0)
    problem = ", which ruins the model: give it more bits";
  else if (sqnr < budget)
    problem = formatv(
        ", which misses min-sqnr={0:F1}: the model may answer differently",
        budget);
  (problem.empty() ? emitRemark(nowhere) : emitWarning(nowhere))
      << line << problem << describeChoices(error);
}

namespace {

struct SummarizePass : quantopt::impl::SummarizePassBase<SummarizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Location nowhere = UnknownLoc::get(&getContext());
    Census census(module);
    if (containsOp<LayerOpInterface, QuantCastOpInterface,
                   BlockCastOpInterface>(module))
      emitRemark(nowhere, census.describe());
    else
      emitWarning(nowhere, "nothing has been quantized: ") << census.describe();
    emitRemark(nowhere, describeSize(module));
    reportError(module, census);
    markAllAnalysesPreserved();
  }
};

} // namespace
