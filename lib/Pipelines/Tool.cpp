//===- Tool.cpp - What the command-line tools share -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Tool.h"
#include "QuantOpt/Dialect/Migration.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

void quantopt::setVersionPrinter() {
  llvm::cl::SetVersionPrinter([](raw_ostream &os) {
    os << "QuantOpt " QUANTOPT_VERSION ", with MLIR " LLVM_VERSION_STRING "\n";
  });
}

LogicalResult quantopt::printError(llvm::Error error) {
  if (!error)
    return success();
  llvm::WithColor::error() << toString(std::move(error)) << '\n';
  return failure();
}

int quantopt::runOnModuleFile(StringRef path,
                              function_ref<LogicalResult(ModuleOp)> action) {
  if (path.ends_with(".onnx") || path.ends_with(".tflite"))
    return failed(printError(llvm::createStringError(
        "'" + path + "' is no MLIR; convert it with 'quantopt quantize'")));
  protectInputs();
  std::unique_ptr<llvm::MemoryBuffer> file;
  if (failed(printError(readFile(path).moveInto(file))))
    return EXIT_FAILURE;

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  // A foreign op runs through its reference.
  context.allowUnregisteredDialects();
  // An op may hold megabytes of weights.
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(file), SMLoc());
  SourceMgrDiagnosticHandler handler(sources, &context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return EXIT_FAILURE;
  ScopedDiagnosticHandler locate(&context,
                                 reportUnlocatedAt(getFileLocation(*module)));
  return failed(upgradeAndVerify(*module)) || failed(action(*module));
}
