//===- WriteQuantTypes.cpp - From casts to upstream's quant types ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "ToInteger/Ports.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_WRITEQUANTTYPESPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The type of codes that stand for `expressed`; null if upstream has none.
static quant::QuantizedType getQuantType(EncodingAttr params, Type expressed) {
  IntegerType storage = params.getStorageType();
  if (params.hasScaleTensor() || params.getAxes().size() > 1 ||
      storage.getWidth() > quant::QuantizedType::MaxStorageBits)
    return {};
  unsigned flags = params.getIsSigned() ? quant::QuantizationFlags::Signed : 0;
  SmallVector<double> scales;
  SmallVector<int64_t> zeroPoints;
  for (const Grid &grid : params.getGrids()) {
    scales.push_back(grid.scale);
    zeroPoints.push_back(grid.zeroPoint);
  }
  // A scale may be beyond the range of a narrow float, which is no error here.
  auto ignore = [] { return InFlightDiagnostic(); };
  if (params.isPerTensor())
    return quant::UniformQuantizedType::getChecked(
        ignore, flags, storage, expressed, scales[0], zeroPoints[0],
        params.getMin(), params.getMax());
  return quant::UniformQuantizedPerAxisType::getChecked(
      ignore, flags, storage, expressed, scales, zeroPoints,
      static_cast<int32_t>(params.getAxes()[0]), params.getMin(),
      params.getMax());
}

static Type withElement(Value tensor, Type element) {
  return cast<ShapedType>(tensor.getType()).clone(element);
}

/// Goes between codes of a quant type and their integers.
static Value castStorage(OpBuilder &builder, Location loc, Value codes,
                         Type element) {
  return builder.createOrFold<quant::StorageCastOp>(
      loc, withElement(codes, element), codes);
}

static Value writeDequantize(OpBuilder &builder, Location loc, Value codes,
                             quant::QuantizedType type) {
  // Upstream would fold this cast and a `qcast` away, and lose the rounding.
  if (auto storage = codes.getDefiningOp<quant::StorageCastOp>();
      storage && storage.getInput().getDefiningOp<quant::QuantizeCastOp>()) {
    TensorBuilder b(builder, loc);
    Value empty = b.empty(b.getSizes(codes), type.getStorageType());
    codes = b.create<linalg::CopyOp>(codes, empty).getResult(0);
  }
  return quant::DequantizeCastOp::create(
      builder, loc, withElement(codes, type.getExpressedType()),
      castStorage(builder, loc, codes, type));
}

static Value writeQuantize(OpBuilder &builder, Location loc, Value floats,
                           quant::QuantizedType type) {
  // The cast goes next to the op that has computed the floats.
  Operation *producer = floats.getDefiningOp();
  if (isReshape(producer) && isa<quant::UniformQuantizedType>(type)) {
    Value codes = writeQuantize(builder, loc, producer->getOperand(0), type);
    Operation *reshape = builder.clone(*producer);
    reshape->setOperand(0, codes);
    reshape->getResult(0).setType(withElement(floats, type.getStorageType()));
    return reshape->getResult(0);
  }
  Value codes = quant::QuantizeCastOp::create(
      builder, loc, withElement(floats, type), floats);
  return castStorage(builder, loc, codes, type.getStorageType());
}

/// A cast for which upstream has no type is spelled out in `arith`.
static Value writeCast(OpBuilder &builder, QuantCastOpInterface op) {
  Value value = op->getOperand(0);
  Type input = getElementTypeOrSelf(value),
       result = getElementTypeOrSelf(op->getResult(0));
  Type expressed = isa<FloatType>(input)    ? input
                   : isa<FloatType>(result) ? result
                                            : builder.getF32Type();
  EncodingAttr source = op.getSourceParams(), target = op.getTargetParams();
  quant::QuantizedType from =
                           source ? getQuantType(source, expressed) : nullptr,
                       to = target ? getQuantType(target, expressed) : nullptr;
  if ((source && !from) || (target && !to))
    return expandCast(builder, op, value);
  if (from)
    value = writeDequantize(builder, op.getLoc(), value, from);
  if (to)
    value = writeQuantize(builder, op.getLoc(), value, to);
  if (to && isa<FloatType>(result))
    value = writeDequantize(builder, op.getLoc(), value, to);
  return value;
}

/// The quant type of a `port` that has these parameters recorded, or null.
static Type getPortType(Attribute recorded, Value port) {
  auto params = dyn_cast_if_present<EncodingAttr>(recorded);
  if (!params || !params.isPerTensor() || !isa<TensorType>(port.getType()) ||
      params.getStorageType() != getElementTypeOrSelf(port))
    return {};
  return getQuantType(params, Float32Type::get(port.getContext()));
}

static void writeArgumentTypes(func::FuncOp function) {
  OpBuilder builder(function.getBody());
  for (BlockArgument argument : function.getArguments()) {
    Type storage = getElementTypeOrSelf(argument);
    Type type = getPortType(function.getArgAttr(argument.getArgNumber(),
                                                QuantOptDialect::kParamsAttr),
                            argument);
    if (!type)
      continue;
    argument.setType(withElement(argument, type));
    Value codes = castStorage(builder, function.getLoc(), argument, storage);
    argument.replaceAllUsesExcept(codes, codes.getDefiningOp());
  }
}

static void writeResultTypes(func::FuncOp function) {
  Operation *terminator = function.front().getTerminator();
  OpBuilder builder(terminator);
  for (OpOperand &result : terminator->getOpOperands())
    if (Type type =
            getPortType(function.getResultAttr(result.getOperandNumber(),
                                               QuantOptDialect::kParamsAttr),
                        result.get()))
      result.set(castStorage(builder, function.getLoc(), result.get(), type));
  function.setType(builder.getFunctionType(function.front().getArgumentTypes(),
                                           terminator->getOperandTypes()));
}

static void writeQuantTypes(ModuleOp module) {
  SmallVector<func::FuncOp> functions = getSimpleEntryPoints(module);
  llvm::for_each(functions, writeArgumentTypes);
  IRRewriter rewriter(module);
  module.walk([&](QuantCastOpInterface op) {
    rewriter.setInsertionPoint(op);
    if (isa<TensorType>(op->getResult(0).getType()))
      rewriter.replaceOp(op, writeCast(rewriter, op));
  });
  llvm::for_each(functions, writeResultTypes);
  // Sums, products and pools get their names back.
  module.walk([&](linalg::GenericOp op) {
    rewriter.setInsertionPoint(op);
    if (op.getNumResults() == 1 &&
        isa<FloatType>(getElementTypeOrSelf(op.getResult(0))))
      (void)linalg::specializeGenericOp(rewriter, op);
  });
  (void)runRegionDCE(rewriter, module->getRegions());
}

namespace {

struct WriteQuantTypesPass
    : quantopt::impl::WriteQuantTypesPassBase<WriteQuantTypesPass> {
  void runOnOperation() override { writeQuantTypes(getOperation()); }
};

} // namespace
