//===- Report.cpp - Compares a quantized model with its original ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Stages.h"
#include "Repair/Effects.h"
#include "Repair/Probe.h"

#include "Plan/Groups.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Passes.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;
namespace json = llvm::json;

static constexpr int64_t kNumBins = 64;
static constexpr size_t kMaxSamples = 64;
/// The time of one core that finding the effects of the layers may take.
static constexpr double kSecondsForReport = 60;

/// What the function's plan says of a layer. One that arrived quantized has no
/// plan, and states all that there is to know itself.
static LayerPlanAttr findPlan(StringAttr name, LayerPlanAttr planned,
                              LayerOpInterface op) {
  if (planned && planned.getWeights() && !planned.isFP8())
    return planned;
  if (!op || !op.getInputParamsAttr() || op.getPacked() ||
      op.getScales().size() > 1)
    return LayerPlanAttr::get({name});
  LayerPlanAttr own = describeLayer(op);
  if (!planned)
    return own;
  LayerPlan merged = planned.getValue();
  merged.input = own.getInput();
  merged.weights = own.getWeights();
  merged.codes = own.getCodes();
  return LayerPlanAttr::get(merged);
}

static std::string describePrecision(LayerPlanAttr plan) {
  if (!plan.getWeights() || !plan.getInput())
    return "float";
  StringRef share = !plan.isPerToken()                   ? ""
                    : plan.getInput().getBlock().empty() ? " per token"
                                                         : " per group";
  return plan.getInput().getElementName() + share.str() + " x " +
         (plan.isGrouped() ? GroupFormat::describe(plan.getWeights())
                           : plan.getWeights().getElementName());
}

static json::Array listRepairs(LayerPlanAttr plan) {
  json::Array names;
  for (auto [name, values] : {std::pair("shift", plan.getShift()),
                              std::pair("scale", plan.getFactor()),
                              std::pair("bias", plan.getBias())})
    if (values)
      names.push_back(name);
  if (plan.getRotation() > 0)
    names.push_back("rotation");
  return names;
}

/// The kernel that each layer would take, by its name.
static FailureOr<llvm::StringMap<std::string>>
listKernels(ModuleOp module, StringRef name, const Target &target) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(StepScope::runPasses(
          *copy, [&](OpPassManager &pm) { buildPack(pm, {name.str()}); })))
    return failure();
  llvm::StringMap<std::string> kernels;
  copy->walk([&](LayerOpInterface layer) {
    kernels[layer.getName()] = getKernelName(layer, target);
  });
  return kernels;
}

/// Adds the input's histogram in equal bins, its range and the share beyond
/// that.
static void describeInput(json::Object &entry, const Histogram &histogram,
                          EncodingAttr params, bool isFitted) {
  double low = histogram.getMin(), high = histogram.getMax();
  double first = -HUGE_VAL, last = HUGE_VAL;
  entry["range"] = nullptr;
  if (params && !params.hasScaleTensor()) {
    Grid grid = params.getGrid();
    entry["range"] = {grid.dequantize(grid.min), grid.dequantize(grid.max)};
    first = grid.dequantize(grid.min) - grid.scale / 2;
    last = grid.dequantize(grid.max) + grid.scale / 2;
  }
  std::vector<uint64_t> counts(kNumBins);
  double clipped = 0;
  for (auto [key, count] : histogram.getBins()) {
    double value = Histogram::getEdge(key);
    double place = high > low ? (value - low) / (high - low) * kNumBins : 0;
    counts[std::clamp<int64_t>(static_cast<int64_t>(place), 0, kNumBins - 1)] +=
        count;
    if (!isFitted && (value < first || value > last))
      clipped += static_cast<double>(count);
  }
  entry["clipped"] =
      clipped / std::max(1.0, static_cast<double>(histogram.getCount()));
  entry["histogram"] =
      json::Object{{"min", low}, {"max", high}, {"counts", counts}};
}

/// Judges the same results as the plan's measurement.
static FailureOr<Judge> createJudge(PlanAttr plan, func::FuncOp original,
                                    ArrayRef<Port> ports) {
  SmallVector<std::string> outputs;
  if (plan && plan.getError() && plan.getError().getOutputs())
    for (StringRef name :
         plan.getError().getOutputs().getAsValueRange<StringAttr>())
      outputs.push_back(name.str());
  return Judge::create(original, ports, outputs);
}

/// Gives the `judge` its samples, and adds up each layer's multiply-adds.
static LogicalResult runFloat(LayerBlocks &blocks, ArrayRef<Sample> samples,
                              Judge &judge, MutableArrayRef<double> products) {
  std::vector<BlockCall> calls(samples.begin(), samples.end());
  return blocks.forEach([&](LayerBlock &block) {
    std::unique_ptr<Probe> probe = Probe::create(block, blocks.getCache());
    if (!probe)
      return failure();
    auto count = [&](size_t index, const HostTensor &input) {
      size_t layer = block.firstLayer + index;
      products[layer] +=
          InputView(blocks.getLayers()[layer], input).countProducts() /
          static_cast<double>(samples.size());
    };
    for (auto [sample, call] : llvm::zip_equal(samples, calls)) {
      FailureOr<Results> exact = probe->run(call, count);
      if (failed(exact))
        return failure();
      if (!block.isLast())
        call.advance(*exact);
      else if (judge.hasRoom())
        judge.addSample(sample, *exact, /*isHeldOut=*/false);
    }
    return success();
  });
}

