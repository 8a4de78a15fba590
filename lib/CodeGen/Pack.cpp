//===- Pack.cpp - Packing the weights of layers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GPU/Kernels.h"
#include "Steps.h"

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_PACKPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Output channels per panel: a cache line of sums.
static constexpr int64_t kPanelWidth = 16;

DotInstruction quantopt::selectInstruction(LayerOpInterface layer,
                                           const Target &target) {
  // Panels never need more than 16 bits, but an unsigned input may.
  ParamsAttr input = layer.getInputParamsAttr();
  unsigned bits = input && input.getCodeType().max() <= INT16_MAX ? 16 : 32;
  return target.selectInstruction(layer.getAccumulatorType(), bits);
}

static bool canRun(LayerOpInterface layer, PanelLayout layout,
                   const Target &target) {
  return target.isGPU() ? gpu_kernels::canRun(layer, layout, target)
                        : !layer.isFP8();
}

bool quantopt::hasKernel(LayerOpInterface layer, const Target &target) {
  return layer.getPacked() && !target.isReference() &&
         canRun(layer,
                {layer.getWeights().getType(), layer.getGeometry().batchRank},
                target);
}

/// FP8 codes are laid out as any other bytes, and have no zero points to fold
/// into the bias.
static SmallVector<Value, 2> packFP8(OpBuilder &builder, LayerOpInterface layer,
                                     PanelLayout layout) {
  TensorBuilder b(builder, layer.getLoc());
  Value weights = layer.getWeights();
  auto bytes = ParamsAttr::get(builder.getContext(), CodeType{8, true},
                               Grid{1, 0, INT8_MIN, INT8_MAX});
  SmallVector<Value, 2> packed;
  builder.createOrFold<PackOp>(
      packed, layer.getLoc(), layout.type,
      RankedTensorType::get(layer.getWeights().getType().getDimSize(1),
                            builder.getI32Type()),
      weights, Value(), bytes);
  packed[1] = layer.getBias();
  if (!packed[1])
    packed[1] =
        b.fill(b.getSizes(weights).back(), b.zero(builder.getF32Type()));
  return packed;
}

static void pack(LayerOpInterface layer, const Target &target) {
  LayerGeometry geometry = layer.getGeometry();
  RankedTensorType weights = layer.getWeights().getType();
  ParamsAttr params = layer.getWeightParamsAttr();
  Type elementType =
      params ? PackOp::getPanelElementType(params) : weights.getElementType();
  bool isDepthwise =
      geometry.groups > 1 && weights.getShape().back() == geometry.groups;
  if (layer.getPacked() || !elementType || isDepthwise)
    return;

  PanelLayout layout = PanelLayout::get(
      weights.getShape(), geometry.batchRank, geometry.groups,
      target.isGPU() ? gpu_kernels::choosePanelWidth(layer, target)
                     : kPanelWidth,
      target.isGPU() ? gpu_kernels::kPanelDepth
                     : selectInstruction(layer, target).depth,
      elementType);
  if (!canRun(layer, layout, target))
    return;
  SmallVector<int64_t> offsets(
      weights.getShape().take_front(geometry.batchRank));
  offsets.push_back(weights.getShape().back());

  OpBuilder builder(layer);
  SmallVector<Value, 2> packed;
  if (layer.isFP8())
    packed = packFP8(builder, layer, layout);
  else
    builder.createOrFold<PackOp>(
        packed, layer.getLoc(), layout.type,
        RankedTensorType::get(offsets, layer.getAccumulatorType()),
        layer.getWeights(), layer.getBias(), params,
        params ? layer.getInputParamsAttr().getGrid().zeroPoint : 0);

  SetVector<Value> plain;
  plain.insert(layer.getWeights());
  if (layer.getBias())
    plain.insert(layer.getBias());
  layer.getWeightsMutable().set(packed[0]);
  layer.getBiasMutable().assign(packed[1]);
  layer.setWeightParamsAttr({});
  layer.setPacked(true);
  for (Value value : plain)
    if (auto constant = value.getDefiningOp<arith::ConstantOp>();
        constant && constant->use_empty())
      constant.erase();
}

void quantopt::packLayers(ModuleOp module, const Target &target) {
  module.walk([&](LayerOpInterface layer) { pack(layer, target); });
}

namespace {

struct PackPass : quantopt::impl::PackPassBase<PackPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    packLayers(getOperation(), *resolved);
  }
};

} // namespace
