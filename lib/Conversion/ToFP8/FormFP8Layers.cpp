//===- FormFP8Layers.cpp - Linear layers in FP8 ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/RaiseContraction.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMFP8LAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Adds the product of the input with `means` to each of the layer's sums.
static void addRowMeans(TensorBuilder &b, MatmulOp layer, ElementsAttr means) {
  Value input = layer.getInput();
  AffineMap identity = b.getIdentity(input);
  AffineMap rows = identity.dropResult(identity.getNumResults() - 1);
  Value zeros = b.fill(ArrayRef(b.getSizes(input)).drop_back(),
                       b.zero(means.getElementType()));
  Value common = b.generic(
      {{input, identity}, {b.constant(means), identity.getMinorSubMap(1)}},
      {zeros, rows}, [&](ValueRange args) {
        return b.add(args[2], b.multiply(args[0], args[1]));
      });
  common.getDefiningOp()->setAttr(QuantOptDialect::kNameAttr,
                                  layer.getNameAttr());
  Value element = LayerOpInterface(layer).addExtra(common, rows);
  b.addToSum(layer, [&] { return element; });
}

/// A layer takes only scales for blocks. So each group of a token gets the
/// token's scale, each block of weights gets 1, and the scales of the columns
/// multiply the result, ahead of the bias.
static void spreadScales(OpBuilder &builder, MatmulOp layer,
                         ElementsAttr columnScales, Value &inputScales,
                         Value &weightScales) {
  TensorBuilder b(builder, layer.getLoc());
  Type f32 = builder.getF32Type();
  BlockLayout squares{{MatmulOp::kGroupSize, MatmulOp::kGroupSize}};
  RankedTensorType blocks =
      squares.getScaleType(layer.getWeights().getType(), f32);
  weightScales = b.constant(DenseElementsAttr::get(blocks, 1.0F));

  SmallVector<OpFoldResult> sizes = b.getSizes(inputScales);
  sizes.back() = builder.getIndexAttr(blocks.getDimSize(0));
  AffineMap identity = b.getIdentity(inputScales);
  unsigned last = identity.getNumResults() - 1;
  AffineExpr zero = builder.getAffineConstantExpr(0);
  inputScales = b.generic(
      {{inputScales, identity.dropResult(last).insertResult(zero, last)}},
      {b.empty(sizes, f32), identity}, [](ValueRange args) { return args[0]; });

  Value sums = layer.getResult();
  auto uses = llvm::to_vector(llvm::make_pointer_range(sums.getUses()));
  builder.setInsertionPointAfter(layer);
  AffineMap columns = identity.getMinorSubMap(1);
  Value result =
      b.map(sums, {{b.constant(columnScales), columns.insertResult(zero, 0)}},
            f32, [&](ValueRange args) { return b.multiply(args[0], args[1]); });
  if (layer.getBias())
    result = b.addTo(result, {layer.getBias(), columns});
  layer.getBiasMutable().clear();
  for (OpOperand *use : uses)
    use->set(result);
}

/// Whether `plan` is one that `--quantopt-plan-fp8` could make for `layer`.
static bool fits(LayerPlanAttr plan, MatmulOp layer) {
  MLIRContext *context = layer.getContext();
  RankedTensorType type = layer.getWeights().getType();
  std::pair given(plan.getInput(), plan.getWeights());
  std::pair whole(
      EncodingAttr::getForRows(context, layer.getInput().getType().getRank(),
                               EncodingAttr::kWholeAxis, ElementKind::E4M3),
      EncodingAttr::getForBlocks(context, ElementKind::E4M3,
                                 {EncodingAttr::kWholeAxis, 1}));
  ElementsAttr means = plan.getRowMeans();
  bool yieldsSum = llvm::hasSingleElement(layer.getEpilogue().getOps());
  if (!plan.getScales() || plan.transformsInput() || plan.getBias() ||
      plan.getCodes().getShapedType().getShape() != type.getShape() ||
      (given != layer.getFP8Encodings() &&
       (given != whole || means || !yieldsSum)))
    return false;
  BlockLayout layout{plan.getWeights().getBlockShape(type.getShape())};
  return plan.getScales().getType() ==
             layout.getScaleType(type, type.getElementType()) &&
         (!means || means.size() == type.getDimSize(0));
}

static LogicalResult applyPlan(MatmulOp layer, LayerPlanAttr plan) {
  if (!fits(plan, layer))
    return emitError(layer.getLoc(), "the plan for layer '")
           << layer.getName()
           << "' does not fit it; it was made for another model";
  OpBuilder builder(layer);
  TensorBuilder b(builder, layer.getLoc());
  if (plan.getRowMeans())
    addRowMeans(b, layer, plan.getRowMeans());
  auto input = b.create<EncodeOp>(layer.getInput(), plan.getInput());
  layer.getInputMutable().set(input.getCodes());
  layer.getWeightsMutable().set(b.constant(plan.getCodes()));
  Value inputScales = input.getScales(),
        weightScales = b.constant(plan.getScales());
  auto [inputParams, weightParams] = layer.getFP8Encodings();
  if (plan.getWeights() != weightParams)
    spreadScales(builder, layer, plan.getScales(), inputScales, weightScales);
  layer.getScalesMutable().assign({inputScales, weightScales});
  layer.setInputParamsAttr(inputParams);
  layer.setWeightParamsAttr(weightParams);
  return success();
}

static LogicalResult formLayers(func::FuncOp function, PlanAttr plan) {
  llvm::StringMap<LayerPlanAttr> byName = plan.getLayersByName();
  auto isPlanned = [&](StringRef name) {
    return byName.contains(name) && byName[name].isFP8();
  };
  SmallVector<Operation *> planned;
  function.walk([&](linalg::LinalgOp op) {
    if (isPlanned(getLayerName(op)) && matchContraction(op))
      planned.push_back(op);
  });
  IRRewriter rewriter(function);
  for (Operation *op : planned)
    if (std::optional<Contraction> contraction = matchContraction(op);
        contraction && contraction->weights.dims.size() == 2)
      (void)raiseContraction(rewriter, *contraction);
  if (failed(applyPatterns(function, populateSinkTransposePatterns)))
    return failure();
  auto apply = [&](MatmulOp layer) -> WalkResult {
    return isPlanned(layer.getName()) && !layer.getWeightParamsAttr()
               ? applyPlan(layer, byName[layer.getName()])
               : success();
  };
  return failure(function.walk(apply).wasInterrupted());
}

namespace {

struct FormFP8LayersPass
    : quantopt::impl::FormFP8LayersPassBase<FormFP8LayersPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    eraseMarks(module);
    QuantOptDialect::stampFormat(module);
    for (auto function : module.getOps<func::FuncOp>())
      if (PlanAttr plan = PlanAttr::of(function);
          plan && failed(formLayers(function, plan)))
        return signalPassFailure();
  }
};

} // namespace
