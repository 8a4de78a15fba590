//===- Options.cpp - The options of quantization, and the schemes ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/Options.h"
#include "Profile/DeploymentProfile.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct SchemeInfo {
  StringLiteral name;
  SampleUse sampleUse;
};

} // namespace

/// In the order of `Scheme`.
static constexpr SchemeInfo kSchemes[] = {{"int8", SampleUse::Required},
                                          {"dynamic", SampleUse::Optional},
                                          {"tflite", SampleUse::Required},
                                          {"fp8", SampleUse::Never}};

static llvm::Expected<Scheme> parseScheme(StringRef name) {
  SmallVector<StringRef> names;
  for (auto [number, scheme] : llvm::enumerate(kSchemes)) {
    if (scheme.name == name)
      return static_cast<Scheme>(number);
    names.push_back(scheme.name);
  }
  return llvm::createStringError(
      "unknown scheme '" + name +
      "'; expected one of: " + llvm::join(names, ", "));
}

QuantizeOptions::QuantizeOptions(Scheme chosen, StringRef activationType)
    : scheme(kSchemes[llvm::to_underlying(chosen)].name) {
  if (chosen == Scheme::Dynamic)
    activations = "dynamic";
  if (chosen == Scheme::TFLite) {
    strict = true;
    activations = "i8";
    headroom = "none";
    if (activationType == "u8") {
      weights = "u8";
      granularity = "tensor";
    }
  }
  if (!activationType.empty())
    activations = activationType;
}

bool QuantizeOptions::isScheme(Scheme which) const {
  return scheme == kSchemes[llvm::to_underlying(which)].name;
}

SampleUse QuantizeOptions::getSampleUse() const {
  for (const SchemeInfo &info : kSchemes)
    if (info.name == scheme)
      return info.sampleUse;
  return SampleUse::Required;
}

/// Calls `visit(group, name, help, access)`, where `access` finds the option in
/// a `QuantizeOptions`.
template <typename Visitor>
static void forEachOption(const Visitor &visit) {
#define CALIBRATION_OPTION(GROUP, TYPE, MEMBER, DEFAULT, NAME, HELP)           \
  visit(OptionGroup::GROUP, NAME, HELP, [](QuantizeOptions &all) -> auto & {   \
    return all.calibration.MEMBER;                                             \
  });
#define OPTION(GROUP, TYPE, MEMBER, DEFAULT, NAME, HELP)                       \
  visit(OptionGroup::GROUP, NAME, HELP,                                        \
        [](QuantizeOptions &all) -> auto & { return all.MEMBER; });
#include "QuantOpt/Quantize/Options.def"
}

llvm::json::Array QuantizeOptions::describe() {
  QuantizeOptions defaults;
  llvm::json::Array all;
  forEachOption([&](OptionGroup, StringRef name, StringRef help, auto access) {
    llvm::json::Object entry{{"name", name}, {"help", help}};
    if constexpr (std::is_same_v<decltype(access(defaults)), Strings &>)
      entry["default"] = llvm::json::Array(access(defaults));
    else
      entry["default"] = access(defaults);
    all.push_back(std::move(entry));
  });
  return all;
}

llvm::Expected<QuantizeOptions> QuantizeOptions::parse(StringRef text) {
  return PipelineFlags().read(text);
}

//===----------------------------------------------------------------------===//
// Flags
//===----------------------------------------------------------------------===//

template <typename Owner, typename T>
static auto makeFlag(Owner &owner, StringRef name, StringRef help,
                     const T &initial) {
  if constexpr (std::is_same_v<T, QuantizeOptions::Strings>) {
    auto flag =
        std::make_shared<typename Owner::template ListOption<std::string>>(
            owner, name, llvm::cl::desc(help));
    if (!initial.empty())
      *flag = ArrayRef(initial);
    return flag;
  } else {
    return std::make_shared<typename Owner::template Option<T>>(
        owner, name, llvm::cl::desc(help), llvm::cl::init(initial));
  }
}

