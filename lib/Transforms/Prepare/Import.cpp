//===- Import.cpp - Reading what other tools wrote ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_IMPORTPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Both are far beyond any real model, and keep sizes in bytes from
/// overflowing.
static constexpr int64_t kMaxRank = 16;
static constexpr unsigned kMaxElementBits = 40;

static LogicalResult checkLimits(Operation *op) {
  // Foreign ops may pass one another tensors of any kind.
  if (isOpaque(op))
    return success();
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());
  for (Type type : types) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor)
      continue;
    if (tensor.getEncoding())
      return emitError(op->getLoc(),
                       "expected a tensor without an encoding, but got ")
             << type;
    uint64_t elements = 1;
    for (int64_t size : tensor.getShape())
      elements = llvm::SaturatingMultiply<uint64_t>(elements,
                                                    std::max<int64_t>(size, 1));
    if (tensor.getRank() > kMaxRank || elements > uint64_t{1}
                                                      << kMaxElementBits)
      return emitError(op->getLoc(), "expected at most ")
             << kMaxRank << " axes and 2^" << kMaxElementBits
             << " elements, but got " << type;
  }
  return success();
}

/// Leaves only constants that `ConstantData` can read.
static LogicalResult importConstants(Operation *op) {
  for (NamedAttribute attr : op->getAttrDictionary()) {
    if (auto sparse = dyn_cast<SparseElementsAttr>(attr.getValue()))
      op->setAttr(attr.getName(),
                  DenseElementsAttr::get(
                      sparse.getType(),
                      llvm::to_vector(sparse.getValues<Attribute>())));
    auto resource = dyn_cast<DenseResourceElementsAttr>(attr.getValue());
    if (resource && getElementSize(resource.getElementType()) == 0)
      return emitError(op->getLoc(), "cannot read a resource of ")
             << resource.getElementType()
             << "; expected elements of 1, 8, 16, 32 or 64 bits";
    if (resource && !ConstantData::isReadable(resource))
      return emitError(op->getLoc(), "resource '")
             << resource.getRawHandle().getKey()
             << "' does not hold the data of " << resource.getType()
             << "; save the model without eliding its weights";
  }
  return success();
}

static bool canImport(Type type) {
  auto quantized = cast<quant::QuantizedType>(getElementTypeOrSelf(type));
  return isa<quant::UniformQuantizedType, quant::UniformQuantizedPerAxisType>(
             quantized) &&
         !isa<UnrankedTensorType>(type) &&
         llvm::is_contained({8u, 16u, 32u},
                            quantized.getStorageTypeIntegralWidth());
}

/// Translates a quantized `type` that `op` takes or gives.
static EncodingAttr getParams(Operation *op, Type type) {
  auto report = [&] { return emitError(op->getLoc()); };
  auto quantized = cast<quant::QuantizedType>(getElementTypeOrSelf(type));
  SmallVector<double> scales;
  SmallVector<int64_t> zeroPoints, axes;
  if (auto uniform = dyn_cast<quant::UniformQuantizedType>(quantized)) {
    scales = {uniform.getScale()};
    zeroPoints = {uniform.getZeroPoint()};
  } else if (auto perAxis =
                 dyn_cast<quant::UniformQuantizedPerAxisType>(quantized)) {
    scales.assign(perAxis.getScales());
    zeroPoints.assign(perAxis.getZeroPoints());
    axes = {perAxis.getQuantizedDimension()};
  }
  if (!canImport(type)) {
    report() << "cannot import " << type
             << "; expected ranked per-tensor or per-axis codes of 8, 16 or 32 "
                "bits";
    return {};
  }
  return EncodingAttr::getChecked(
      report, op->getContext(), ElementKind::Integer,
      quantized.getStorageTypeIntegralWidth(), quantized.isSigned(),
      quantized.getStorageTypeMin(), quantized.getStorageTypeMax(),
      ArrayRef(axes), ArrayRef<int64_t>(), ScaleKind::Listed,
      DenseF64ArrayAttr::get(op->getContext(), scales), ArrayRef(zeroPoints));
}

