//===- Pipelines.cpp - From a float module to an integer one --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Pipelines.h"

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Pipelines/FixedPoint.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

static bool hasProfile(ModuleOp module) {
  return ProfileAttr::of(module) != nullptr;
}

static bool keepsAllTensorsAsCodes(ModuleOp module) {
  return hasProfile(module) &&
         !ProfileAttr::of(module).has(Features::float_results);
}

/// Such hardware rescales its sums with fixed-point multipliers.
static bool lacksFloats(ModuleOp module) {
  return keepsAllTensorsAsCodes(module) &&
         !ProfileAttr::of(module).has(Features::float_layers);
}

static void addMarkPasses(OpPassManager &pm, const QuantizeOptions &options) {
  pm.addPass(createAttachProfilePass(options));
  // An exporter writes each layer of its source back as it was.
  buildPrepare(pm, /*foldsIntoLayers=*/!options.isForExport());
  buildNormalize(pm);
  const std::string &function = options.calibration.function;
  auto markTensors = [&](OpPassManager &nested) {
    nested.addPass(createMarkTensorsPass({function}));
    nested.addPass(createNormalizeLinalgPass());
  };
  if (options.isScheme(Scheme::TFLite))
    markTensors(pm);
  else
    buildIf(pm, "IfAllTensorsAreCodes", keepsAllTensorsAsCodes, markTensors);
  pm.addPass(createMarkLayersPass(
      {function, options.layers, /*skips=*/!options.isForExport()}));
}

void quantopt::buildMark(OpPassManager &pm, const QuantizeOptions &options) {
  buildAsGuest(pm, [&](OpPassManager &own) { addMarkPasses(own, options); });
}

void quantopt::buildMarkForSamples(OpPassManager &pm,
                                   const QuantizeOptions &options) {
  buildAsGuest(pm, [&](OpPassManager &own) {
    addMarkPasses(own, options);
    own.addPass(createSkipHistogramsPass(options));
  });
}

static void buildRepairWith(OpPassManager &pm, const QuantizeOptions &options,
                            Planner *planner) {
  pm.addPass(createUpgradePass());
  pm.addPass(createPlanPass(options, planner));
  pm.addPass(createApplyPlanPass());
  pm.addPass(createFoldQParamsPass(options));
}

void quantopt::buildRepair(OpPassManager &pm, const QuantizeOptions &options) {
  buildAsGuest(pm, [&](OpPassManager &own) {
    buildRepairWith(own, options, /*planner=*/nullptr);
  });
}

void quantopt::buildConvertToFP8(OpPassManager &pm, bool isForExport) {
  pm.addPass(createUpgradePass());
  pm.addPass(createPlanFP8Pass({isForExport}));
  buildToFP8(pm);
}

void quantopt::buildConvert(OpPassManager &pm, const QuantizeOptions &options) {
  buildConvertWith(pm, options, /*planner=*/nullptr);
}

/// Lookup tables are constants that floats compute.
static void addTablePasses(OpPassManager &pm) {
  pm.addPass(createFoldConstantSubgraphsPass());
  pm.addPass(createNormalizeLinalgPass());
  pm.addPass(createInterpolateTablesPass());
}

static void addIntegerPasses(OpPassManager &pm,
                             const QuantizeOptions &options) {
  auto toFixedPoint = [&](OpPassManager &nested) {
    buildToFixedPoint(nested, {options.integerIO, options.integerOnly});
    addTablePasses(nested);
  };
  if (options.integerOnly)
    return toFixedPoint(pm);
  buildIf(pm, "IfWithoutFloats", lacksFloats, toFixedPoint);
  buildIf(
      pm, "IfWithFloats", [](ModuleOp module) { return !lacksFloats(module); },
      [&](OpPassManager &nested) {
        buildToInteger(nested, {options.integerIO});
      });
}

static void addConvertPasses(OpPassManager &pm, const QuantizeOptions &options,
                             Planner *planner) {
  if (options.isScheme(Scheme::FP8)) {
    buildConvertToFP8(pm, options.isForExport());
  } else {
    buildRepairWith(pm, options, planner);
    addIntegerPasses(pm, options);
  }
  pm.addPass(createNarrowCachesPass({.type = "marked"}));
  buildIf(pm, "IfProfiled", hasProfile, [](OpPassManager &nested) {
    nested.addPass(createVerifyProfilePass());
  });
  pm.addPass(createSummarizePass());
}

void quantopt::buildConvertWith(OpPassManager &pm,
                                const QuantizeOptions &options,
                                Planner *planner) {
  buildAsGuest(
      pm, [&](OpPassManager &own) { addConvertPasses(own, options, planner); });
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

static void addToTosaPasses(OpPassManager &pm, ToTosaOptions options) {
  buildImport(pm);
  pm.addPass(createEraseMarksPass());
  buildToFixedPointIfPrequantized(pm, {.integerOnly = options.integerOnly});
  pm.addPass(createExpandLookupsPass());
  pm.addPass(createFactorScalesPass());
  pm.addPass(createFixBatchPass({options.batch}));
  addTablePasses(pm);
  if (options.integerOnly)
    pm.addPass(createCheckIntegerOnlyPass());
  // Contractions that have stayed in float need the layers' layout too.
  pm.addPass(createRaiseContractionsPass());
  pm.addPass(createSinkTransposesPass());
  pm.addPass(createFuseEpiloguesPass({.padding = true}));
  pm.addPass(createConvertToTosaPass());
  pm.addPass(createDropAttributesPass());
}

void quantopt::buildLowerToTosa(OpPassManager &pm, ToTosaOptions options) {
  buildAsGuest(pm, [&](OpPassManager &own) { addToTosaPasses(own, options); });
  pm.addPass(tosa::createTosaValidation({.strictOpSpecAlignment = true}));
}
