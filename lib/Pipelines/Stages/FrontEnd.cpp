//===- FrontEnd.cpp - From any input to normalized linalg -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Stages.h"
#include "QuantOpt/Transforms/Passes.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::buildImport(OpPassManager &pm) {
  pm.addPass(createUpgradePass());
  pm.addPass(createImportPass());
}

void quantopt::buildNormalize(OpPassManager &pm) {
  buildImport(pm);
  pm.addPass(createNormalizeLinalgPass());
}

void quantopt::buildRunnable(OpPassManager &pm) {
  pm.addPass(createMakeRunnablePass());
  buildFrontEnd(pm);
}

void quantopt::buildFrontEnd(OpPassManager &pm) {
  buildImport(pm);
  pm.addNestedPass<func::FuncOp>(createTosaToSCFPass());
  tosa::addTosaToLinalgPasses(pm, {}, {}, /*validationOptions=*/std::nullopt);
  pm.addNestedPass<func::FuncOp>(createTosaToArithPass({true}));
  pm.addNestedPass<func::FuncOp>(createTosaToTensorPass());
  pm.addPass(createInlinerPass());
  pm.addPass(createSymbolDCEPass());
  // TOSA's contractions have only now become ones that can take a name.
  pm.addPass(createImportPass());
  pm.addPass(createComputeInF32Pass());
  pm.addPass(createNormalizeLinalgPass());
  pm.addPass(createCSEPass());
}