/// Replaces a cast. The quantized types stay until all casts have read them.
static LogicalResult importCast(Operation *op) {
  if (!isa<quant::QuantizeCastOp, quant::DequantizeCastOp>(op))
    return success();
  Value input = op->getOperand(0);
  Type type = op->getResult(0).getType();
  bool quantizes = isa<quant::QuantizeCastOp>(op);
  EncodingAttr params = getParams(op, quantizes ? type : input.getType());
  if (!params)
    return failure();
  IRRewriter rewriter(op);
  if (quantizes)
    rewriter.replaceOpWithNewOp<QuantizeOp>(op, type, input, params,
                                            Rounding::HalfEven);
  else
    rewriter.replaceOpWithNewOp<DequantizeOp>(op, type, input, params);
  return success();
}

/// Records what the quantized type of a port says of its codes.
static void describePort(func::FuncOp function, Type type,
                         function_ref<void(StringRef, Attribute)> set) {
  auto codes = dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(type));
  if (!codes || !codes.getStorageType())
    return;
  if (!codes.isSigned())
    set(QuantOptDialect::kUnsignedAttr, UnitAttr::get(type.getContext()));
  if (canImport(type))
    if (EncodingAttr params = getParams(function, type))
      set(QuantOptDialect::kParamsAttr, params);
}

static void describePorts(func::FuncOp function) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    describePort(function, type, [&](StringRef name, Attribute value) {
      function.setArgAttr(index, name, value);
    });
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    describePort(function, type, [&](StringRef name, Attribute value) {
      function.setResultAttr(index, name, value);
    });
}

/// Replaces a read of a global that cannot change with the global's value.
static void inlineGlobal(Operation *op) {
  Operation *read = isa<bufferization::ToTensorOp>(op)
                        ? op->getOperand(0).getDefiningOp()
                        : op;
  TypedAttr value =
      TypeSwitch<Operation *, TypedAttr>(read ? read : op)
          .Case<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(
              [&](auto load) { return getConstantValue(op, load.getGlobal()); })
          .Case([&](memref::GetGlobalOp load) {
            return getConstantValue(op, load.getNameAttr());
          })
          .Default(TypedAttr());
  if (!value || value.getType() != op->getResult(0).getType())
    return;
  IRRewriter(op).replaceOpWithNewOp<arith::ConstantOp>(op, value);
  if (read != op && read->use_empty())
    read->erase();
}

static LogicalResult importModule(ModuleOp module) {
  module.walk(inlineGlobal);
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    return failure(failed(checkLimits(op)) || failed(importConstants(op)) ||
                   failed(importCast(op)));
  });
  if (result.wasInterrupted())
    return failure();

  llvm::for_each(module.getOps<func::FuncOp>(), describePorts);
  AttrTypeReplacer replacer;
  replacer.addReplacement([](quant::QuantizedType type) -> Type {
    // A calibrated type is still a float.
    if (!type.getStorageType())
      return type.getExpressedType();
    return IntegerType::get(type.getContext(),
                            type.getStorageTypeIntegralWidth());
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  module.walk([](quant::StorageCastOp cast) {
    IRRewriter(cast).replaceOp(cast, cast->getOperand(0));
  });
  // Locations are not printed, so a saved module would lose these names.
  module.walk([](linalg::LinalgOp op) {
    if (StringRef name = getLayerName(op);
        !name.empty() && matchContraction(op))
      op->setAttr(QuantOptDialect::kNameAttr,
                  StringAttr::get(op->getContext(), name));
  });
  return success();
}

namespace {

struct ImportPass : quantopt::impl::ImportPassBase<ImportPass> {
  void runOnOperation() override {
    if (failed(importModule(getOperation())))
      signalPassFailure();
  }
};

} // namespace
