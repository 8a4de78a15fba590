//===- Format1.cpp - Upgrading modules of format 1 ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/Migration.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::quantopt;

#include "Format1Enums.h.inc"
#define GET_OP_CLASSES
#include "Format1Ops.h.inc"

#include "Format1Enums.cpp.inc"
#define GET_OP_CLASSES
#include "Format1Ops.cpp.inc"

// On a module: the rest of what was measured.
/// Format 2 once repeated the error of its plans in this attribute too.
static constexpr StringLiteral kSQNR = "quantopt.sqnr";
static constexpr StringLiteral kMinSQNR = "quantopt.min_sqnr",
                               kNumSamples = "quantopt.num_samples";
// On a contraction or a layer: a dictionary of its shift, scale and bias, and
// whether its epilogue applies a scale for each token.
static constexpr StringLiteral kRepairs = "quantopt.repairs",
                               kPerToken = "quantopt.per_token";
// On a packed layer: the parts of its kernel.
static constexpr StringLiteral kWinograd = "quantopt.winograd",
                               kRunSteps = "quantopt.run_steps",
                               kDenseBits = "quantopt.dense_bits",
                               kDepth = "quantopt.depth";
// On a module: the name of its target.
static constexpr StringLiteral kSelected = "quantopt.selected";

void QuantOptDialect::registerFormat1Ops() {
  addOperations<
#define GET_OP_LIST
#include "Format1Ops.cpp.inc"
      >();
}

bool quantopt::isFormat1Attribute(StringRef name) {
  return llvm::is_contained({kSQNR, kMinSQNR, kNumSamples, kRepairs, kPerToken,
                             kWinograd, kRunSteps, kDenseBits, kDepth,
                             kSelected},
                            name);
}

bool quantopt::isFormat1Layer(MatmulOp op) {
  return op.getScales().size() == 2 && !op.getInputParams() &&
         !op.getWeightParams();
}

template <typename NewOp, typename OldOp>
static void upgradeBlockCast(OldOp op) {
  ElementKind kind =
      symbolizeElementKind(format1::stringifyByteKind(op.getFormat()))
          .value_or(ElementKind::Integer);
  auto params =
      EncodingAttr::getForBlocks(op.getContext(), kind, op.getBlock());
  IRRewriter rewriter(op);
  auto cast =
      NewOp::create(rewriter, op.getLoc(), op->getResultTypes(),
                    op->getOperands(), rewriter.getNamedAttr("params", params));
  cast.setColumnMajor(op.getColumnMajor());
  rewriter.replaceOp(op, cast);
}

static void upgradeKernel(LayerOpInterface layer) {
  auto getNumber = [&](StringRef name, uint64_t most, uint64_t absent) {
    auto number = layer->getAttrOfType<IntegerAttr>(name);
    return number ? number.getValue().getLimitedValue(most) : absent;
  };
  auto steps = static_cast<unsigned>(getNumber(kRunSteps, 2, 0));
  bool isWinograd = steps == 0 && layer->hasAttr(kWinograd) &&
                    layer.getGeometry().taps == ArrayRef<int64_t>{3, 3};
  // Packing fits this to the panels and the target again before it is used.
  layer->setAttr(
      QuantOptDialect::kKernelAttr,
      KernelAttr::get(layer.getContext(),
                      isWinograd ? KernelKind::Winograd : KernelKind::Panels,
                      steps > 0 ? 8 : 16, steps,
                      static_cast<unsigned>(getNumber(kDenseBits, 8, 8)),
                      getNumber(kDepth, INT64_MAX, 0), /*paired=*/false));
}

/// Format 1 noted the divisors of an input, and a plan has their reciprocals.
static ElementsAttr invert(ElementsAttr values) {
  std::optional<ConstantData> data = ConstantData::get(values);
  if (!data || !values.getElementType().isF32())
    return values;
  return makeConstant(data->getType(), [&](MutableArrayRef<char> bytes) {
    for (int64_t i = 0; i < data->size(); ++i)
      setFloat(bytes, values.getElementType(), i, 1 / data->getFloat(i));
  });
}

