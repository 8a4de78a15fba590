//===- BackEnd.cpp - From layers to kernels -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Pipelines/Stages.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::buildPack(OpPassManager &pm, const PackOptions &options) {
  pm.addPass(createFactorScalesPass());
  pm.addPass(createCenterWeightsPass({options.target}));
  pm.addPass(createPackWeightsPass(
      {options.target, options.denseBits, options.remarks}));
}

static void buildFusion(OpPassManager &pm, FuseEpiloguesPassOptions options) {
  pm.addPass(createCSEPass());
  pm.addPass(createFuseElementwisePass({.reshapes = true}));
  pm.addPass(createFuseEpiloguesPass(options));
}

static void buildFastKernels(OpPassManager &pm, const std::string &target) {
  pm.addPass(createRaiseContractionsPass());
  pm.addPass(createFormAttentionPass({target}));
  pm.addPass(createSinkTransposesPass());
  buildFusion(pm, {.padding = true});
  buildPack(pm, {target});
  pm.addPass(createSpeculateScalesPass({target}));
  pm.addPass(createExpandFitsPass());
  pm.addPass(createExpandCastsPass());
  pm.addPass(createFallBackToLoopsPass({target}));
  pm.addPass(createStageInputsPass({target}));
  // Staging has taken the padding out again, for the producers to write into.
  buildFusion(pm, {.padding = false});
  pm.addPass(createFuseRowsPass({target}));
  pm.addPass(createGatherLayersPass());
}

void quantopt::buildSelectKernels(OpPassManager &pm,
                                  const BackEndOptions &options) {
  const std::string &target = options.target;
  pm.addPass(createCheckLowerablePass());
  pm.addPass(createExpandLookupsPass());
  pm.addPass(createFactorScalesPass());
  pm.addPass(createNormalizeLinalgPass());
  if (!options.observe)
    pm.addPass(createEraseMarksPass());
  pm.addPass(createExportEntryPointsPass({options.name}));
  pm.addPass(createInsertNaNChecksPass({target}));
  pm.addPass(createInsertShapeChecksPass());
  pm.addPass(createFallBackFromFP8Pass({target}));
  if (target == "reference") {
    pm.addPass(createExpandFitsPass());
    pm.addPass(createExpandCastsPass());
    pm.addPass(createExpandLayersPass());
    pm.addPass(createExpandBlockCastsPass());
  } else {
    buildFastKernels(pm, target);
  }
  pm.addPass(createCheckSelectedPass({target}));
}

void quantopt::buildEmitCode(OpPassManager &pm, const BackEndOptions &options) {
  pm.addPass(
      createLinkRuntimePass({options.target, options.name, options.batches}));
  pm.addPass(createLowerStatePass());
  pm.addPass(createPlaceResultsPass());
  pm.addPass(createEmitKernelsPass({options.profile}));
  pm.addPass(createBufferizePass());
  pm.addPass(createApplyCallingConventionPass());
  pm.addPass(createAssignScratchPass());
  pm.addPass(createEmitLoopsPass({options.profile}));
  pm.addPass(createMergeKernelsPass());
  pm.addPass(createFinishModulePass());
}
