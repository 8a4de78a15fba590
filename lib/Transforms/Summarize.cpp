//===- Summarize.cpp - One line on what quantization did ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SUMMARIZEPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

int64_t quantopt::countConstantBytes(ModuleOp module) {
  int64_t bytes = 0;
  module.walk([&](arith::ConstantOp op) {
    if (auto elements = dyn_cast<ElementsAttr>(op.getValue());
        elements && !elements.isSplat())
      bytes += elements.getNumElements() *
               static_cast<int64_t>(getElementSize(elements.getElementType()));
  });
  return bytes;
}

static std::string formatSize(int64_t bytes) {
  auto size = static_cast<double>(bytes);
  return size < 1e6 ? llvm::formatv("{0:F1} kB", size / 1e3).str()
                    : llvm::formatv("{0:F1} MB", size / 1e6).str();
}

static std::string describeSamples(int64_t count) {
  constexpr int64_t kFew = 8;
  if (count >= kFew)
    return llvm::formatv(" from {0} samples", count);
  return llvm::formatv(
      " from only {0} distinct sample{1} (it may be much worse on others)",
      count, count == 1 ? "" : "s");
}

static std::string describeChoices(ModuleOp module) {
  auto changed =
      module->getAttrOfType<FloatAttr>(QuantOptDialect::kChangedChoicesAttr);
  if (!changed)
    return "";
  auto divergence =
      module->getAttrOfType<FloatAttr>(QuantOptDialect::kDivergenceAttr);
  double percent = 100 * changed.getValueAsDouble();
  if (!divergence)
    return llvm::formatv("; {0:F1}% of the labels change", percent);
  return llvm::formatv(
      "; the top choice changes {0:F1}% of the time (KL divergence {1:F4})",
      percent, divergence.getValueAsDouble());
}

namespace {

struct SummarizePass : quantopt::impl::SummarizePassBase<SummarizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    int64_t numLayers = 0, numInt8 = 0, numFP8 = 0;
    module.walk([&](Operation *op) {
      auto layer = dyn_cast<LayerOpInterface>(op);
      if (!layer && !matchContraction(op))
        return;
      // An FP8 layer may leave part of its work to a float product.
      auto name = op->getAttrOfType<StringAttr>(QuantOptDialect::kNameAttr);
      numLayers += !name || llvm::none_of(op->getUsers(), [&](Operation *user) {
        return isa<LayerOpInterface>(user) &&
               cast<LayerOpInterface>(user).getName() == name.getValue();
      });
      if (layer && getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
          getElementTypeOrSelf(layer.getWeights()).isInteger(8))
        ++(layer.isFP8() ? numFP8 : numInt8);
    });
    std::string line = llvm::formatv(
        "{0} of {1} layers in {2}, {3} of constants, ",
        numFP8 ? numFP8 : numInt8, numLayers, numFP8 ? "FP8" : "int8",
        formatSize(countConstantBytes(module)));

    auto sqnr = module->getAttrOfType<FloatAttr>(QuantOptDialect::kSQNRAttr);
    line +=
        sqnr ? llvm::formatv("output SQNR {0:F1} dB", sqnr.getValueAsDouble())
                   .str()
             : "output error not measured";
    if (auto samples = module->getAttrOfType<IntegerAttr>(
            QuantOptDialect::kNumSamplesAttr))
      line += describeSamples(samples.getValue().getSExtValue());

    Location nowhere = UnknownLoc::get(&getContext());
    auto budget =
        module->getAttrOfType<FloatAttr>(QuantOptDialect::kMinSQNRAttr);
    if (sqnr && budget && sqnr.getValueAsDouble() < budget.getValueAsDouble())
      emitWarning(nowhere, line)
          << llvm::formatv(", which misses min-sqnr={0:F1}: the model may "
                           "answer differently",
                           budget.getValueAsDouble())
                 .str()
          << describeChoices(module);
    else
      emitRemark(nowhere, line) << describeChoices(module);
    markAllAnalysesPreserved();
  }
};

} // namespace
