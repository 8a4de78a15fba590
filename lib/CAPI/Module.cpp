//===- Module.cpp - Modules in the C API ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/Migration.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Execution/Export.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::quantopt;

// A thread pool for each model would cost more than it saves, and would not
// survive a fork.
Workspace::Workspace() : context(MLIRContext::Threading::DISABLED) {
  static std::once_flag registered;
  std::call_once(registered, registerPasses);
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
}

QuantOptError *Workspace::run(function_ref<LogicalResult()> action,
                              std::string *warnings) {
  std::scoped_lock lock(mutex);
  std::string text;
  llvm::raw_string_ostream os(text);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    // A model may have hundreds of layers, and the report lists them.
    if (llvm::any_of(diagnostic.getMetadata(), [](DiagnosticArgument &tag) {
          return tag.getKind() ==
                     DiagnosticArgument::DiagnosticArgumentKind::String &&
                 tag.getAsString() == kDetailTag;
        }))
      return;
    if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
      os << "remark: ";
    if (auto loc = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
        loc && loc.getLine() > 0)
      os << loc.getFilename().getValue() << ':' << loc.getLine() << ':'
         << loc.getColumn() << ": ";
    os << diagnostic << '\n';
  });
  LogicalResult result = action();
  std::erase_if(uses, [](const auto &names) { return names.expired(); });
  freeResources(&context, [&](StringRef name) {
    return numPlanners == 0 && llvm::none_of(uses, [&](const auto &use) {
             auto names = use.lock();
             return names && names->contains(name);
           });
  });
  if (QuantOptError *error = changes->takeError())
    return error;
  if (failed(result))
    return new QuantOptError{StringRef(text).rtrim().str()};
  if (warnings)
    *warnings += text;
  return nullptr;
}

QuantOptError *quantopt::wrapError(llvm::Error error) {
  return error ? new QuantOptError{toString(std::move(error))} : nullptr;
}

const char *quantoptErrorGetMessage(const QuantOptError *error) {
  return error->message.c_str();
}

void quantoptErrorDestroy(QuantOptError *error) { delete error; }

QuantOptError *
QuantOptModule::create(const std::shared_ptr<Workspace> &workspace,
                       function_ref<OwningOpRef<ModuleOp>()> build,
                       QuantOptModule **result) {
  QuantOptModule module{workspace, {}, {}};
  QuantOptError *error = workspace->run(
      [&] {
        module.op = build();
        if (!module.get())
          return failure();
        storeResources(&workspace->context);
        module.resources =
            std::make_shared<llvm::StringSet<>>(listResources(module.get()));
        workspace->uses.push_back(module.resources);
        return success();
      },
      &module.warnings);
  *result = error ? nullptr : new QuantOptModule(std::move(module));
  return error;
}

// Upstream's reader can crash on damaged bytecode, and cannot tell a damaged
// weight from a sound one. So the name of the producer, which follows the magic
// number and the version, ends in a checksum of the rest of the file.
static constexpr StringLiteral kProducer = "QuantOpt xxh3=";
static constexpr size_t kProducerOffset = 5, kChecksumDigits = 16;
static constexpr size_t kChecksumOffset = kProducerOffset + kProducer.size();

static std::string computeChecksum(StringRef bytecode) {
  return llvm::formatv("{0:x-16}", llvm::xxh3_64bits(bytecode.substr(
                                       kChecksumOffset + kChecksumDigits)));
}

static bool isDamaged(StringRef contents) {
  return contents.starts_with("ML\xEFR") &&
         contents.substr(kProducerOffset).starts_with(kProducer) &&
         contents.substr(kChecksumOffset, kChecksumDigits) !=
             computeChecksum(contents);
}

/// In the generic form, a whole model would pass for foreign ops.
static LogicalResult refuseStableHLO(ModuleOp module) {
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    if (!llvm::is_contained({"stablehlo", "chlo"},
                            op->getName().getDialectNamespace()))
      return success();
    return emitError(op->getLoc(), "'")
           << op->getName() << "' has to be converted to linalg first";
  });
  return failure(result.wasInterrupted());
}

static QuantOptError *parse(std::unique_ptr<llvm::MemoryBuffer> buffer,
                            QuantOptModule **result) {
  if (isDamaged(buffer->getBuffer()))
    return new QuantOptError{
        ("'" + buffer->getBufferIdentifier() +
         "' is damaged or cut short: its checksum does not match")
            .str()};
  auto workspace = std::make_shared<Workspace>();
  // A parser that shares the buffer leaves the resources of bytecode in it.
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(buffer), SMLoc());
  return QuantOptModule::create(
      workspace,
      [&]() -> OwningOpRef<ModuleOp> {
        auto module = parseSourceFile<ModuleOp>(sources, &workspace->context);
        if (!module || failed(refuseStableHLO(*module)) ||
            failed(upgradeAndVerify(*module)))
          return nullptr;
        return module;
      },
      result);
}

QuantOptError *quantoptModuleParse(const char *data, size_t size,
                                   QuantOptModule **result) {
  return parse(copyAligned({data, size}, "<text>"), result);
}

QuantOptError *quantoptModuleLoad(const char *path, QuantOptModule **result) {
  auto buffer = readFile(path);
  if (!buffer)
    return wrapError(buffer.takeError());
  return parse(std::move(*buffer), result);
}

void quantoptModuleDestroy(QuantOptModule *module) { delete module; }

