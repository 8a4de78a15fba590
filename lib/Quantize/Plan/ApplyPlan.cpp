//===- ApplyPlan.cpp - Quantizing layers as their plans say ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layer.h"

#include "Plan/EmbeddingTables.h"
#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Quantize/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_APPLYPLANPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Lets attention run in 16 bits. The back end does not assume that by itself,
/// as the module's error has to have been measured with it.
static void allowNarrowProducts(func::FuncOp function) {
  if (!containsOp<EncodeOp>(function))
    return;
  function.walk([](Operation *op) {
    std::optional<Contraction> product = matchContraction(op);
    if (product && !product->isConv() &&
        !isKnownAtCompileTime(product->weights.get()))
      op->setAttr(QuantOptDialect::kNarrowAttr,
                  UnitAttr::get(op->getContext()));
  });
}

static LogicalResult applyPlan(func::FuncOp function, PlanAttr plan) {
  llvm::StringMap<LayerPlanAttr> byName = plan.getLayersByName();
  SmallVector<Layer, 0> layers = Layer::find(function);
  llvm::erase_if(layers, [&](const Layer &layer) {
    return !byName.contains(layer.getName());
  });
  for (const Layer &layer : layers)
    if (failed(layer.checkFits(byName[layer.getName()])))
      return failure();

  // What skip connections read, if not the mark itself.
  llvm::MapVector<Operation *, Value> skipped;
  for (const Layer &layer : layers) {
    LayerPlanAttr own = byName[layer.getName()];
    CalibrateOp mark = layer.getInputMark();
    if (!own.getSharesInput())
      skipped[mark] = mark.getInput();
    else if (own.getLeastFill() && own.getInput() && !skipped.contains(mark))
      skipped[mark] = layer.buildSharedInput(own);
    if (own.getTied())
      if (arith::ConstantOp table = findTiedTable(layer, findTables(function)))
        tieTable(table, own.getValue());
    layer.apply(own);
  }
  // A skip connection reads a convolution's codes only while that does.
  for (auto [mark, value] : skipped)
    mark->getResult(0).replaceUsesWithIf(
        value, [](OpOperand &use) { return !findReader(use); });
  // This removes the marks that are no longer used, and the float weights.
  IRRewriter rewriter(function);
  (void)runRegionDCE(rewriter, function->getRegions());
  allowNarrowProducts(function);
  return success();
}

namespace {

struct ApplyPlanPass : quantopt::impl::ApplyPlanPassBase<ApplyPlanPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto function : module.getOps<func::FuncOp>()) {
      PlanAttr plan = PlanAttr::of(function);
      if (!plan || function.isExternal())
        continue;
      if (failed(applyPlan(function, plan)))
        return signalPassFailure();
    }
  }
};

} // namespace
