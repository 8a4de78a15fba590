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

namespace {

struct SummarizePass : quantopt::impl::SummarizePassBase<SummarizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    int64_t numLayers = 0, numInt8 = 0, numFP8 = 0;
    module.walk([&](Operation *op) {
      auto layer = dyn_cast<LayerOpInterface>(op);
      numLayers += layer || matchContraction(op);
      if (layer && getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
          getElementTypeOrSelf(layer.getWeights()).isInteger(8))
        ++(layer.isFP8() ? numFP8 : numInt8);
    });
    std::string line = llvm::formatv(
        "{0} of {1} layers in {2}, {3} of constants, ",
        numFP8 ? numFP8 : numInt8, numLayers, numFP8 ? "FP8" : "int8",
        formatSize(countConstantBytes(module)));

    Location nowhere = UnknownLoc::get(&getContext());
    auto sqnr = module->getAttrOfType<FloatAttr>(QuantOptDialect::kSQNRAttr);
    auto budget =
        module->getAttrOfType<FloatAttr>(QuantOptDialect::kMinSQNRAttr);
    if (!sqnr) {
      emitRemark(nowhere, line) << "output error not measured without samples";
    } else if (line +=
               llvm::formatv("output SQNR {0:F1} dB", sqnr.getValueAsDouble());
               !budget ||
               sqnr.getValueAsDouble() >= budget.getValueAsDouble()) {
      emitRemark(nowhere, line);
    } else {
      emitWarning(nowhere, line)
          << llvm::formatv(", which misses min-sqnr={0:F1}: the model may "
                           "answer differently",
                           budget.getValueAsDouble())
                 .str();
    }
    markAllAnalysesPreserved();
  }
};

} // namespace
