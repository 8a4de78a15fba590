//===- Export.cpp - Compiling a module ahead of time ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Export.h"

#include "Compile.h"
#include "Library.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Support/Files.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::quantopt;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

static constexpr StringLiteral kWeightsSuffix = ".weights";

namespace {

/// The weights pass through files on their way into a library, so that only one
/// copy of them is in memory at a time.
struct TemporaryFile {
  Error create() {
    if (std::error_code error =
            llvm::sys::fs::createTemporaryFile("quantopt", "o", path))
      return llvm::createFileError(path, error);
    remover.setFile(path);
    return Error::success();
  }

  Expected<std::string> read() const {
    auto contents =
        llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                    /*RequiresNullTerminator=*/false);
    if (!contents)
      return llvm::createFileError(path, contents.getError());
    return (*contents)->getBuffer().str();
  }

  SmallString<128> path;
  llvm::FileRemover remover;
};

} // namespace

/// Has the assembler define the stored weights as the contents of `path`.
static void includeWeights(llvm::Module &code, StringRef path) {
  std::string escaped;
  for (unsigned char byte : path)
    llvm::raw_string_ostream(escaped) << llvm::format("\\%03o", byte);
  code.appendModuleInlineAsm(
      llvm::formatv(".pushsection .rodata\n.balign {0}\n{1}:\n"
                    ".incbin \"{2}\"\n.popsection",
                    kResourceAlignment, kStoredSymbol, escaped)
          .str());
}

static Error generateCode(Library &library, llvm::CodeGenFileType type,
                          TemporaryFile &output) {
  TemporaryFile weights;
  if (library.holdsWeights) {
    if (Error error = weights.create())
      return error;
    if (Error error = writeFiles(OutputFile{
            weights.path.str().str(), std::exchange(library.weights, {})}))
      return error;
    includeWeights(*library.code, weights.path);
  }
  if (Error error = output.create())
    return error;
  std::error_code error;
  llvm::raw_fd_ostream stream(output.path, error);
  if (error)
    return llvm::createFileError(output.path, error);
  {
    std::unique_ptr<llvm::TargetMachine> machine =
        createTargetMachine(library.code->getTargetTriple().str());
    optimize(*library.code, *machine);
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(passes, stream, nullptr, type);
    passes.run(*library.code);
  }
  stream.close();
  error = stream.error();
  stream.clear_error();
  return error ? llvm::createFileError(output.path, error) : Error::success();
}

/// The system's compiler knows where libc and libgomp are.
static Expected<std::string> linkLibrary(StringRef object, StringRef triple) {
  std::string name = triple.empty() ? "cc" : (triple + "-gcc").str();
  llvm::ErrorOr<std::string> compiler = llvm::sys::findProgramByName(name);
  if (!compiler)
    return createStringError("linking a library needs '" + name +
                             "' on the PATH; install it, or ask for a .o file");
  TemporaryFile library, log;
  for (TemporaryFile *file : {&library, &log})
    if (Error error = file->create())
      return error;
  if (llvm::sys::ExecuteAndWait(
          *compiler,
          {*compiler, "-shared", "-pthread", "-Wl,-z,defs", "-o", library.path,
           object, "-Wl,--as-needed", "-l:libgomp.so.1", "-ldl", "-lm"},
          std::nullopt, {std::nullopt, log.path.str(), log.path.str()}) == 0)
    return library.read();
  Expected<std::string> output = log.read();
  if (!output)
    return output;
  return createStringError("'" + name + "' could not link the library: " +
                           StringRef(*output).trim());
}

static LogicalResult writePTX(ModuleOp module, StringRef path,
                              StringRef target) {
  FailureOr<LoweredModule> lowered = lower(module, {target.str()});
  if (failed(lowered))
    return failure();
  auto global = lowered->module->lookupSymbol<LLVM::GlobalOp>(kPTXSymbol);
  StringRef text = cast<StringAttr>(global.getValueAttr()).getValue();
  return diagnose(writeFiles(OutputFile{path.str(), text.drop_back().str()}),
                  module.getContext());
}

