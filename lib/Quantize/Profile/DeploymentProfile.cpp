//===- DeploymentProfile.cpp - What a runtime allows, and at what cost ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeploymentProfile.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr std::pair<StringLiteral, StringLiteral> kBuiltIn[] = {
#include "Profiles.inc"
};

/// The costs at each `Level`, where a profile gives none. A wide layer runs in
/// float, but its weights keep a quarter of their size. A float convolution
/// also keeps its neighbours from being fused.
static constexpr double kProductCosts[] = {1, 1.5, 2.25, 3},
                        kConvCosts[] = {1, 1.5, 9, 12};
/// Paired products save a quarter of the multiplications, and add some sums.
static constexpr double kPairedCost = 0.8;

Operators quantopt::getOperatorKind(const Contraction &layer) {
  if (!layer.isConv())
    return isKnownAtCompileTime(layer.weights.get()) ? Operators::linear
                                                     : Operators::matmul;
  return layer.groups > 1 && layer.getGroupChannels() == 1
             ? Operators::depthwise
             : Operators::conv;
}

SmallVector<StringRef> DeploymentProfile::listBuiltIn() {
  return llvm::to_vector_of<StringRef>(llvm::make_first_range(kBuiltIn));
}

FailureOr<DeploymentProfile> DeploymentProfile::read(StringRef deploy,
                                                     MLIRContext *context) {
  StringRef text;
  for (auto [name, own] : kBuiltIn)
    text = name == deploy ? own : text;
  std::unique_ptr<llvm::MemoryBuffer> file;
  if (text.empty() &&
      failed(diagnose(readFile(deploy).moveInto(file), context)))
    return failure();
  // `parseAttribute` would print its errors, and not report them.
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      ("module attributes {" + QuantOptDialect::kProfileAttr + " =" +
       (file ? file->getBuffer() : text) + "\n} {}")
          .str(),
      context, deploy);
  if (!module)
    return failure();
  return DeploymentProfile{of(*module)};
}

FailureOr<DeploymentProfile> DeploymentProfile::get(StringRef deploy,
                                                    ModuleOp module) {
  if (of(module) &&
      (deploy == "native" || !llvm::is_contained(listBuiltIn(), deploy)))
    return DeploymentProfile{of(module)};
  return read(deploy, module.getContext());
}

DeploymentProfile DeploymentProfile::without(Features features,
                                             bool dropsWordSums) const {
  return {ProfileAttr::get(getContext(), getOperators(), getSharedScales(),
                           bitEnumClear(getFeatures(), features),
                           getActivations(), getWeights(), getZeroPoints(),
                           getGranularity(), getPowerOfTwo(), getAccumulator(),
                           getWideInput(), getWideAccumulator(),
                           dropsWordSums ? WordSums::none : getWordSums(),
                           getGroupBits(), getGroupSizes(), getLinearCosts(),
                           getConvCosts(), getMatmulCosts(), getWeightCost())};
}

bool DeploymentProfile::allowsGroups(bool areIntegers, CodeType type,
                                     int64_t size) const {
  auto isListed = [](DenseI64ArrayAttr values, int64_t value) {
    return !values || llvm::is_contained(values.asArrayRef(), value);
  };
  return has(!areIntegers    ? Features::float_groups
             : type.isSigned ? Features::groups
                             : Features::unsigned_groups) &&
         isListed(getGroupBits(), type.bits) && isListed(getGroupSizes(), size);
}

std::optional<CodeType>
DeploymentProfile::getWideType(const Contraction &layer) const {
  if (!getWideInput())
    return std::nullopt;
  CodeType type = *CodeType::parse(getWideInput());
  // The weights take 8 of a product's bits.
  auto largestProduct = static_cast<uint64_t>(
      llvm::maxIntN(getWideAccumulator()) / layer.getDepth());
  type.bits =
      std::clamp(llvm::Log2_64(largestProduct + 1), 16u, type.bits + 8) - 8;
  if (type.bits == 8 || !allows(getActivations(), type))
    return std::nullopt;
  return type;
}

/// Whatever its zero point, an input is never more than its span from it.
int64_t DeploymentProfile::getMaxWeightSum(CodeType input) const {
  return llvm::maxIntN(getAccumulator()) / (input.max() - input.min());
}

bool DeploymentProfile::canSum(int64_t depth, CodeType input,
                               CodeType weights) const {
  // A dynamic depth is checked against 32 bits when the model runs.
  return ShapedType::isDynamic(depth)
             ? getAccumulator() >= 32
             : depth <=
                   getMaxWeightSum(input) / (weights.max() - weights.min());
}

std::optional<Runs> DeploymentProfile::getWeightBound(const Contraction &layer,
                                                      CodeType input,
                                                      CodeType weights) const {
  if (getWordSums() == WordSums::none || !weights.isSigned)
    return std::nullopt;
  int64_t channels = layer.getGroupChannels();
  if (getWordSums() == WordSums::runs)
    return input.bits <= 8 && weights.bits <= 8 && needsHeadroom(layer)
               ? std::optional(Runs::getLongest(channels))
               : std::nullopt;
  // On AVX2, ONNX Runtime sums pairs in all but depthwise layers.
  if (layer.groups > 1 && channels == 1 &&
      layer.groups == layer.weights.getLayerShape().back())
    return std::nullopt;
  // Runtimes differ in what they pair with a tap's odd channel.
  return Runs{.steps = 1, .isUnordered = channels % 2 == 1};
}

double DeploymentProfile::predictCost(const Contraction &layer, Level level,
                                      Workload work) const {
  bool isConv = work.weightsRead > 0 && layer.isConv();
  DenseF64ArrayAttr given = work.weightsRead == 0 ? getMatmulCosts()
                            : isConv              ? getConvCosts()
                                                  : getLinearCosts();
  ArrayRef<double> byLevel =
      given ? given.asArrayRef()
            : ArrayRef(isConv ? kConvCosts : kProductCosts);
  return (work.products + getWeightCost() * work.weightsRead) *
         (level == Level::Paired ? kPairedCost * byLevel.front()
                                 : byLevel[static_cast<int>(level)]);
}
