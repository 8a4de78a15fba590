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
    pm.addPass(createAnnotateAllPass({options.ranges.activations, function}));
  pm.addPass(createAnnotatePass({function}));
}

void quantopt::buildConvert(OpPassManager &pm, const QuantizeOptions &options) {
  if (options.scheme == Scheme::FP8) {
    pm.addPass(createToFP8Pass());
  } else {
    pm.addPass(createRepairPass(options.ranges));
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
      desc("A .npy or .npz file, or one file for each argument")};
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
  ListOption<std::string> overrides{*this, "overrides",
                                    desc("See --quantopt-repair")};

  /// A scheme has defaults of its own.
  QuantizeOptions get() const {
    QuantizeOptions options{
        scheme,
        {llvm::to_vector(data), llvm::to_vector(stats), function, target},
        {method, weightMethod, activations, weights, symmetric, granularity,
         headroom, powerOfTwo, minScale, percentile,
         /*strict=*/scheme == Scheme::TFLite, tables,
         llvm::to_vector(overrides), repair, minSQNR, function},
        {integerIO, integerOnly}};
    auto prefer = [](std::string &value, const Option<std::string> &flag,
                     StringRef word) {
      if (!flag.hasValue())
        value = word;
    };
    RepairPassOptions &ranges = options.ranges;
    if (scheme == Scheme::Dynamic)
      ranges.activations = "dynamic";
    if (scheme != Scheme::TFLite)
      return options;
    prefer(ranges.activations, activations, "i8");
    prefer(ranges.headroom, headroom, "none");
    if (ranges.activations == "u8") {
      prefer(ranges.weights, weights, "u8");
      prefer(ranges.granularity, granularity, "tensor");
    }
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

void quantopt::registerPasses() {
  registerTransformsPasses();
  registerCodeGenPasses();
  registerExecutionPasses();
  registerRepairPasses();
  PassPipelineRegistration<>(
      "quantopt-prepare",
      "Converts TOSA, inlines calls, folds batch norm and evaluates constants",
      buildPrepare);
  auto registerStage = [](StringRef name, StringRef summary,
                          decltype(buildQuantize) *build) {
    PassPipelineRegistration<QuantizeFlags>(
        name, summary, [build](OpPassManager &pm, const QuantizeFlags &flags) {
          build(pm, flags.get());
        });
  };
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
