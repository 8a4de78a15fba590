//===- Pipelines.cpp - The passes, composed -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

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

QuantizeOptions::QuantizeOptions(Scheme scheme, StringRef activations)
    : scheme(scheme) {
  if (scheme == Scheme::Dynamic)
    ranges.activations = "dynamic";
  if (scheme == Scheme::TFLite) {
    ranges.strict = true;
    ranges.activations = "i8";
    ranges.headroom = "none";
    if (activations == "u8") {
      ranges.weights = "u8";
      ranges.granularity = "tensor";
    }
  }
  if (!activations.empty())
    ranges.activations = activations;
}

void quantopt::buildPrepare(OpPassManager &pm) {
  buildFrontEnd(pm);
  pm.addPass(createFoldBatchNormPass());
  pm.addPass(createEvaluateConstantsPass());
  pm.addPass(createCSEPass());
}

void quantopt::buildMark(OpPassManager &pm, const QuantizeOptions &options) {
  buildPrepare(pm);
  const std::string &function = options.calibration.function;
  if (options.scheme == Scheme::TFLite)
    pm.addPass(createAnnotateAllPass({function}));
  pm.addPass(createAnnotatePass({function}));
}

void quantopt::buildConvert(OpPassManager &pm, const QuantizeOptions &options) {
  if (options.scheme == Scheme::FP8) {
    pm.addPass(createToFP8Pass());
  } else {
    RepairPassOptions ranges = options.ranges;
    ranges.function = options.calibration.function;
    ranges.integerIO = options.integers.integerIO;
    ranges.integerOnly = options.integers.integerOnly;
    pm.addPass(createRepairPass(ranges));
    pm.addPass(createToIntegerPass(options.integers));
  }
  // Lookup tables are constants that floats compute.
  if (options.integers.integerOnly)
    pm.addPass(createEvaluateConstantsPass());
  pm.addPass(createSummarizePass());
}

void quantopt::buildQuantize(OpPassManager &pm,
                             const QuantizeOptions &options) {
  buildMark(pm, options);
  CalibratePassOptions calibration = options.calibration;
  calibration.keepSamples = true;
  if (options.scheme != Scheme::FP8 &&
      (options.scheme != Scheme::Dynamic || !options.calibration.data.empty()))
    pm.addPass(createCalibratePass(calibration));
  buildConvert(pm, options);
}

