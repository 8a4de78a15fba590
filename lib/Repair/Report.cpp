//===- Report.cpp - Compares a quantized model with its original ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Probe.h"
#include "Simulator.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Repair/Passes.h"
#include "QuantOpt/Transforms/Transforms.h"
#include "QuantOpt/Transforms/Weights.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;
namespace json = llvm::json;

static constexpr int64_t kNumBins = 64;
static constexpr size_t kMaxSamples = 64;

/// Restates the integer layer `op` for the contraction that it was made from.
static FailureOr<Recipe> recoverRecipe(const Layer &layer,
                                       LayerOpInterface op) {
  Recipe recipe;
  if (!op || !op.getInputParamsAttr() || op.getPacked())
    return recipe;
  if (auto notes =
          op->getAttrOfType<DictionaryAttr>(QuantOptDialect::kRepairsAttr))
    recipe.readNotes(notes, layer.canScale() ? layer.getInputChannels() : -1,
                     layer.getColumns());
  recipe.scaling.isPerToken = op->hasAttr(QuantOptDialect::kPerTokenAttr) &&
                              allowsPerToken(layer.contraction);
  if (!recipe.scaling.isPerToken)
    recipe.inputParams = op.getInputParamsAttr();
  ParamsAttr params = op.getWeightParamsAttr();
  const Contraction::Operand &weights = layer.contraction.weights;
  std::optional<ConstantData> codes = ConstantData::get(op.getWeights());
  if (op.getWeights().getType().getShape() !=
          ArrayRef(weights.getLayerShape()) &&
      layer.hasConstantWeights())
    return emitError(op.getLoc(), "layer '")
           << layer.getName() << "' has other weights in the float model";
  recipe.weightParams =
      params.isPerTensor() ? params : params.withAxes(weights.getChannelAxes());
  if (!codes || !layer.hasConstantWeights())
    return recipe;
  int64_t columns = layer.getColumns(), depth = codes->size() / columns;
  std::vector<int32_t> byColumn(codes->size());
  for (int64_t i = 0; i < codes->size(); ++i)
    byColumn[i % columns * depth + i / columns] =
        static_cast<int32_t>(codes->getInteger(i));
  recipe.codes = layer.makeCodes(byColumn, params.getStorageType());
  return recipe;
}

static std::string describePrecision(const Recipe &recipe) {
  if (!recipe.weightParams)
    return "float";
  return (recipe.inputParams ? recipe.inputParams.getCodeType().str()
                             : "i8 per token") +
         " x " + recipe.weightParams.getCodeType().str();
}

static json::Array listRepairs(const Recipe &recipe) {
  json::Array names;
  for (auto [name, values] : {std::pair("shift", &recipe.scaling.shift),
                              std::pair("scale", &recipe.scaling.scale),
                              std::pair("bias", &recipe.biasShift)})
    if (!values->empty())
      names.push_back(name);
  return names;
}

/// Adds the input's histogram in equal bins, its range and the share beyond
/// that.
static void describeInput(json::Object &entry, const Histogram &histogram,
                          ParamsAttr params) {
  double low = histogram.getMin(), high = histogram.getMax();
  double first = -HUGE_VAL, last = HUGE_VAL;
  entry["range"] = nullptr;
  if (params) {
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
    clipped += value < first || value > last ? static_cast<double>(count) : 0;
  }
  entry["clipped"] =
      clipped / std::max(1.0, static_cast<double>(histogram.getCount()));
  entry["histogram"] =
      json::Object{{"min", low}, {"max", high}, {"counts", counts}};
}

/// Looks at the results that quantization did.
static FailureOr<Judge> createJudge(ModuleOp quantized, func::FuncOp original,
                                    ArrayRef<Port> ports) {
  SmallVector<std::string> outputs;
  if (auto names =
          quantized->getAttrOfType<ArrayAttr>(QuantOptDialect::kOutputsAttr))
    for (Attribute name : names)
      if (auto text = dyn_cast<StringAttr>(name))
        outputs.push_back(text.str());
  return Judge::create(original, ports, outputs);
}

