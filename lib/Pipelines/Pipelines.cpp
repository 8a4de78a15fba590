//===- Pipelines.cpp - From a float module to an integer one --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::buildMark(OpPassManager &pm, const QuantizeOptions &options) {
  // An exporter writes each layer of its source back as it was.
  buildPrepare(pm, /*foldsIntoLayers=*/!options.isForExport());
  buildNormalize(pm);
  const std::string &function = options.calibration.function;
  if (options.isScheme(Scheme::TFLite)) {
    pm.addPass(createMarkTensorsPass({function}));
    pm.addPass(createNormalizeLinalgPass());
  }
  pm.addPass(createMarkLayersPass(
      {function, options.layers, /*skips=*/!options.isForExport()}));
}

void quantopt::buildMarkForSamples(OpPassManager &pm,
                                   const QuantizeOptions &options) {
  buildMark(pm, options);
  pm.addPass(createSkipHistogramsPass(options));
}

static void buildRepairWith(OpPassManager &pm, const QuantizeOptions &options,
                            Planner *planner) {
  pm.addPass(createUpgradePass());
  pm.addPass(createPlanPass(options, planner));
  pm.addPass(createApplyPlanPass());
  pm.addPass(createFoldQParamsPass(options));
}

void quantopt::buildRepair(OpPassManager &pm, const QuantizeOptions &options) {
  buildRepairWith(pm, options, /*planner=*/nullptr);
}

void quantopt::buildConvert(OpPassManager &pm, const QuantizeOptions &options) {
  buildConvertWith(pm, options, /*planner=*/nullptr);
}

void quantopt::buildConvertWith(OpPassManager &pm,
                                const QuantizeOptions &options,
                                Planner *planner) {
  if (options.isScheme(Scheme::FP8)) {
    buildToFP8(pm, /*splitsMeans=*/!options.isForExport());
  } else {
    buildRepairWith(pm, options, planner);
    buildToInteger(pm, {options.integerIO, options.integerOnly});
  }
  // Lookup tables are constants that floats compute.
  if (options.integerOnly) {
    pm.addPass(createNormalizeLinalgPass());
    pm.addPass(createFoldConstantSubgraphsPass());
  }
  pm.addPass(createNarrowCachesPass({.type = "marked"}));
  pm.addPass(createSummarizePass());
}

void quantopt::buildQuantize(OpPassManager &pm,
                             const QuantizeOptions &options) {
  const auto &[data, stats, target, function] = options.calibration;
  // A file of statistics has every histogram, to suit other options too.
  (!data.empty() && stats.empty() && target == "host" ? buildMarkForSamples
                                                      : buildMark)(pm, options);
  if (options.takesStatistics())
    pm.addPass(createCalibratePass(options));
  buildConvert(pm, options);
}