template <typename Owner>
void OptionFlags::addFlags(Owner &owner, ArrayRef<OptionGroup> groups,
                           QuantizeOptions initial) {
  forEachOption([&](OptionGroup group, StringRef name, StringRef help,
                    auto access) {
    if (!llvm::is_contained(groups, group))
      return;
    auto flag = makeFlag(owner, name, help, access(initial));
    auto copyTo = [flag, access](QuantizeOptions &options) {
      auto &member = access(options);
      auto old = member;
      if constexpr (std::is_same_v<decltype(old), QuantizeOptions::Strings>)
        member.assign(flag->begin(), flag->end());
      else
        member = flag->getValue();
      return member != old;
    };
    flags.push_back({group, name, [flag] { return flag->hasValue(); }, copyTo});
  });
}

OptionFlags::OptionFlags(Pass &owner, ArrayRef<OptionGroup> groups,
                         const QuantizeOptions &initial) {
  addFlags(owner, groups, initial);
}

OptionFlags::OptionFlags(mlir::detail::PassOptions &owner,
                         ArrayRef<OptionGroup> groups) {
  addFlags(owner, groups, QuantizeOptions());
}

bool OptionFlags::isGiven(StringRef name) const {
  return llvm::any_of(flags, [&](const Flag &flag) {
    return flag.name == name && flag.isGiven();
  });
}

void OptionFlags::applyTo(QuantizeOptions &options) const {
  for (const Flag &flag : flags)
    if (flag.isGiven())
      flag.copyTo(options);
  options.hasOwnSQNR |= isGiven("min-sqnr");
}

llvm::Expected<QuantizeOptions> OptionFlags::resolve() const {
  QuantizeOptions given;
  applyTo(given);
  if (!isGiven("scheme") &&
      (given.deploy == "tflite" || given.deploy == "tosa"))
    given.scheme = "tflite";
  if (!isGiven("scheme") && given.deploy == "safetensors")
    given.scheme = "dynamic";
  llvm::Expected<Scheme> scheme = parseScheme(given.scheme);
  if (!scheme)
    return scheme.takeError();

  QuantizeOptions options(*scheme,
                          isGiven("activations") ? given.activations : "");
  for (const Flag &flag : flags) {
    if (!flag.isGiven())
      continue;
    bool hasChanged = flag.copyTo(options);
    bool isForIntegers =
        flag.name != "deploy" && (flag.group == OptionGroup::Repair ||
                                  flag.group == OptionGroup::Ranges);
    if (flag.name == "activations"
            ? options.getSampleUse() != SampleUse::Required
            : hasChanged && isForIntegers && *scheme == Scheme::FP8)
      return llvm::createStringError("option '" + flag.name +
                                     "' does not apply to scheme '" +
                                     options.scheme + "'");
  }
  if (!options.calibration.stats.empty() && !options.takesStatistics())
    return llvm::createStringError("option 'stats' does not apply to scheme '" +
                                   options.scheme + "' without samples");
  if (SmallVector<StringRef> names = DeploymentProfile::listBuiltIn();
      !llvm::is_contained(names, options.deploy) &&
      !llvm::sys::fs::exists(options.deploy))
    return llvm::createStringError("unknown deploy '" + options.deploy +
                                   "'; expected " + llvm::join(names, ", ") +
                                   " or the file of a profile");
  options.hasOwnSQNR = given.hasOwnSQNR;
  options.hasOwnMinInt8 = isGiven("min-int8");
  // A budget that the user has set is met at any price, unless that is set too.
  if (options.hasOwnSQNR && !options.hasOwnMinInt8)
    options.minInt8 = 0;
  // The size is then the budget.
  if (options.bits > 0 && !options.hasOwnSQNR)
    options.minSQNR = 0;
  return options;
}

llvm::Expected<QuantizeOptions> PipelineFlags::read(StringRef text) {
  std::string problem;
  llvm::raw_string_ostream os(problem);
  if (failed(parseFromString(text, os)))
    return llvm::createStringError(
        problem.empty() ? "an option has a bad value in: " + text.str()
                        : StringRef(problem).trim().str());
  return flags.resolve();
}