/// Gives the `judge` its samples, and adds up each layer's multiply-adds.
static FailureOr<Verdict> compare(func::FuncOp quantized, Probe &probe,
                                  ArrayRef<Layer> layers,
                                  ArrayRef<Sample> samples, Judge &judge,
                                  MutableArrayRef<double> products) {
  std::unique_ptr<Runner> runner = Runner::create(quantized);
  if (!runner)
    return failure();
  auto haveSameTypes = [](ArrayRef<Port> first, ArrayRef<Port> second) {
    return llvm::equal(first, second, [](const Port &a, const Port &b) {
      return a.type == b.type;
    });
  };
  if (!haveSameTypes(runner->getEntryPoint().inputs, probe.getInputs()) ||
      !haveSameTypes(runner->getEntryPoint().results, probe.getResults()))
    return emitError(
        quantized.getLoc(),
        "the float and the quantized model differ in their signatures; a "
        "report needs one without integer-io or integer-only");
  for (const Sample &sample : samples) {
    FailureOr<Results> exact =
        probe.run(sample, [&](size_t layer, const HostTensor &input) {
          products[layer] += InputView(layers[layer], input).countProducts() /
                             static_cast<double>(samples.size());
        });
    if (failed(exact))
      return failure();
    if (judge.hasRoom())
      judge.addSample(sample, *exact, /*isHeldOut=*/false);
  }
  judge.prepare();
  return judge.judge(*runner);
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
  TemporaryResources resources(annotated.getContext());
  std::unique_ptr<Probe> probe = Probe::create(*original);
  if (!probe)
    return failure();
  FailureOr<std::vector<Sample>> kept =
      KeptSamples::read(annotated, probe->getInputs());
  if (failed(kept))
    return failure();
  if (kept->empty())
    return emitError(annotated.getLoc(),
                     "a report needs samples, and got none");
  ArrayRef<Sample> samples = ArrayRef(*kept).take_front(kMaxSamples);

  llvm::StringMap<LayerOpInterface> byName;
  function->walk([&](LayerOpInterface op) { byName[op.getName()] = op; });
  SmallVector<Layer, 0> layers = Layer::find(*original);
  std::vector<Recipe> recipes;
  for (const Layer &layer : layers) {
    FailureOr<Recipe> recipe =
        recoverRecipe(layer, byName.lookup(layer.getName()));
    if (failed(recipe))
      return failure();
    recipes.push_back(std::move(*recipe));
  }
  std::vector<double> products(layers.size());
  FailureOr<Judge> judge =
      createJudge(quantized, *original, probe->getResults());
  if (failed(judge))
    return failure();
  FailureOr<Verdict> verdict =
      compare(*function, *probe, layers, samples, *judge, products);
  if (failed(verdict))
    return failure();
  FailureOr<std::vector<LayerEffect>> effects = simulate(
      *original, recipes, *judge, llvm::sum_of(products), /*inDetail=*/true);
  if (failed(effects))
    return failure();

  llvm::StringMap<std::string> kernels = listKernels(quantized, *resolved);
  json::Array entries;
  for (auto [layer, recipe, effect, count] :
       llvm::zip_equal(layers, recipes, *effects, products)) {
    LayerOpInterface op = byName.lookup(layer.getName());
    bool isFloat = !recipe.weightParams;
    auto toSQNR = [&](double ratio) {
      return isFloat ? json::Value(nullptr) : toDecibels(ratio);
    };
    json::Object entry{
        {"name", layer.getName()},
        {"precision",
         op && op.isFP8() ? "e4m3 x e4m3" : describePrecision(recipe)},
        {"int8",
         !isFloat && recipe.weightParams.getBits() <= 8 &&
             (!recipe.inputParams || recipe.inputParams.getBits() <= 8)},
        {"kernel", isFloat ? "float" : kernels.lookup(layer.getName())},
        {"repairs", listRepairs(recipe)},
        {"constant_weights", layer.hasConstantWeights()},
        {"multiply_adds", std::llround(count)},
        {"own_sqnr", toSQNR(effect.own)},
        {"output_sqnr", toSQNR(effect.output)}};
    describeInput(entry, effect.input, recipe.inputParams);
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
