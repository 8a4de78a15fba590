//===- SimulateLayers.cpp - Integer layers, computed in float -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FloatCasts.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "ToLinalg/NamedLayers.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_SIMULATELAYERSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The grids of the sums, along `axis`; null if they are no `f32`.
static EncodingAttr getSumParams(LayerOpInterface layer, int64_t axis) {
  EncodingAttr weights = layer.getWeightParamsAttr();
  CodeType type{layer.getAccumulatorType().getIntOrFloatBitWidth(),
                /*isSigned=*/true};
  SmallVector<Grid> grids;
  for (const Grid &grid : weights.getGrids()) {
    grids.push_back({layer.getInputParamsAttr().getGrid().scale * grid.scale, 0,
                     type.min(), type.max()});
    if (!isValidScale(grids.back().scale))
      return {};
  }
  return EncodingAttr::get(layer.getContext(), type, grids,
                           weights.isPerTensor() ? ArrayRef<int64_t>() : axis);
}

/// Builds the same layer on dequantized operands, without its epilogue.
static Value buildFloatSums(RewriterBase &rewriter, LayerOpInterface layer,
                            bool usesNamedOps) {
  TensorBuilder b(rewriter, layer.getLoc());
  Value bias = layer.getBias()
                   ? dequantize(b, layer.getBias(), getSumParams(layer, 0))
                   : Value();
  if (Value named =
          usesNamedOps ? buildNamedFloatSums(rewriter, layer, bias) : Value())
    return named;
  Value input = dequantize(b, layer.getInput(), layer.getInputParamsAttr());
  Value weights =
      dequantize(b, layer.getWeights(), layer.getWeightParamsAttr());
  auto sums = cast<LayerOpInterface>(rewriter.cloneWithoutRegions(*layer));
  sums.getInputMutable().set(input);
  sums.getWeightsMutable().set(weights);
  if (bias)
    sums.getBiasMutable().assign(bias);
  sums.getExtrasMutable().clear();
  sums.setExtraMapsAttr({});
  sums.setInputParamsAttr({});
  sums.setWeightParamsAttr({});
  sums->getResult(0).setType(
      layer.getOutput().getType().clone(rewriter.getF32Type()));
  b.addEmptyEpilogue(sums, rewriter.getF32Type());
  return sums.getOutput();
}

/// Turns each op of the epilogue into an op on tensors.
static void simulateLayer(RewriterBase &rewriter, LayerOpInterface layer,
                          bool usesNamedOps) {
  ShapedType type = layer.getOutput().getType();
  EncodingAttr sumParams = getSumParams(layer, type.getRank() - 1);
  if (!sumParams)
    return;
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  Value sums = buildFloatSums(rewriter, layer, usesNamedOps);
  AffineMap identity = b.getIdentity(sums);
  Block &epilogue = layer.getEpilogue().front();
  Value sum = epilogue.getArgument(0);

  // Dead unless something other than a cast reads the integers.
  auto unit = EncodingAttr::getRaw(layer.getContext(), sumParams.getCodeType());
  Value steps =
      b.map(convertScale(b, sums, sumParams, unit), {}, sum.getType(),
            [&](ValueRange args) {
              return b.create<arith::FPToSIOp>(
                  sum.getType(), b.create<math::RoundEvenOp>(args[0]));
            });
  DenseMap<Value, MappedValue> tensors = {{sum, {steps, identity}}};
  for (auto [element, extra, map] :
       llvm::zip_equal(epilogue.getArguments().drop_front(), layer.getExtras(),
                       layer.getExtraIndexingMaps()))
    tensors[element] = {extra, map};

  IRMapping scalars;
  auto build = [&](ValueRange operands, Type element,
                   function_ref<Value(IRMapping &)> body) {
    auto varying = llvm::filter_to_vector(
        operands, [&](Value operand) { return tensors.contains(operand); });
    auto inputs = llvm::map_to_vector(
        varying, [&](Value operand) { return tensors[operand]; });
    return b.generic(inputs, {b.empty(b.getSizes(sums), element), identity},
                     [&](ValueRange args) {
                       IRMapping mapping = scalars;
                       mapping.map(varying, args);
                       return body(mapping);
                     });
  };
  auto getWhole = [&](Value scalar) {
    if (tensors.lookup(scalar).map == identity)
      return b.castTo(tensors[scalar].value, type.clone(scalar.getType()));
    return build(scalar, scalar.getType(), [&](IRMapping &mapping) {
      return mapping.lookupOrDefault(scalar);
    });
  };

  for (Operation &op : epilogue.without_terminator()) {
    auto cast = dyn_cast<QuantCastOpInterface>(op);
    if (op.getNumOperands() == 0) {
      rewriter.clone(op, scalars);
      continue;
    }
    Type element = op.getResult(0).getType();
    Value result;
    if (!cast) {
      for (OpResult each : op.getResults())
        tensors[each] = {build(op.getOperands(), each.getType(),
                               [&](IRMapping &mapping) {
                                 return rewriter.clone(op, mapping)
                                     ->getResult(each.getResultNumber());
                               }),
                         identity};
      continue;
    }
    EncodingAttr from = cast.getSourceParams(), to = cast.getTargetParams();
    if (op.getOperand(0) == sum &&
        (from.isPerTensor() ||
         from.getAxes() == ArrayRef(type.getRank() - 1))) {
      result = convertScale(b, sums, sumParams, from);
      result = to ? b.create<QuantizeOp>(type.clone(element), result, to,
                                         toFloatRounding(cast.getRounding()))
                  : b.map(result, {}, element, [&](ValueRange args) {
                      return b.resize(args[0], element);
                    });
    } else {
      Value whole = getWhole(op.getOperand(0));
      Operation *clone = rewriter.clone(op);
      clone->setOperand(0, whole);
      result = clone->getResult(0);
      result.setType(type.clone(element));
    }
    tensors[op.getResult(0)] = {result, identity};
  }
  rewriter.replaceOp(layer, getWhole(epilogue.getTerminator()->getOperand(0)));
  // A float layer with an empty epilogue always expands.
  if (auto floatLayer = sums.getDefiningOp<LayerOpInterface>())
    (void)expandLayer(rewriter, floatLayer);
}

namespace {

struct SimulateLayersPass
    : quantopt::impl::SimulateLayersPassBase<SimulateLayersPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    QuantOptDialect::stampFormat(module);
    IRRewriter rewriter(module);
    module.walk([&](LayerOpInterface layer) {
      if (layer.isFP8() || (layer.isGrouped() && !layer.getPacked()))
        decodeOperands(rewriter, cast<MatmulOp>(*layer));
      else if (layer.getWeightParamsAttr() && layer.getScales().empty())
        simulateLayer(rewriter, layer, named);
    });
  }
};

} // namespace
