//===- Conversions.cpp - From one form of a model to another --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Pipelines/FixedPoint.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

static void addToIntegerPasses(OpPassManager &pm, ToIntegerOptions options,
                               bool usesFixedPoint) {
  buildNormalize(pm);
  pm.addPass(createSplitFakeQuantPass());
  // A cast can move ahead of its producer only as the one user.
  pm.addPass(createCSEPass());
  if (options.integerIO || options.integerOnly)
    pm.addPass(createMakePortsIntegerPass());
  pm.addPass(createSinkDequantizePass());
  pm.addPass(createPackCodesPass());
  pm.addPass(createFormGroupedLayersPass());
  pm.addPass(createFormIntegerLayersPass({.integerBias = usesFixedPoint}));
  if (usesFixedPoint) {
    pm.addPass(createFactorScalesPass());
    pm.addPass(createFormIntegerElementwisePass());
    pm.addPass(createToFixedPointPass());
  } else {
    pm.addPass(createHoistQuantizePass());
  }
  if (options.integerOnly)
    pm.addPass(createCheckIntegerOnlyPass());
  pm.addPass(createCSEPass());
  pm.addPass(createFuseElementwisePass());
  pm.addPass(createFuseEpiloguesPass({.padding = true}));
}

void quantopt::buildToInteger(OpPassManager &pm, ToIntegerOptions options) {
  addToIntegerPasses(pm, options, /*usesFixedPoint=*/options.integerOnly);
}

void quantopt::buildToFixedPoint(OpPassManager &pm, ToIntegerOptions options) {
  addToIntegerPasses(pm, options, /*usesFixedPoint=*/true);
}

/// Whether `module` is as a front end gives a quantized model.
static bool isPrequantized(ModuleOp module) {
  bool hasCodes = false, hasContraction = false;
  WalkResult result = module.walk([&](Operation *op) {
    hasCodes |= isa<DequantizeOp>(op);
    hasContraction = hasContraction || matchContraction(op);
    return WalkResult(
        failure(isa<CalibrateOp, FakeQuantOp, LayerOpInterface>(op)));
  });
  return hasCodes && hasContraction && !result.wasInterrupted();
}

void quantopt::buildToIntegerIfPrequantized(OpPassManager &pm,
                                            ToIntegerOptions options) {
  buildIf(pm, "IfPrequantized", isPrequantized,
          [&](OpPassManager &nested) { buildToInteger(nested, options); });
}

void quantopt::buildToFixedPointIfPrequantized(OpPassManager &pm,
                                               ToIntegerOptions options) {
  buildIf(pm, "IfPrequantized", isPrequantized,
          [&](OpPassManager &nested) { buildToFixedPoint(nested, options); });
}

void quantopt::buildToFP8(OpPassManager &pm) {
  pm.addPass(createFormFP8LayersPass());
  pm.addPass(createCSEPass());
  pm.addPass(createFuseElementwisePass());
  pm.addPass(createFuseEpiloguesPass());
}

void quantopt::buildToFakeQuant(OpPassManager &pm) {
  buildNormalize(pm);
  pm.addPass(createExpandFitsPass());
  pm.addPass(createFactorScalesPass());
  pm.addPass(createSimulateLayersPass());
  pm.addPass(createFormFakeQuantPass());
  buildNormalize(pm);
}

void quantopt::buildLowerToLinalg(OpPassManager &pm, bool quantTypes) {
  buildImport(pm);
  pm.addPass(createEraseMarksPass());
  pm.addPass(createExpandAppendsPass());
  pm.addPass(createExpandLookupsPass());
  pm.addPass(createExpandFitsPass());
  pm.addPass(createFactorScalesPass());
  if (quantTypes) {
    pm.addPass(createSimulateLayersPass({.named = true}));
    pm.addPass(createSplitFakeQuantPass());
  }
  pm.addPass(createExpandCastsPass({.tensors = !quantTypes}));
  pm.addPass(createExpandLayersPass({.named = true}));
  pm.addPass(createExpandBlockCastsPass());
  pm.addPass(createSimplifyPass());
  // It comes last, since QuantOpt's passes would import its casts again.
  if (quantTypes)
    pm.addPass(createWriteQuantTypesPass());
  pm.addPass(createDropAttributesPass());
}
