//===- quant-compile.cpp - Compiles a module to a library -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Export.h"
#include "QuantOpt/Pipelines/Tool.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
namespace cl = llvm::cl;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  quantopt::setVersionPrinter();
  cl::OptionCategory options("quant-compile options");
  cl::opt<std::string> input(cl::Positional, cl::Required, cl::desc("<module>"),
                             cl::cat(options));
  cl::opt<std::string> output(
      "o", cl::Required,
      cl::desc("A .so, .o or .s file, with a .h beside it; or a .ptx"),
      cl::cat(options));
  quantopt::ExportOptions defaults;
  cl::opt<std::string> target(
      "target", cl::init(defaults.targets),
      cl::desc("CPUs such as avx2,generic, or a GPU such as sm_90; by default "
               "every x86 CPU"),
      cl::cat(options));
  cl::opt<std::string> name(
      "name",
      cl::desc("The prefix of the symbols; by default the output's stem"),
      cl::cat(options));
  cl::opt<uint64_t> maxInlineBytes(
      "max-inline-bytes", cl::init(defaults.maxInlineBytes),
      cl::desc("Weights past this size go to a file beside the output"),
      cl::cat(options));
  cl::HideUnrelatedOptions(options);
  cl::ParseCommandLineOptions(argc, argv, "Compiles a module for C programs\n");

  return quantopt::runOnModuleFile(input, [&](ModuleOp module) {
    return quantopt::exportModule(module, output,
                                  {target, name, maxInlineBytes});
  });
}
