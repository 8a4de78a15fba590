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
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"

#include <map>

using namespace mlir;

/// Lists QuantOpt's pipelines and passes, which upstream's help sorts in among
/// hundreds of others. The passes have to be options already.
static std::string listOwnPasses() {
  std::map<StringRef, StringRef> pipelines, passes;
  for (const auto &[name, option] : llvm::cl::getRegisteredOptions()) {
    if (!name.starts_with("quantopt-"))
      continue;
    if (const PassPipelineInfo *pipeline = PassPipelineInfo::lookup(name))
      pipelines[name] = pipeline->getPassDescription();
    else if (const PassInfo *pass = PassInfo::lookup(name))
      passes[name] = pass->getPassDescription();
  }
  std::string text;
  for (auto [title, entries] :
       {std::pair("Pipelines", &pipelines), {"Passes", &passes}}) {
    text += llvm::formatv("\n{0}:\n", title);
    for (auto [name, summary] : *entries)
      text += llvm::formatv("  --{0,-36}{1}\n", name, summary);
  }
  return text;
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  quantopt::setVersionPrinter();
  registerAllPasses();
  quantopt::registerPasses();
  DialectRegistry registry;
  quantopt::registerDialects(registry);
  std::string dialects = registerCLIOptions("", registry);
  std::string overview = "mlir-opt with QuantOpt's dialect and passes\n" +
                         listOwnPasses() + dialects;
  auto [inputPath, outputPath] = parseCLIOptions(argc, argv, overview);

  quantopt::protectInputs();
  auto config = MlirOptMainConfig::createFromCLOptions();
  config.setPassPipelineSetupFn([config, path = inputPath](PassManager &pm) {
    MLIRContext *context = pm.getContext();
    // A test can expect a diagnostic at no location, but not at a whole file.
    if (!config.shouldVerifyDiagnostics())
      context->getDiagEngine().registerHandler(quantopt::reportUnlocatedAt(
          FileLineColLoc::get(context, path, 0, 0)));
    return config.setupPassPipeline(pm);
  });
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