FailureOr<std::string> quantopt::makeReport(ModuleOp quantized,
                                            ModuleOp annotated, StringRef name,
                                            StringRef target) {
  FailureOr<Target> resolved = Target::get(target, quantized.getContext());
  FailureOr<func::FuncOp> original = findEntryPoint(annotated, name);
  if (failed(resolved) || failed(original))
    return failure();
  FailureOr<func::FuncOp> function = findEntryPoint(quantized, name);
  if (failed(function))
    return failure();
  if (containsOp<LayerOpInterface>(*original))
    return emitError(
        annotated.getLoc(),
        "the model to compare with is quantized itself; give the float one");
  TemporaryResources resources;
  FailureOr<Interface> interface = Interface::get(annotated, "model");
  if (failed(interface))
    return failure();
  const EntryPoint &ports = interface->getEntryPoint(original->getName());
  // Only an import gives the ports of a prequantized module their last types.
  FunctionCopy imported = copyFunction(*function);
  if (failed(StepScope::runPasses(*imported.module, buildRunnable)))
    return failure();
  if (imported.function.getFunctionType() != original->getFunctionType())
    return emitError(
        quantized.getLoc(),
        "the float and the quantized model differ in their signatures; a "
        "report needs one without integer-io or integer-only");
  LayerBlocks blocks(*original, Blocks::kDefaultBytes);
  FailureOr<std::vector<Sample>> kept =
      KeptSamples::read(annotated, ports.inputs);
  if (failed(kept))
    return failure();
  if (kept->empty())
    return emitError(annotated.getLoc(),
                     "a report needs samples, and got none");
  ArrayRef<Sample> samples = interface->carriesState()
                                 ? ArrayRef(*kept)
                                 : ArrayRef(*kept).take_front(kMaxSamples);

  llvm::StringMap<LayerOpInterface> byName;
  function->walk([&](LayerOpInterface op) { byName[op.getName()] = op; });
  ArrayRef<Layer> layers = blocks.getLayers();
  PlanAttr plan = PlanAttr::of(*function);
  llvm::StringMap<LayerPlanAttr> planned;
  if (plan)
    planned = plan.getLayersByName();
  std::vector<LayerPlanAttr> plans;
  for (const Layer &layer : layers) {
    auto own = StringAttr::get(quantized.getContext(), layer.getName());
    plans.push_back(findPlan(own, planned.lookup(own), byName.lookup(own)));
    if (failed(layer.checkFits(plans.back())))
      return failure();
  }

  std::vector<double> products(layers.size());
  FailureOr<Judge> judge = createJudge(plan, *original, ports.results);
  if (failed(judge) || failed(runFloat(blocks, samples, *judge, products)))
    return failure();
  judge->prepare(ports.inputs);
  FailureOr<Verdict> verdict =
      judge->judge(Blocks(imported.function), blocks.getCache());
  if (failed(verdict))
    return failure();
  FailureOr<std::vector<OwnEffect>> ownEffects =
      measureOwnEffects(blocks, plans, judge->getSamples());
  if (failed(ownEffects))
    return failure();
  FailureOr<std::vector<OutputEffect>> effects =
      measureOutputEffects(blocks, *judge, plans, llvm::sum_of(products),
                           kSecondsForReport, [&] { return ownEffects; });
  if (failed(effects))
    return failure();

  FailureOr<llvm::StringMap<std::string>> kernels =
      listKernels(quantized, target, *resolved);
  if (failed(kernels))
    return failure();
  json::Array entries;
  for (auto [layer, own, ownEffect, effect, count] :
       llvm::zip_equal(layers, plans, *ownEffects, *effects, products)) {
    LayerOpInterface op = byName.lookup(layer.getName());
    bool isFloat = !own.getWeights() || !own.getInput();
    auto toSQNR = [&](double ratio) {
      return isFloat ? json::Value(nullptr) : toDecibels(ratio);
    };
    json::Object entry{
        {"name", layer.getName()},
        {"precision",
         op && op.isFP8() ? "e4m3 x e4m3" : describePrecision(own)},
        {"int8", !isFloat && own.getWeights().getBits() <= 8 &&
                     own.getInput().getBits() <= 8},
        {"kernel", isFloat ? "float" : kernels->lookup(layer.getName())},
        {"repairs", listRepairs(own)},
        {"constant_weights", layer.hasConstantWeights()},
        {"multiply_adds", std::llround(count)},
        {"own_sqnr", layer.isReturnable() ? toSQNR(ownEffect.error) : nullptr},
        {"output_sqnr", toSQNR(effect.error)},
        {"is_estimated", effect.isEstimated}};
    describeInput(entry, ownEffect.input, own.getInput(),
                  own.getLeastFill() != nullptr);
    entries.push_back(std::move(entry));
  }
  std::string text;
  llvm::raw_string_ostream(text) << json::Value(
      json::Object{{"sqnr", toDecibels(verdict->error)},
                   {"changed_choices", verdict->changedChoices},
                   {"divergence", verdict->divergence},
                   {"samples", judge->getSamples().size()},
                   {"target", resolved->name},
                   {"float_bytes", countConstantBytes(annotated)},
                   {"bytes", countConstantBytes(quantized)},
                   {"layers", std::move(entries)}});
  return text;
}
