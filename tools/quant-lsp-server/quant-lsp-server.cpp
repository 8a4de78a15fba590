//===- quant-lsp-server.cpp - A language server for editors ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Pipelines/Tool.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

using namespace mlir;

int main(int argc, char **argv) {
  quantopt::setVersionPrinter();
  DialectRegistry registry;
  quantopt::registerDialects(registry);
  return failed(MlirLspServerMain(argc, argv, registry));
}