void quantopt::registerDialects(DialectRegistry &registry) {
  registry.insert<QuantOptDialect>();
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

namespace {

/// The passes own the defaults.
struct QuantizeFlags : PassPipelineOptions<QuantizeFlags> {
  RepairPassOptions defaults;
  using desc = llvm::cl::desc;

  ListOption<std::string> data{
      *this, "data",
      desc(
          "A .npy or .npz file or a folder of them, or one for each argument")};
  ListOption<std::string> stats{
      *this, "stats",
      desc("The statistics file to write with data, or those to read without")};
  Option<std::string> function{
      *this, "function",
      desc("The function to quantize, if there are several")};

  Option<std::string> target{
      *this, "target",
      desc("Where the samples run: a CPU, or a GPU such as sm_90"),
      llvm::cl::init("host")};
  Option<Scheme> scheme{
      *this, "scheme", desc("What the layers become"),
      llvm::cl::init(Scheme::Int8),
      llvm::cl::values(
          clEnumValN(Scheme::Int8, "int8",
                     "Integers, with ranges from samples"),
          clEnumValN(Scheme::Dynamic, "dynamic",
                     "Linear layers in int8, with a range for "
                     "each token; needs no samples"),
          clEnumValN(Scheme::TFLite, "tflite",
                     "Every tensor in integers, by the rules of TFLite"),
          clEnumValN(Scheme::FP8, "fp8",
                     "Block-scaled FP8; needs no samples"))};

  template <typename T>
  Option<T> rangeOption(StringRef name, const T &initial) {
    return {*this, name, desc("See --quantopt-repair"),
            llvm::cl::init(initial)};
  }
  Option<std::string> method = rangeOption("method", defaults.method);
  Option<std::string> weightMethod =
      rangeOption("weight-method", defaults.weightMethod);
  Option<std::string> activations =
      rangeOption("activations", defaults.activations);
  Option<std::string> weights = rangeOption("weights", defaults.weights);
  Option<bool> symmetric = rangeOption("symmetric", defaults.symmetric);
  Option<std::string> granularity =
      rangeOption("granularity", defaults.granularity);
  Option<std::string> headroom = rangeOption("headroom", defaults.headroom);
  Option<bool> powerOfTwo = rangeOption("power-of-two", defaults.powerOfTwo);
  Option<double> minScale = rangeOption("min-scale", defaults.minScale);
  Option<double> percentile = rangeOption("percentile", defaults.percentile);
  Option<bool> integerIO{*this, "integer-io",
                         desc("See --quantopt-to-integer")};
  Option<bool> integerOnly{*this, "integer-only",
                           desc("See --quantopt-to-integer")};
  Option<bool> tables = rangeOption("tables", defaults.tables);
  Option<bool> repair = rangeOption("repair", defaults.repair);
  Option<double> minSQNR = rangeOption("min-sqnr", defaults.minSQNR);
  Option<double> minInt8 = rangeOption("min-int8", defaults.minInt8);
  ListOption<std::string> overrides{*this, "overrides",
                                    desc("See --quantopt-repair")};
  ListOption<std::string> outputs{*this, "outputs",
                                  desc("See --quantopt-repair")};

  /// Refuses an option that the scheme would ignore.
  llvm::Expected<QuantizeOptions> get() const {
    QuantizeOptions options(
        scheme, activations.hasValue() ? activations.getValue() : "");
    options.calibration = {llvm::to_vector(data), llvm::to_vector(stats),
                           function, target};
    RepairPassOptions &ranges = options.ranges;
    ranges.overrides = llvm::to_vector(overrides);
    ranges.outputs = llvm::to_vector(outputs);

    StringRef given = overrides.empty() ? "" : "overrides";
    if (!outputs.empty())
      given = "outputs";
    auto copy = [&](auto &value, const auto &flag) {
      if (flag.hasValue() && value != flag.getValue())
        given = flag.getArgStr();
      if (flag.hasValue())
        value = flag.getValue();
    };
    copy(ranges.method, method);
    copy(ranges.weightMethod, weightMethod);
    copy(ranges.weights, weights);
    copy(ranges.symmetric, symmetric);
    copy(ranges.granularity, granularity);
    copy(ranges.headroom, headroom);
    copy(ranges.powerOfTwo, powerOfTwo);
    copy(ranges.minScale, minScale);
    copy(ranges.percentile, percentile);
    copy(ranges.tables, tables);
    copy(ranges.repair, repair);
    copy(ranges.minSQNR, minSQNR);
    copy(ranges.minInt8, minInt8);
    // A budget that the user has set is met at any price, unless that is set
    // too.
    if (minSQNR.hasValue() && !minInt8.hasValue())
      ranges.minInt8 = 0;
    copy(options.integers.integerIO, integerIO);
    copy(options.integers.integerOnly, integerOnly);

    if (scheme != Scheme::FP8)
      given = "";
    if (activations.hasValue() &&
        (scheme == Scheme::FP8 || scheme == Scheme::Dynamic))
      given = "activations";
    if (!given.empty())
      return llvm::createStringError(
          "option '" + given + "' does not apply to scheme '" +
          (scheme == Scheme::FP8 ? "fp8" : "dynamic") + "'");
    return options;
  }
};

struct LoweringFlags : PassPipelineOptions<LoweringFlags> {
  BackEndOptions defaults;
  using desc = llvm::cl::desc;

  Option<std::string> target{*this, "target", desc("The CPU or GPU to run on")};
  Option<std::string> name{*this, "name",
                           desc("The prefix of the exported symbols"),
                           llvm::cl::init(defaults.name)};
  Option<bool> observe{*this, "observe", desc("See --quantopt-select-kernels")};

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

/// Unlike `PassPipelineRegistration`, this can refuse a combination of options.
static void registerStage(StringRef name, StringRef summary,
                          decltype(buildQuantize) *build) {
  registerPassPipeline(
      name, summary,
      [build](OpPassManager &pm, StringRef text,
              function_ref<LogicalResult(const Twine &)> fail) {
        QuantizeFlags flags;
        std::string problem;
        llvm::raw_string_ostream os(problem);
        if (failed(flags.parseFromString(text, os)))
          return fail(problem.empty()
                          ? "an option has a bad value in: " + text.str()
                          : problem);
        llvm::Expected<QuantizeOptions> options = flags.get();
        if (!options)
          return fail(toString(options.takeError()));
        build(pm, *options);
        return success();
      },
      [](function_ref<void(const mlir::detail::PassOptions &)> describe) {
        describe(QuantizeFlags());
      });
}

void quantopt::registerPasses() {
  registerTransformsPasses();
  registerCodeGenPasses();
  registerExecutionPasses();
  registerRepairPasses();
  PassPipelineRegistration<>(
      "quantopt-prepare",
      "Converts TOSA, inlines calls, folds batch norm and evaluates constants",
      buildPrepare);
  registerStage("quantopt-quantize", "Turns a float module into an integer one",
                buildQuantize);
  registerStage("quantopt-mark",
                "The part of --quantopt-quantize before calibration",
                buildMark);
  registerStage("quantopt-convert",
                "The part of --quantopt-quantize after calibration",
                buildConvert);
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
