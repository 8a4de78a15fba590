//===- quant-opt.cpp - Runs passes on a module ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Pipelines/Tool.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  registerAllPasses();
  quantopt::registerPasses();
  DialectRegistry registry;
  quantopt::registerDialects(registry);
  auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "QuantOpt optimizer\n", registry);

  quantopt::protectInputs();
  auto config = MlirOptMainConfig::createFromCLOptions();
  std::unique_ptr<llvm::MemoryBuffer> input;
  if (config.shouldShowDialects() || config.shouldListPasses())
    input = llvm::MemoryBuffer::getMemBuffer("");
  else if (failed(quantopt::printError(
               quantopt::readFile(inputPath).moveInto(input))))
    return EXIT_FAILURE;

  // Upstream's driver would empty the output file before the passes run.
  quantopt::OutputFile output{outputPath, ""};
  // Like `mlir-opt`, it may rewrite its module in place.
  output.mayReplaceInput = llvm::sys::fs::equivalent(inputPath, outputPath);
  llvm::raw_string_ostream stream(output.contents);
  return failed(MlirOptMain(stream, std::move(input), registry, config)) ||
         failed(quantopt::printError(quantopt::writeFiles(output)));
}
