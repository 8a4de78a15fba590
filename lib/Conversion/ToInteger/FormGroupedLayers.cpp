//===- FormGroupedLayers.cpp - Layers with weights in groups --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Groups.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/RaiseContraction.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMGROUPEDLAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The encoding that the input of `contraction` has as that of a layer; null
/// unless `cast` gives it bytes, with a scale for each row or each group.
static EncodingAttr getInputParams(const Contraction &contraction,
                                   DecodeOp cast, int64_t groupSize) {
  MLIRContext *context = cast.getContext();
  int64_t max = std::min<int64_t>(cast.getParams().getMax(), INT8_MAX);
  for (int64_t size : {EncodingAttr::kWholeAxis, groupSize}) {
    SmallVector<int64_t> block(cast.getType().getRank(), 1);
    block[contraction.input.getChannelAxes()[0]] = size;
    if (cast.getColumnMajor() ||
        cast.getParams() !=
            EncodingAttr::getForBlocks(context, ElementKind::Integer, block)
                .withRange(-max, max))
      continue;
    return EncodingAttr::getForRows(context, std::ssize(contraction.input.dims),
                                    size)
        .withRange(-max, max);
  }
  return {};
}

static void convert(RewriterBase &rewriter, const Contraction &contraction) {
  DecodeOp weights = findGroupedWeights(contraction);
  auto input = contraction.input.get().getDefiningOp<DecodeOp>();
  auto unpack =
      weights ? weights.getCodes().getDefiningOp<UnpackOp>() : UnpackOp();
  if (!unpack || !input || unpack.getParams() != weights.getParams() ||
      !isUniformlyZero(contraction.init.get()))
    return;
  EncodingAttr inputParams =
      getInputParams(contraction, input, weights.getLayout().block[0]);
  if (!inputParams)
    return;

  std::optional<BiasAdd> add = matchBiasAdd(contraction);
  Operation *last = add ? add->op : contraction.op;
  rewriter.setInsertionPoint(last);
  LayerOperands operands{
      input.getCodes(),
      unpack.getBytes(),
      add ? flattenBias(rewriter, add->bias) : Value(),
      inputParams,
      weights.getParams(),
      rewriter.getF32Type(),
      {toLayerLayout(rewriter, input.getScales(), contraction.input),
       weights.getScales()}};
  if (weights.getZeroPoints())
    operands.scales.push_back(weights.getZeroPoints());
  Value result = buildLayer(rewriter, contraction, operands);
  rewriter.replaceOp(last, fromLayerLayout(rewriter, result, contraction.init));
  if (add)
    rewriter.eraseOp(contraction.op);
}

namespace {

struct FormGroupedLayersPass
    : quantopt::impl::FormGroupedLayersPassBase<FormGroupedLayersPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    QuantOptDialect::stampFormat(module);
    SmallVector<Operation *> contractions;
    module.walk([&](linalg::LinalgOp op) {
      if (matchContraction(op))
        contractions.push_back(op);
    });
    IRRewriter rewriter(module);
    for (Operation *op : contractions)
      if (std::optional<Contraction> contraction = matchContraction(op))
        convert(rewriter, *contraction);
  }
};

} // namespace