/// The plan that `op` and its notes spell out. A contraction that has not been
/// converted yet gives one without encodings.
static LayerPlanAttr readLayerPlan(Operation *op) {
  MLIRContext *context = op->getContext();
  auto layer = dyn_cast<LayerOpInterface>(op);
  LayerPlanAttr own = layer ? describeLayer(layer) : LayerPlanAttr();
  StringAttr name =
      own ? own.getName()
          : op->getAttrOfType<StringAttr>(QuantOptDialect::kNameAttr);
  if (!name || (layer && layer.getPacked()))
    return {};

  EncodingAttr input = own ? own.getInput() : EncodingAttr();
  if (layer && op->hasAttr(kPerToken))
    input =
        EncodingAttr::getForRows(context, layer.getInput().getType().getRank());
  auto notes = op->getAttrOfType<DictionaryAttr>(kRepairs);
  auto getNote = [&](StringRef key) {
    return notes ? notes.getAs<ElementsAttr>(key) : ElementsAttr();
  };
  auto report = [&] { return op->emitWarning("ignoring its notes: "); };
  return LayerPlanAttr::getChecked(
      report, {.name = name,
               .input = input,
               .weights = own ? own.getWeights() : EncodingAttr(),
               .shift = getNote("shift"),
               .factor = invert(getNote("scale")),
               .codes = own ? own.getCodes() : ElementsAttr(),
               .bias = getNote("bias")});
}

static MeasurementAttr readMeasurement(ModuleOp module) {
  auto sqnr = module->getAttrOfType<FloatAttr>(kSQNR);
  auto budget = module->getAttrOfType<FloatAttr>(kMinSQNR);
  auto samples = module->getAttrOfType<IntegerAttr>(kNumSamples);
  if (!sqnr || !budget || !samples)
    return {};
  return MeasurementAttr::get(module.getContext(), sqnr, budget,
                              samples.getValue().getLimitedValue(), {}, {}, {},
                              {}, {}, {}, {});
}

static void upgradePlan(FunctionOpInterface function, MeasurementAttr error) {
  SmallVector<Attribute> layers;
  llvm::StringSet<> names;
  function->walk([&](Operation *op) {
    if (op->hasAttr(kRepairs) || op->hasAttr(kPerToken))
      if (LayerPlanAttr plan = readLayerPlan(op);
          plan && names.insert(plan.getName()).second)
        layers.push_back(plan);
  });
  MLIRContext *context = function.getContext();
  if (!PlanAttr::of(function) && (error || !layers.empty()))
    function->setAttr(
        QuantOptDialect::kPlanAttr,
        PlanAttr::get(context, ArrayAttr::get(context, layers), {},
                      /*float_tables=*/false, /*tables=*/{}, error));
}

void quantopt::upgradeModule(ModuleOp module) {
  module.walk([](Operation *op) {
    if (auto cast = dyn_cast<format1::QuantizeBlocksOp>(op))
      return upgradeBlockCast<EncodeOp>(cast);
    if (auto cast = dyn_cast<format1::DequantizeBlocksOp>(op))
      return upgradeBlockCast<DecodeOp>(cast);
    if (auto layer = dyn_cast<MatmulOp>(op); layer && isFormat1Layer(layer)) {
      layer.setInputParamsAttr(layer.getFP8Encodings().first);
      layer.setWeightParamsAttr(layer.getFP8Encodings().second);
    }
    if (auto layer = dyn_cast<LayerOpInterface>(op);
        layer && layer.getPacked() &&
        (op->hasAttr(kDepth) || op->hasAttr(kRunSteps) ||
         op->hasAttr(kWinograd)))
      upgradeKernel(layer);
  });
  for (auto function : module.getOps<FunctionOpInterface>())
    upgradePlan(function, readMeasurement(module));
  if (auto name = module->getAttrOfType<StringAttr>(kSelected))
    module->setAttr(QuantOptDialect::kTargetAttr,
                    TargetAttr::get(module.getContext(), name.getValue()));

  module->walk([](Operation *op) {
    for (NamedAttribute attr : llvm::to_vector(op->getDiscardableAttrs()))
      if (isFormat1Attribute(attr.getName()))
        op->removeAttr(attr.getName());
  });
  if (module->hasAttr(QuantOptDialect::kFormatAttr))
    QuantOptDialect::stampFormat(module);
}

LogicalResult quantopt::upgradeAndVerify(ModuleOp module) {
  upgradeModule(module);
  return verify(module);
}
