//===- Registration.cpp - The dialects, the passes and the pipelines ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Pipelines/FixedPoint.h"
#include "QuantOpt/Pipelines/Pipelines.h"

#include "QuantOpt/CodeGen/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::quantopt;

void quantopt::registerDialects(DialectRegistry &registry) {
  registry.insert<QuantOptDialect>();
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

namespace {

using desc = llvm::cl::desc;

struct ToIntegerFlags : PassPipelineOptions<ToIntegerFlags> {
  Option<bool> integerIO{
      *this, "integer-io",
      desc("Have quantized arguments and results be their codes")};
  Option<bool> integerOnly{*this, "integer-only",
                           desc("Leave no floating-point arithmetic")};
  Option<bool> ifPrequantized{
      *this, "if-prequantized",
      desc("Do nothing unless another tool has quantized the module, and it "
           "has no layer yet")};
};

struct ToLinalgFlags : PassPipelineOptions<ToLinalgFlags> {
  Option<bool> quantTypes{*this, "quant-types",
                          desc("Write float contractions of upstream's quant "
                               "types, in place of integer ones")};
};

struct ToTosaFlags : PassPipelineOptions<ToTosaFlags> {
  ToTosaOptions defaults;

  Option<int64_t> batch{*this, "batch",
                        desc("The size of a dynamic first axis"),
                        llvm::cl::init(defaults.batch)};
  Option<bool> integerOnly{*this, "integer-only",
                           desc("Report an op that needs floating point")};
};

struct PackFlags : PassPipelineOptions<PackFlags> {
  PackOptions defaults;

  Option<std::string> target{*this, "target", desc("The CPU or GPU to run on"),
                             llvm::cl::init(defaults.target)};
  Option<unsigned> denseBits{*this, "nbits-in-non-outlier",
                             desc("See --quantopt-pack-weights"),
                             llvm::cl::init(defaults.denseBits)};
  Option<bool> remarks{*this, "remarks", desc("See --quantopt-pack-weights")};
};

struct EmitFlags : PassPipelineOptions<EmitFlags> {
  BackEndOptions defaults;

  Option<std::string> target{*this, "target", desc("The CPU or GPU to run on"),
                             llvm::cl::init(defaults.target)};
  Option<std::string> name{*this, "name", desc("See --quantopt-link-runtime"),
                           llvm::cl::init(defaults.name)};
  Option<bool> batches{*this, "batches", desc("See --quantopt-link-runtime"),
                       llvm::cl::init(defaults.batches)};
  Option<bool> profile{*this, "profile", desc("See --quantopt-emit-kernels")};
};

struct LoweringFlags : PassPipelineOptions<LoweringFlags> {
  BackEndOptions defaults;

  Option<std::string> target{*this, "target", desc("The CPU or GPU to run on")};
  Option<std::string> name{*this, "name",
                           desc("The prefix of the exported symbols"),
                           llvm::cl::init(defaults.name)};
  Option<bool> observe{
      *this, "observe",
      desc("Keep calibrate ops, which will call quantopt_observe, or on a GPU "
           "quantopt_observe_table")};

  BackEndOptions get(StringRef defaultTarget) const {
    return {target.empty() ? defaultTarget.str() : target.getValue(), name,
            observe};
  }
};

struct GPULoweringFlags : LoweringFlags {
  Option<bool> ptx{*this, "ptx", desc("Replace the gpu.module with its PTX"),
                   llvm::cl::init(true)};
};

} // namespace

using BuildFn = void (*)(OpPassManager &, const QuantizeOptions &);

/// Registers a pipeline that takes some groups of the options of quantization.
/// Unlike `PassPipelineRegistration`, this can refuse a combination of them.
static void registerWithOptions(StringRef name, StringRef summary,
                                const SmallVector<OptionGroup> &groups,
                                BuildFn build) {
  registerPassPipeline(
      name, summary,
      [=](OpPassManager &pm, StringRef text,
          function_ref<LogicalResult(const Twine &)> fail) {
        llvm::Expected<QuantizeOptions> options =
            PipelineFlags(groups).read(text);
        if (!options)
          return fail(toString(options.takeError()));
        build(pm, *options);
        return success();
      },
      [=](function_ref<void(const mlir::detail::PassOptions &)> describe) {
        describe(PipelineFlags(groups));
      });
}

static void registerPreparation() {
  PassPipelineRegistration<>(
      "quantopt-prepare",
      "Converts TOSA, inlines calls, folds batch norm and evaluates constants",
      [](OpPassManager &pm) {
        buildAsGuest(pm, [](OpPassManager &own) { buildPrepare(own); });
      });
  PassPipelineRegistration<>(
      "quantopt-normalize",
      "Imports, and brings linalg ops to the forms that passes match",
      [](OpPassManager &pm) { buildAsGuest(pm, buildNormalize); });
}

static void registerQuantization() {
  auto all = llvm::to_vector(PipelineFlags::kAllGroups);
  registerWithOptions("quantopt-quantize",
                      "Turns a float module into an integer one", all,
                      buildQuantize);
  registerWithOptions("quantopt-mark",
                      "The part of --quantopt-quantize before calibration", all,
                      buildMark);
  registerWithOptions(
      "quantopt-mark-for-samples",
      "Marks, and flags the histograms that planning on samples will not read",
      all, buildMarkForSamples);
  registerWithOptions("quantopt-convert",
                      "The part of --quantopt-quantize after calibration", all,
                      buildConvert);
  registerWithOptions(
      "quantopt-repair",
      "Plans a calibrated module, and fake-quantizes it by that plan",
      {OptionGroup::Function, OptionGroup::Repair, OptionGroup::Ranges},
      buildRepair);
  registerWithOptions("quantopt-annotate",
                      "Normalizes, and marks the operands of contractions",
                      {OptionGroup::Function},
                      [](OpPassManager &pm, const QuantizeOptions &options) {
                        buildAsGuest(pm, [&](OpPassManager &own) {
                          buildNormalize(own);
                          own.addPass(createMarkLayersPass(
                              {options.calibration.function, /*layers=*/{}}));
                        });
                      });
}

static void registerConversions() {
  PassPipelineRegistration<ToIntegerFlags>(
      "quantopt-to-integer",
      "Turns contractions of quantized operands into integer layers",
      [](OpPassManager &pm, const ToIntegerFlags &flags) {
        auto *build = flags.ifPrequantized ? buildToIntegerIfPrequantized
                                           : buildToInteger;
        buildAsGuest(pm, [&](OpPassManager &own) {
          build(own, {flags.integerIO, flags.integerOnly});
        });
      });
  PassPipelineRegistration<>(
      "quantopt-to-fp8",
      "Turns the linear layers of an annotated module into FP8 layers",
      [](OpPassManager &pm) {
        buildAsGuest(pm, [](OpPassManager &own) { buildConvertToFP8(own); });
      });
  PassPipelineRegistration<>(
      "quantopt-to-fake-quant",
      "Turns a quantized module into a float one that simulates it",
      [](OpPassManager &pm) { buildAsGuest(pm, buildToFakeQuant); });
  PassPipelineRegistration<ToLinalgFlags>(
      "quantopt-lower-to-linalg",
      "Leaves only upstream dialects, for another compiler",
      [](OpPassManager &pm, const ToLinalgFlags &flags) {
        buildAsGuest(pm, [&](OpPassManager &own) {
          buildLowerToLinalg(own, flags.quantTypes);
        });
      });
  PassPipelineRegistration<ToTosaFlags>(
      "quantopt-lower-to-tosa", "Writes a quantized module as TOSA 1.0",
      [](OpPassManager &pm, const ToTosaFlags &flags) {
        buildLowerToTosa(pm, {flags.batch, flags.integerOnly});
      });
}

static void registerBackEnd() {
  PassPipelineRegistration<PackFlags>(
      "quantopt-pack", "Packs the weights of layers for a target",
      [](OpPassManager &pm, const PackFlags &flags) {
        pm.addPass(createUpgradePass());
        buildPack(pm, {flags.target, flags.denseBits, flags.remarks});
      });
  PassPipelineRegistration<LoweringFlags>(
      "quantopt-select-kernels",
      "Reduces a module to packed layers and fused generics",
      [](OpPassManager &pm, const LoweringFlags &flags) {
        buildImport(pm);
        buildSelectKernels(pm, flags.get("host"));
      });
  PassPipelineRegistration<EmitFlags>(
      "quantopt-emit-code",
      "Emits the selected kernels, their memory and the C interface",
      [](OpPassManager &pm, const EmitFlags &flags) {
        buildEmitCode(pm, {.target = flags.target,
                           .name = flags.name,
                           .profile = flags.profile,
                           .batches = flags.batches});
      });
  PassPipelineRegistration<LoweringFlags>(
      "quantopt-lower-to-cpu", "Lowers a module to the LLVM dialect",
      [](OpPassManager &pm, const LoweringFlags &flags) {
        buildLowering(pm, flags.get("host"));
      });
  PassPipelineRegistration<GPULoweringFlags>(
      "quantopt-lower-to-gpu",
      "Lowers a module to the LLVM dialect, with its kernels as PTX",
      [](OpPassManager &pm, const GPULoweringFlags &flags) {
        buildLowering(pm, flags.get("sm_80"));
        if (flags.ptx)
          pm.addPass(createEmbedPTXPass());
      });
}

void quantopt::registerPasses() {
  registerTransformsPasses();
  registerConversionPasses();
  registerCodeGenPasses();
  registerExecutionPasses();
  registerQuantizePasses();
  registerPreparation();
  registerQuantization();
  registerConversions();
  registerBackEnd();
}
