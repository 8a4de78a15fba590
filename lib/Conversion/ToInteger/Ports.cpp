//===- Ports.cpp - Codes or floats at a function's boundary ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ports.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_MAKEPORTSINTEGERPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static void updateType(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

/// Records `params`, or removes those that `attrs` has if they are null.
static DictionaryAttr withParams(DictionaryAttr attrs, EncodingAttr params,
                                 MLIRContext *context) {
  NamedAttrList list(attrs);
  list.erase(QuantOptDialect::kParamsAttr);
  list.erase(QuantOptDialect::kUnsignedAttr);
  if (params)
    list.set(QuantOptDialect::kParamsAttr, params);
  if (params && !params.getIsSigned())
    list.set(QuantOptDialect::kUnsignedAttr, UnitAttr::get(context));
  return list.getDictionary(context);
}

SmallVector<func::FuncOp> quantopt::getSimpleEntryPoints(ModuleOp module) {
  return llvm::filter_to_vector(
      getEntryPoints(module), [&](func::FuncOp function) {
        return function.getBody().hasOneBlock() &&
               isa<func::ReturnOp>(function.front().back()) &&
               function.symbolKnownUseEmpty(module);
      });
}

static void makePortsInteger(ModuleOp module) {
  MLIRContext *context = module.getContext();
  for (func::FuncOp function : getSimpleEntryPoints(module)) {
    for (BlockArgument argument : function.getArguments()) {
      // Sizes are the same for the codes.
      auto casts =
          llvm::filter_to_vector(argument.getUsers(), [](Operation *user) {
            return !isa<tensor::DimOp>(user);
          });
      auto first =
          casts.empty() ? QuantizeOp() : dyn_cast<QuantizeOp>(casts[0]);
      if (!first || !llvm::all_of(casts, [&](Operation *user) {
            return isa<QuantizeOp>(user) &&
                   cast<QuantizeOp>(user).getParams() == first.getParams();
          }))
        continue;
      unsigned index = argument.getArgNumber();
      function.setArgAttrs(index, withParams(function.getArgAttrDict(index),
                                             first.getParams(), context));
      argument.setType(first.getType());
      for (Operation *user : casts)
        IRRewriter(user).replaceOp(user, argument);
    }
    for (OpOperand &result :
         function.front().getTerminator()->getOpOperands()) {
      // A result's type may have sizes that only later ops have fixed.
      auto refined = result.get().getDefiningOp<tensor::CastOp>();
      auto cast = (refined ? refined.getSource() : result.get())
                      .getDefiningOp<DequantizeOp>();
      if (!cast || cast.getParams().getBits() > 16)
        continue;
      unsigned index = result.getOperandNumber();
      function.setResultAttrs(index,
                              withParams(function.getResultAttrDict(index),
                                         cast.getParams(), context));
      Value codes = cast.getInput();
      if (refined) {
        OpBuilder builder(refined);
        codes = tensor::CastOp::create(
            builder, refined.getLoc(),
            refined.getType().clone(getElementTypeOrSelf(codes)), codes);
      }
      result.set(codes);
    }
    updateType(function);
  }
}

static Type withElement(Type type, Type element) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

/// The recorded parameters, if they suit `codes`.
static EncodingAttr getRecorded(Attribute attr, Value codes) {
  auto params = dyn_cast_if_present<EncodingAttr>(attr);
  return params && params.isPerTensor() && params.getBits() <= 16 &&
                 params.getStorageType() == getElementTypeOrSelf(codes) &&
                 !isa<UnrankedTensorType>(codes.getType())
             ? params
             : EncodingAttr();
}

void quantopt::makePortsFloat(ModuleOp module) {
  MLIRContext *context = module.getContext();
  Type f32 = Float32Type::get(context);
  for (func::FuncOp function : getSimpleEntryPoints(module)) {
    OpBuilder builder(function.getBody());
    for (BlockArgument argument : function.getArguments()) {
      unsigned index = argument.getArgNumber();
      EncodingAttr params = getRecorded(
          function.getArgAttr(index, QuantOptDialect::kParamsAttr), argument);
      for (Operation *user : argument.getUsers())
        if (auto cast = dyn_cast<DequantizeOp>(user);
            cast && !params && cast.getParams().getBits() <= 16)
          params = cast.getParams();
      if (!params)
        continue;
      auto codes =
          QuantizeOp::create(builder, argument.getLoc(), argument.getType(),
                             argument, params, Rounding::HalfEven);
      argument.replaceAllUsesExcept(codes, codes);
      argument.setType(withElement(argument.getType(), f32));
      function.setArgAttrs(
          index, withParams(function.getArgAttrDict(index), {}, context));
    }
    builder.setInsertionPoint(function.front().getTerminator());
    for (OpOperand &result :
         function.front().getTerminator()->getOpOperands()) {
      Value codes = result.get();
      unsigned index = result.getOperandNumber();
      EncodingAttr params = getRecorded(
          function.getResultAttr(index, QuantOptDialect::kParamsAttr), codes);
      if (auto cast = codes.getDefiningOp<QuantizeOp>(); cast && !params)
        params = cast.getParams();
      if (!params)
        continue;
      result.set(DequantizeOp::create(builder, codes.getLoc(),
                                      withElement(codes.getType(), f32), codes,
                                      params));
      function.setResultAttrs(
          index, withParams(function.getResultAttrDict(index), {}, context));
    }
    updateType(function);
  }
}

namespace {

struct MakePortsIntegerPass
    : quantopt::impl::MakePortsIntegerPassBase<MakePortsIntegerPass> {
  void runOnOperation() override { makePortsInteger(getOperation()); }
};

} // namespace
