//===- Options.h - The options of quantization ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_OPTIONS_H
#define QUANTOPT_QUANTIZE_OPTIONS_H

#include "mlir/Pass/Pass.h"
#include "llvm/Support/JSON.h"

namespace mlir::quantopt {

enum class Scheme : uint8_t { Int8, Dynamic, TFLite, FP8 };
enum class SampleUse : uint8_t { Never, Optional, Required };

/// The options that one pass takes together.
enum class OptionGroup : uint8_t {
  Samples,
  Function,
  Pipeline,
  Repair,
  Ranges
};

/// `Options.def` describes the members.
struct QuantizeOptions {
  using Strings = SmallVector<std::string>;

  /// Takes the defaults of the scheme, some of which follow the type of the
  /// `activations`.
  explicit QuantizeOptions(Scheme scheme = Scheme::Int8,
                           StringRef activations = {});

  /// Parses options as a pipeline has them between its braces, and checks them.
  static llvm::Expected<QuantizeOptions> parse(StringRef text);
  /// Lists the name, the default and the help of each option.
  static llvm::json::Array describe();

  bool isScheme(Scheme which) const;
  /// Whether an exporter will write the model in another runtime's format.
  bool isForExport() const {
    return llvm::is_contained({"onnx", "tflite", "safetensors"},
                              StringRef(deploy));
  }
  /// Whether missing `minSQNR` is an error.
  bool requiresSQNR() const { return hasOwnSQNR && minSQNR > 0 && !bestEffort; }
  SampleUse getSampleUse() const;
  bool takesStatistics() const {
    return getSampleUse() == SampleUse::Required ||
           (getSampleUse() == SampleUse::Optional && !calibration.data.empty());
  }

  struct {
#define CALIBRATION_OPTION(GROUP, TYPE, MEMBER, DEFAULT, NAME, HELP)           \
  TYPE MEMBER = DEFAULT;
#include "QuantOpt/Quantize/Options.def"
  } calibration;
#define OPTION(GROUP, TYPE, MEMBER, DEFAULT, NAME, HELP) TYPE MEMBER = DEFAULT;
#include "QuantOpt/Quantize/Options.def"

  /// Whether the user has given `minSQNR`, and `minInt8`.
  bool hasOwnSQNR = false, hasOwnMinInt8 = false;
};

/// Gives a pass or a pipeline a flag for each option in some groups.
class OptionFlags {
public:
  OptionFlags(Pass &owner, ArrayRef<OptionGroup> groups,
              const QuantizeOptions &initial);
  OptionFlags(mlir::detail::PassOptions &owner, ArrayRef<OptionGroup> groups);

  /// Copies the flags that were given.
  void applyTo(QuantizeOptions &options) const;
  /// Applies them to the defaults of their scheme. Refuses any that the scheme
  /// would ignore.
  llvm::Expected<QuantizeOptions> resolve() const;

private:
  struct Flag {
    OptionGroup group;
    StringRef name;
    std::function<bool()> isGiven;
    /// Returns whether that changed the option.
    std::function<bool(QuantizeOptions &)> copyTo;
  };

  template <typename Owner>
  void addFlags(Owner &owner, ArrayRef<OptionGroup> groups,
                QuantizeOptions initial);
  bool isGiven(StringRef name) const;

  std::vector<Flag> flags;
};

/// The flags of a pipeline.
struct PipelineFlags : PassPipelineOptions<PipelineFlags> {
  static constexpr OptionGroup kAllGroups[] = {
      OptionGroup::Samples, OptionGroup::Function, OptionGroup::Pipeline,
      OptionGroup::Repair, OptionGroup::Ranges};

  explicit PipelineFlags(ArrayRef<OptionGroup> groups = kAllGroups)
      : flags(*this, groups) {}
  /// Can be called once.
  llvm::Expected<QuantizeOptions> read(StringRef text);

  OptionFlags flags;
};

/// Adds `options`, and flags for those of `Groups`, to the generated base of a
/// pass.
template <typename Base, OptionGroup... Groups>
struct WithOptions : Base {
  explicit WithOptions(QuantizeOptions given = QuantizeOptions())
      : options(std::move(given)), flags(*this, {Groups...}, options) {}
  WithOptions(const WithOptions &other)
      : Base(other), options(other.options),
        flags(*this, {Groups...}, options) {}

  LogicalResult initialize(MLIRContext *) override {
    flags.applyTo(options);
    return success();
  }

  QuantizeOptions options;
  OptionFlags flags;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_OPTIONS_H
