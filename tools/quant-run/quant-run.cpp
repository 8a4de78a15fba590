//===- quant-run.cpp - Runs a module on NumPy files -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Execution/Profile.h"
#include "QuantOpt/Execution/Samples.h"
#include "QuantOpt/Pipelines/Tool.h"
#include "QuantOpt/Support/Files.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace mlir::quantopt;
namespace cl = llvm::cl;

/// Runs every batch, and writes each result's batches to one .npy file.
static llvm::Error run(Session &session, const EntryPoint &entry,
                       ArrayRef<std::string> inputs,
                       ArrayRef<std::string> outputs) {
  if (outputs.size() != entry.results.size())
    return llvm::createStringError(
        "'" + entry.name + "' needs " + Twine(entry.results.size()) +
        " --output, one for each result, but got " + Twine(outputs.size()));
  for (StringRef path : outputs)
    if (path.ends_with(".npz"))
      return llvm::createStringError("each result is one array, so '" + path +
                                     "' should end in .npy");
  if (inputs.size() > entry.inputs.size())
    return llvm::createStringError("'" + entry.name + "' takes at most " +
                                   Twine(entry.inputs.size()) +
                                   " --input, but got " + Twine(inputs.size()));
  llvm::Expected<SampleStream> samples =
      SampleStream::open(inputs, entry.inputs);
  if (!samples)
    return samples.takeError();

  SmallVector<OutputFile> files(outputs.size());
  for (int64_t i = 0; i < samples->getNumBatches(); ++i) {
    llvm::Expected<SmallVector<TensorRef>> batch = samples->next();
    if (!batch)
      return batch.takeError();
    llvm::Expected<SmallVector<HostTensor>> results =
        session.run(entry, *batch);
    if (!results)
      return results.takeError();
    for (auto [file, path, port, result] :
         llvm::zip_equal(files, outputs, entry.results, *results)) {
      ArrayRef<int64_t> shape = result.type.getShape();
      if (!samples->canJoin(shape))
        return llvm::createStringError(
            "the last batch is short, and '" + port.name +
            "' has no row for each sample; give whole batches");
      SmallVector<int64_t> joined = samples->getJoinedShape(shape);
      std::string header = makeNpyHeader(getDType(port), joined);
      if (i == 0)
        file = {path, header};
      appendElements(file.contents, result);
      // This drops the rows that filled a short last batch.
      if (i + 1 == samples->getNumBatches())
        file.contents.resize(header.size() +
                             llvm::product_of(joined) * getDType(port).size);
    }
  }
  return writeFiles(files);
}

static llvm::Error printProfile(Session &session, const EntryPoint &entry,
                                ArrayRef<std::string> inputs) {
  llvm::Expected<SampleStream> samples =
      SampleStream::open(inputs, entry.inputs);
  if (!samples)
    return samples.takeError();
  llvm::Expected<SmallVector<TensorRef>> batch = samples->next();
  if (!batch)
    return batch.takeError();
  llvm::Expected<Profile> profile = Profile::measure(session, entry, *batch);
  if (!profile)
    return profile.takeError();
  profile->print(llvm::outs());
  return llvm::Error::success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  setVersionPrinter();
  // libLLVM has an option of this name, for its own linker.
  if (cl::Option *taken = cl::getRegisteredOptions().lookup("threads"))
    taken->removeArgument();
  cl::OptionCategory options("quant-run options");
  cl::opt<std::string> path(cl::Positional, cl::Required, cl::desc("<module>"),
                            cl::cat(options));
  cl::list<std::string> inputs(
      "input", cl::desc("A .npy or .npz file; repeat it for several arguments"),
      cl::cat(options));
  cl::list<std::string> outputs(
      "output", cl::desc("A .npy file; repeat it for several results"),
      cl::cat(options));
  cl::opt<std::string> target(
      "target", cl::init("host"),
      cl::desc("A CPU such as avx2, or a GPU such as sm_90"), cl::cat(options));
  cl::opt<unsigned> threads(
      "threads", cl::desc("By default, one for each core"), cl::cat(options));
  cl::opt<std::string> function(
      "function", cl::desc("The function to run, if there are several"),
      cl::cat(options));
  cl::opt<bool> profile(
      "profile", cl::desc("Print the time of each kernel on the first batch"),
      cl::cat(options));
  cl::HideUnrelatedOptions(options);
  cl::ParseCommandLineOptions(argc, argv, "Compiles a module and runs it\n");

  return runOnModuleFile(path, [&](ModuleOp module) {
    FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
    if (failed(entry))
      return failure();
    FailureOr<Executable> executable = Executable::compile(
        module, target, profile ? Hooks::Profile : Hooks::None);
    if (failed(executable))
      return failure();
    Session session(*executable, static_cast<int>(threads));
    const EntryPoint &compiled = executable->getEntryPoint(entry->getName());
    if ((!profile || !outputs.empty()) &&
        failed(printError(run(session, compiled, inputs, outputs))))
      return failure();
    return profile ? printError(printProfile(session, compiled, inputs))
                   : success();
  });
}
