//===- ToFakeQuant.cpp - From an integer module to its simulation ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_TOFAKEQUANTPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static Value dequantize(TensorBuilder &b, Value codes, ParamsAttr params) {
  return b.create<DequantizeOp>(
      cast<ShapedType>(codes.getType())
          .clone(Float32Type::get(codes.getContext())),
      codes, params);
}

/// Multiplies `floats` by the scales of `to` over those of `from`.
static Value convertScale(TensorBuilder &b, Value floats, ParamsAttr from,
                          ParamsAttr to) {
  ParamsAttr finest = from.isPerTensor() ? to : from;
  auto ratios = llvm::map_to_vector(
      llvm::seq(finest.getNumChannels()), [&](int64_t channel) {
        return static_cast<float>(to.getGrid(channel).scale /
                                  from.getGrid(channel).scale);
      });
  if (llvm::all_of(ratios, [](float ratio) { return ratio == 1; }))
    return floats;
  auto type = cast<ShapedType>(floats.getType());
  AffineMap map = b.getIdentity(floats).getSubMap(
      llvm::to_vector_of<unsigned>(finest.getAxes()));
  Value table = b.constant(DenseElementsAttr::get(
      type.clone(applyPermutationMap(map, type.getShape()),
                 Float32Type::get(type.getContext())),
      ArrayRef(ratios)));
  return b.map(
      floats, {{table, map}}, type.getElementType(), [&](ValueRange args) {
        return b.multiply(args[0], b.resize(args[1], type.getElementType()));
      });
}

static Rounding toFloatRounding(Rounding rounding) {
  return rounding == Rounding::FixedPoint ? Rounding::HalfAway : rounding;
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

/// The grids of the sums, along `axis`; null if they are no `f32`.
static ParamsAttr getSumParams(LayerOpInterface layer, int64_t axis) {
  ParamsAttr weights = layer.getWeightParamsAttr();
  CodeType type{layer.getAccumulatorType().getIntOrFloatBitWidth(),
                /*isSigned=*/true};
  SmallVector<Grid> grids;
  for (const Grid &grid : weights.getGrids()) {
    grids.push_back({layer.getInputParamsAttr().getGrid().scale * grid.scale, 0,
                     type.min(), type.max()});
    if (!isValidScale(grids.back().scale))
      return {};
  }
  return ParamsAttr::get(layer.getContext(), type, grids,
                         weights.isPerTensor() ? ArrayRef<int64_t>() : axis);
}

/// Builds the same layer on dequantized operands, without its epilogue.
static Value buildFloatSums(RewriterBase &rewriter, LayerOpInterface layer) {
  TensorBuilder b(rewriter, layer.getLoc());
  Value input = dequantize(b, layer.getInput(), layer.getInputParamsAttr());
  Value weights =
      dequantize(b, layer.getWeights(), layer.getWeightParamsAttr());
  Value bias = layer.getBias()
                   ? dequantize(b, layer.getBias(), getSumParams(layer, 0))
                   : Value();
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
static void simulateLayer(RewriterBase &rewriter, LayerOpInterface layer) {
  ShapedType type = layer.getOutput().getType();
  ParamsAttr sumParams = getSumParams(layer, type.getRank() - 1);
  if (!sumParams)
    return;
  rewriter.setInsertionPoint(layer);
  TensorBuilder b(rewriter, layer.getLoc());
  Value sums = buildFloatSums(rewriter, layer);
  AffineMap identity = b.getIdentity(sums);
  Block &epilogue = layer.getEpilogue().front();
  Value sum = epilogue.getArgument(0);

  // Dead unless something other than a cast reads the integers.
  auto unit =
      ParamsAttr::get(layer.getContext(), sumParams.getCodeType(),
                      Grid{1, 0, sumParams.getMin(), sumParams.getMax()});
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
    ParamsAttr from = cast.getSourceParams(), to = cast.getTargetParams();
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
  lowerToLinalg(rewriter, sums.getDefiningOp<LayerOpInterface>());
}

//===----------------------------------------------------------------------===//
// Casts
//===----------------------------------------------------------------------===//

static LogicalResult splitRequantize(RequantizeOp op,
                                     PatternRewriter &rewriter) {
  if (!isa<TensorType>(op.getType()))
    return rewriter.notifyMatchFailure(op, "works on a scalar");
  TensorBuilder b(rewriter, op.getLoc());
  rewriter.replaceOpWithNewOp<QuantizeOp>(
      op, op.getType(), dequantize(b, op.getInput(), op.getFrom()), op.getTo(),
      toFloatRounding(op.getRounding()));
  return success();
}

/// The two casts may differ in their range, if the first also clamps, and in
/// their scale, if its input is already in steps.
static LogicalResult formFakeQuant(DequantizeOp op, PatternRewriter &rewriter) {
  auto source = op.getInput().getDefiningOp<QuantizeOp>();
  if (!source || source.getInput().getType() != op.getType() ||
      !isa<TensorType>(op.getType()))
    return rewriter.notifyMatchFailure(
        op, "the codes do not come from such floats");
  ParamsAttr from = source.getParams(), to = op.getParams();
  if (from.getAxes() != to.getAxes() ||
      from.getZeroPoints() != to.getZeroPoints() ||
      from.getCodeType() != to.getCodeType())
    return rewriter.notifyMatchFailure(op, "the codes are read in another way");
  SmallVector<Grid> grids = from.getGrids();
  for (int64_t channel = 0; channel < std::ssize(grids); ++channel)
    grids[channel].scale = to.getGrid(channel).scale;
  rewriter.setInsertionPoint(source);
  TensorBuilder b(rewriter, source.getLoc());
  rewriter.replaceOp(op, b.create<FakeQuantOp>(
                             convertScale(b, source.getInput(), from, to),
                             ParamsAttr::get(op.getContext(), to.getCodeType(),
                                             grids, to.getAxes()),
                             source.getRounding(), StringAttr()));
  return success();
}

namespace {

struct ToFakeQuantPass : quantopt::impl::ToFakeQuantPassBase<ToFakeQuantPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(normalize(module)))
      return signalPassFailure();
    QuantOptDialect::stampFormat(module);
    IRRewriter rewriter(module);
    module.walk([&](LayerOpInterface layer) {
      if (layer.isFP8())
        dequantizeOperands(rewriter, cast<MatmulOp>(*layer));
      else if (layer.getWeightParamsAttr())
        simulateLayer(rewriter, layer);
    });
    applyPatterns(module,
                  {populateHoistDequantizePatterns,
                   [](RewritePatternSet &set) { set.add(splitRequantize); }});
    makePortsFloat(module);
    applyPatterns(module,
                  {populateHoistDequantizePatterns,
                   [](RewritePatternSet &set) { set.add(formFakeQuant); }});
    if (failed(normalize(module)))
      signalPassFailure();
  }
};

} // namespace