static std::string getHeaderPath(StringRef path) {
  SmallString<128> header = path;
  llvm::sys::path::replace_extension(header, "h");
  return std::string(header);
}

/// The user did not name the header, and so may have one of that name.
static Error checkHeaderIsOurs(StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return Error::success();
  auto existing = llvm::MemoryBuffer::getFile(path);
  if (existing && (*existing)->getBuffer().starts_with(kHeaderMark))
    return Error::success();
  return createStringError("'" + path +
                           "' was not written by QuantOpt; move "
                           "it, or choose another name for the output");
}

/// Whether there is a library at `path` that names a file of weights.
static bool hasWeightsFile(StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  auto library = llvm::MemoryBuffer::getFile(path);
  return library &&
         (*library)->getBuffer().contains(
             (llvm::sys::path::filename(path) + kWeightsSuffix).str());
}

static Error write(Library library, StringRef path, const Target &target) {
  TemporaryFile generated;
  if (Error error = generateCode(library,
                                 path.ends_with(".s")
                                     ? llvm::CodeGenFileType::AssemblyFile
                                     : llvm::CodeGenFileType::ObjectFile,
                                 generated))
    return error;
  Expected<std::string> code = path.ends_with(".so")
                                   ? linkLibrary(generated.path, target.triple)
                                   : generated.read();
  if (!code)
    return code.takeError();
  SmallVector<OutputFile, 3> files;
  std::string weightsPath = (path + kWeightsSuffix).str();
  bool hasStaleWeights = library.holdsWeights &&
                         llvm::sys::fs::exists(weightsPath) &&
                         hasWeightsFile(path);
  if (!library.holdsWeights)
    files.push_back({weightsPath, std::move(library.weights)});
  files.push_back(
      {path.str(), std::move(*code), /*isExecutable=*/path.ends_with(".so")});
  files.push_back({getHeaderPath(path), makeHeader(library.interface, target)});
  if (Error error = writeFiles(files))
    return error;
  if (hasStaleWeights)
    if (std::error_code error = llvm::sys::fs::remove(weightsPath))
      return llvm::createFileError(weightsPath, error);
  return Error::success();
}

/// Whether the input of some layer leaves room for paired products.
static bool hasNarrowInputs(ModuleOp module) {
  // Weights of 4 bits take this much of a byte's range.
  constexpr int64_t kMinSpare = 15;
  WalkResult result = module.walk([](LayerOpInterface layer) {
    EncodingAttr input = layer.getInputParamsAttr();
    return input && input.getMax() - input.getMin() + kMinSpare <= UINT8_MAX
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return result.wasInterrupted();
}

LogicalResult quantopt::exportModule(ModuleOp module, StringRef path,
                                     const ExportOptions &options) {
  MLIRContext *context = module.getContext();
  Location nowhere = UnknownLoc::get(context);
  if (!llvm::is_contained({".so", ".o", ".s", ".ptx"},
                          llvm::sys::path::extension(path)))
    return emitError(nowhere, "cannot tell what to write to '")
           << path << "'; expected a name that ends in .so, .o, .s or .ptx";
  SmallVector<std::string> targets;
  if (failed(diagnose(Target::getList(options.targets).moveInto(targets),
                      context)))
    return failure();
  // Otherwise the two would have the same code.
  if (llvm::is_contained(targets, "avx512-vnni") && !hasNarrowInputs(module))
    llvm::erase(targets, "zen5");
  Target target = llvm::cantFail(Target::get(targets.front()));
  if (path.ends_with(".ptx"))
    return target.isGPU()
               ? writePTX(module, path, targets.front())
               : emitError(nowhere,
                           "a .ptx file needs a GPU target, such as sm_90");
  if (failed(diagnose(checkHeaderIsOurs(getHeaderPath(path)), context)))
    return failure();

  llvm::LLVMContext llvmContext;
  FailureOr<Library> library = Library::build(
      module, llvmContext,
      {targets,
       options.name.empty() ? llvm::sys::path::stem(path) : options.name,
       options.maxInlineBytes,
       (llvm::sys::path::filename(path) + kWeightsSuffix).str()});
  if (failed(library))
    return failure();
  return diagnose(write(std::move(*library), path, target), context);
}
