//===- Conversions.cpp - From one form of a model to another --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::buildToInteger(OpPassManager &pm, ToIntegerOptions options) {
  buildNormalize(pm);
  pm.addPass(createSplitFakeQuantPass());
  // A cast can move ahead of its producer only as the one user.
  pm.addPass(createCSEPass());
  if (options.integerIO || options.integerOnly)
    pm.addPass(createMakePortsIntegerPass());
  pm.addPass(createSinkDequantizePass());
  pm.addPass(createPackCodesPass());
  pm.addPass(createFormGroupedLayersPass());
  pm.addPass(createFormIntegerLayersPass({.integerBias = options.integerOnly}));
  if (options.integerOnly) {
    pm.addPass(createFactorScalesPass());
    pm.addPass(createFormIntegerElementwisePass());
    pm.addPass(createToFixedPointPass());
    pm.addPass(createCheckIntegerOnlyPass());
  } else {
    pm.addPass(createHoistQuantizePass());
  }
  pm.addPass(createCSEPass());
  pm.addPass(createFuseElementwisePass());
  pm.addPass(createFuseEpiloguesPass({.padding = true}));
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
    pm.addPass(createSimulateLayersPass());
    pm.addPass(createSplitFakeQuantPass());
    pm.addPass(createWriteQuantTypesPass());
  }
  pm.addPass(createExpandCastsPass());
  pm.addPass(createExpandLayersPass({.named = true}));
  pm.addPass(createExpandBlockCastsPass());
  pm.addPass(createDropAttributesPass());
  pm.addPass(createSimplifyPass());
}