QuantOptError *quantoptModuleTransform(const QuantOptModule *module,
                                       const char *pipeline,
                                       QuantOptModule **result) {
  auto transform = [&]() -> OwningOpRef<ModuleOp> {
    MLIRContext *context = &module->workspace->context;
    auto pm = PassManager::on<ModuleOp>(context);
    std::string problem;
    llvm::raw_string_ostream os(problem);
    if (failed(parsePassPipeline(pipeline, pm, os))) {
      emitError(UnknownLoc::get(context), StringRef(problem).trim());
      return {};
    }
    OwningOpRef<ModuleOp> copy = module->get().clone();
    return succeeded(pm.run(*copy)) ? std::move(copy) : nullptr;
  };
  return QuantOptModule::create(module->workspace, transform, result);
}

const char *quantoptModuleGetWarnings(const QuantOptModule *module) {
  return module->warnings.c_str();
}

double quantoptModuleGetSQNR(const QuantOptModule *module) {
  MeasurementAttr worst = findWorstMeasurement(module->get());
  return worst ? worst.getSqnr().getValueAsDouble() : NAN;
}

static QuantOptError *serialize(const QuantOptModule *module, bool asBytecode,
                                std::string &contents) {
  return module->workspace->run([&] {
    if (asBytecode) {
      writeBytecode(module->get(),
                    kProducer.str() + std::string(kChecksumDigits, '0'),
                    contents);
      contents.replace(kChecksumOffset, kChecksumDigits,
                       computeChecksum(contents));
    } else {
      auto borrowed = borrowResources(module->get());
      llvm::raw_string_ostream os(contents);
      module->get().print(os); // Unlike `<<`, this includes the resources.
    }
    return success();
  });
}

OwningOpRef<ModuleOp> QuantOptModule::copyInto(MLIRContext *context) const {
  std::string bytecode;
  if (std::unique_ptr<QuantOptError> error{
          serialize(this, /*asBytecode=*/true, bytecode)}) {
    emitError(UnknownLoc::get(context), error->message);
    return {};
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(copyAligned(bytecode, "<module>"), SMLoc());
  return parseSourceFile<ModuleOp>(sources, context);
}

QuantOptError *quantoptModulePrint(const QuantOptModule *module,
                                   bool asBytecode,
                                   QuantOptTextCallback callback,
                                   void *userData) {
  std::string text;
  QuantOptError *error = serialize(module, asBytecode, text);
  if (!error)
    callback(text.data(), text.size(), userData);
  return error;
}

QuantOptError *quantoptModuleSave(const QuantOptModule *module,
                                  const char *path, bool asBytecode) {
  OutputFile file{path, ""};
  QuantOptError *error = serialize(module, asBytecode, file.contents);
  return error ? error : wrapError(writeFiles(file));
}

QuantOptError *quantoptWriteFile(const char *path, const char *data,
                                 size_t size) {
  return wrapError(writeFiles(OutputFile{path, {data, size}}));
}

QuantOptError *quantoptModuleReport(const QuantOptModule *quantized,
                                    const QuantOptModule *annotated,
                                    const char *function, const char *target,
                                    QuantOptTextCallback callback,
                                    void *userData) {
  // The two may have been loaded apart, and have to meet in one context.
  bool isForeign = quantized->workspace != annotated->workspace;
  std::string bytecode;
  if (isForeign)
    if (QuantOptError *error =
            serialize(quantized, /*asBytecode=*/true, bytecode))
      return error;
  FailureOr<std::string> report;
  QuantOptError *error = annotated->workspace->run([&] {
    llvm::SourceMgr sources;
    sources.AddNewSourceBuffer(
        copyAligned(std::exchange(bytecode, {}), "<quantized>"), SMLoc());
    OwningOpRef<ModuleOp> copy =
        isForeign
            ? parseSourceFile<ModuleOp>(sources, &annotated->workspace->context)
            : OwningOpRef<ModuleOp>(quantized->get().clone());
    if (copy)
      report = makeReport(*copy, annotated->get(), function, target);
    return LogicalResult(report);
  });
  if (!error)
    callback(report->data(), report->size(), userData);
  return error;
}

void quantoptSetProgressCallback(QuantOptProgressCallback callback,
                                 void *userData) {
  auto forward = [=](StringRef step, size_t done, size_t total) {
    return callback(step.str().c_str(), done, total, userData);
  };
  setProgressHandler(callback ? ProgressHandler(forward) : nullptr);
}

void quantoptDescribeOptions(QuantOptTextCallback callback, void *userData) {
  std::string text;
  llvm::raw_string_ostream(text)
      << llvm::json::Value(QuantizeOptions::describe());
  callback(text.data(), text.size(), userData);
}

QuantOptError *quantoptGetSampleUse(const char *options,
                                    QuantOptSampleUse *result) {
  llvm::Expected<QuantizeOptions> parsed = QuantizeOptions::parse(options);
  if (parsed)
    *result = static_cast<QuantOptSampleUse>(parsed->getSampleUse());
  return wrapError(parsed.takeError());
}

QuantOptError *quantoptCheckTargets(const char *targets) {
  return wrapError(Target::getList(targets).takeError());
}

QuantOptError *quantoptModuleExport(const QuantOptModule *module,
                                    const char *path, const char *target) {
  // A checkpoint that has changed must show before any file is replaced.
  QuantOptError *error = module->workspace->run([&] {
    module->get().walk(
        [](arith::ConstantOp op) { (void)ConstantData::get(op.getValue()); });
    return success();
  });
  if (error)
    return error;
  return module->workspace->run(
      [&] { return exportModule(module->get(), path, {target}); });
}
