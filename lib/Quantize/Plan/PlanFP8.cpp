//===- PlanFP8.cpp - Planning linear layers in FP8 ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layer.h"
#include "Weights.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Quantize/Passes.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_PLANFP8PASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static constexpr int64_t kBlock = MatmulOp::kGroupSize;
/// The share of the weights' energy from which their mean is worth a
/// matrix-vector product. Random weights have one over their number of columns.
static constexpr double kMinMeanShare = 0.1;

namespace {

/// A product with a constant matrix of `f32` weights.
struct LinearLayer {
  StringRef name;
  int64_t inputRank;
  Value weights;
  /// The type of the matrix, and the axes of `weights` in the matrix's order.
  RankedTensorType type;
  ReassociationIndices order = {};
};

} // namespace

static std::optional<LinearLayer> matchLinearLayer(Operation *op) {
  if (auto layer = dyn_cast<MatmulOp>(op))
    return LinearLayer{layer.getName(), layer.getInput().getType().getRank(),
                       layer.getWeights(), layer.getWeights().getType()};
  std::optional<Contraction> layer = matchContraction(op);
  if (!layer || layer->isConv())
    return std::nullopt;
  const Contraction::Operand &weights = layer->weights;
  auto mark = weights.get().getDefiningOp<CalibrateOp>();
  if (!mark || !mark.getChannelAxes() ||
      !getElementTypeOrSelf(layer->input.get()).isF32() ||
      !getElementTypeOrSelf(layer->getResult()).isF32())
    return std::nullopt;
  LinearLayer found{getLayerName(op), std::ssize(layer->input.dims),
                    mark.getInput(),
                    weights.getType().clone(weights.getLayerShape())};
  for (const ReassociationIndices &axes : weights.dims)
    llvm::append_range(found.order, axes);
  return found;
}

/// Finds them in loops too. A plan knows a layer by its name, so layers that
/// share a name are left out.
static SmallVector<LinearLayer, 0> findLinearLayers(func::FuncOp function) {
  SmallVector<LinearLayer, 0> layers;
  llvm::StringMap<int> counts;
  function.walk([&](Operation *op) {
    if (std::optional<LinearLayer> layer = matchLinearLayer(op);
        layer && layer->type.getRank() == 2 &&
        layer->type.getElementType().isF32() &&
        ConstantData::isReadable(layer->weights)) {
      layers.push_back(*layer);
      ++counts[layer->name];
    }
  });
  llvm::erase_if(
      layers, [&](const LinearLayer &layer) { return counts[layer.name] > 1; });
  return layers;
}

/// vLLM needs whole blocks, also in each part of a layer that it knows by its
/// name to hold the queries, the keys and the values.
static bool hasWholeBlocks(const LinearLayer &layer) {
  int64_t depth = layer.type.getDimSize(0), columns = layer.type.getDimSize(1);
  bool isJoined = layer.name.ends_with("qkv_proj") ||
                  layer.name.ends_with("query_key_value");
  return depth % kBlock == 0 && columns % kBlock == 0 &&
         (!isJoined || (columns - depth) / 2 % kBlock == 0);
}

/// FP8's error is relative, so a part that all output channels have in common
/// would drown their differences, which is what a language model's head is read
/// for. Subtracts the mean of each row and returns the means, unless they are
/// too small to matter.
static std::vector<float> takeRowMeans(MutableArrayRef<float> weights,
                                       int64_t columns) {
  if (columns < kBlock)
    return {};
  std::vector<float> means;
  double meanEnergy = 0, energy = 0;
  for (int64_t first = 0; first < std::ssize(weights); first += columns) {
    double sum = 0;
    for (double weight : weights.slice(first, columns)) {
      sum += weight;
      energy += weight * weight;
    }
    means.push_back(static_cast<float>(sum / static_cast<double>(columns)));
    meanEnergy += sum * means.back();
  }
  if (!(meanEnergy > kMinMeanShare * energy))
    return {};
  for (auto [index, weight] : llvm::enumerate(weights))
    weight -= means[index / columns];
  return means;
}

static LayerPlanAttr planLayer(const LinearLayer &layer, bool hasBlocks,
                               bool splitsMeans) {
  RankedTensorType type = layer.type;
  MLIRContext *context = type.getContext();
  std::vector<float> weights =
      readInOrder(*ConstantData::get(layer.weights), layer.order);
  int64_t depth = hasBlocks ? kBlock : EncodingAttr::kWholeAxis;
  LayerPlan plan = {
      .name = StringAttr::get(context, layer.name),
      .input = EncodingAttr::getForRows(context, layer.inputRank, depth,
                                        ElementKind::E4M3),
      .weights = EncodingAttr::getForBlocks(context, ElementKind::E4M3,
                                            {depth, hasBlocks ? kBlock : 1})};
  if (splitsMeans)
    plan.rowMeans =
        makeVector(context, takeRowMeans(weights, type.getDimSize(1)));
  ArrayRef bytes(reinterpret_cast<const char *>(weights.data()),
                 weights.size() * sizeof(float));
  SmallVector<ElementsAttr, 3> parts =
      encodeBlocks(plan.weights, {plan.weights.getBlockShape(type.getShape())},
                   {type, bytes});
  plan.codes = parts[0];
  plan.scales = parts[1];
  return LayerPlanAttr::get(plan);
}

/// A function that is quantized in parts keeps the plans of its other layers.
/// Their error is no longer that of the whole.
static void addToPlan(func::FuncOp function, SmallVector<Attribute> layers) {
  MLIRContext *context = function.getContext();
  llvm::StringSet<> names;
  for (Attribute layer : layers)
    names.insert(cast<LayerPlanAttr>(layer).getName());
  if (PlanAttr earlier = PlanAttr::of(function))
    for (auto layer : earlier.getLayers().getAsRange<LayerPlanAttr>())
      if (!names.contains(layer.getName()))
        layers.push_back(layer);
  function->setAttr(QuantOptDialect::kPlanAttr,
                    PlanAttr::get(context, ArrayAttr::get(context, layers),
                                  /*tensors=*/{}, /*float_tables=*/true,
                                  /*tables=*/{}, /*error=*/{}));
}

namespace {

struct PlanFP8Pass : quantopt::impl::PlanFP8PassBase<PlanFP8Pass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      SmallVector<LinearLayer, 0> layers = findLinearLayers(function);
      bool hasBlocks = !isForExport || llvm::all_of(layers, hasWholeBlocks);
      SmallVector<Attribute> plans;
      for (const LinearLayer &layer : layers) {
        plans.push_back(planLayer(layer, hasBlocks, !isForExport));
        if (failed(reportProgress(&getContext())))
          return signalPassFailure();
      }
      if (!plans.empty())
        addToPlan(function, std::move(plans));
    }
  }
};

} // namespace
