//===- NarrowCaches.cpp - Caches in f16 or int8 ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Shapes.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <cfloat>

namespace mlir::quantopt {
#define GEN_PASS_DEF_NARROWCACHESPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The largest magnitude of a row in f16, which is half of that type's range.
static constexpr float kRowPeak = 1 << 15;

namespace {

/// A cache is stored in *parts*: its elements, and a scale for each row.
class Narrowing {
public:
  Narrowing(ml_program::GlobalOp cache, bool usesCodes, SymbolTable &symbols);
  void rewrite(Operation *access);

private:
  SmallVector<Value> narrow(TensorBuilder &b, Value floats);
  Value widen(TensorBuilder &b, ValueRange stored);
  /// From the indices of an element to those of its scale in f16.
  AffineMap getScaleMap() const {
    return AffineMap::getMultiDimIdentityMap(type.getRank(), type.getContext())
        .getMajorSubMap(type.getRank() - 1);
  }

  RankedTensorType type;
  /// Null for f16.
  EncodingAttr params;
  SmallVector<ml_program::GlobalOp> parts;
};

} // namespace

Narrowing::Narrowing(ml_program::GlobalOp cache, bool usesCodes,
                     SymbolTable &symbols)
    : type(cast<RankedTensorType>(cache.getType())), parts({cache}) {
  Builder b(cache);
  auto retype = [&](ml_program::GlobalOp part, RankedTensorType own) {
    part.setType(own);
    RankedTensorType empty = withSize(own, AppendOp::getAxis(own), 0);
    part.setValueAttr(b.getZeroAttr(empty));
  };
  retype(cache, type.clone(usesCodes ? Type(b.getI8Type()) : b.getF16Type()));
  parts.push_back(cache.clone());
  parts.back().setName((cache.getName() + ".scales").str());
  symbols.insert(parts.back(), cache->getIterator());
  retype(parts.back(), usesCodes ? withSize(type, type.getRank() - 1, 1)
                                 : type.clone(type.getShape().drop_back()));
  if (usesCodes)
    params = EncodingAttr::getForRows(b.getContext(), type.getRank(),
                                      type.getShape().back());
}

SmallVector<Value> Narrowing::narrow(TensorBuilder &b, Value floats) {
  if (params)
    return b.create<EncodeOp>(floats, params)->getResults();
  auto constant = [&](float value) {
    return b.constant(FloatAttr::get(type.getElementType(), value));
  };
  // A row of zeros must not get a scale of zero.
  Value least =
      b.fill(ArrayRef(b.getSizes(floats)).drop_back(), constant(FLT_MIN));
  Value scales =
      b.generic({{floats, b.getIdentity(floats)}}, {least, getScaleMap()},
                [&](ValueRange args) {
                  Value size = b.create<math::AbsFOp>(args[0]);
                  return b.create<arith::MaximumFOp>(
                      b.multiply(size, constant(1 / kRowPeak)), args[1]);
                });
  Type f16 = getElementTypeOrSelf(parts[0].getType());
  Value halves =
      b.map(floats, {{scales, getScaleMap()}}, f16, [&](ValueRange args) {
        return b.resize(b.create<arith::DivFOp>(args[0], args[1]), f16);
      });
  return {halves, scales};
}

Value Narrowing::widen(TensorBuilder &b, ValueRange stored) {
  if (params)
    return b.create<DecodeOp>(type, stored[0], stored[1],
                              /*zero_points=*/Value(), params);
  Type f32 = type.getElementType();
  return b.map(stored[0], {{stored[1], getScaleMap()}}, f32,
               [&](ValueRange args) {
                 return b.multiply(b.resize(args[0], f32), args[1]);
               });
}

void Narrowing::rewrite(Operation *access) {
  IRRewriter rewriter(access);
  TensorBuilder b(rewriter, access->getLoc());
  auto append = dyn_cast<AppendOp>(access);
  SmallVector<Value> stored =
      append ? narrow(b, append.getInput()) : SmallVector<Value>(parts.size());
  for (auto [value, part] : llvm::zip_equal(stored, parts))
    if (append)
      value = b.create<AppendOp>(part.getType(), value, part.getName(),
                                 append.getCapacity());
    else
      value = b.create<ml_program::GlobalLoadOp>(part.getType(),
                                                 SymbolRefAttr::get(part));
  rewriter.replaceOp(access, widen(b, stored));
}

namespace {

struct NarrowCachesPass
    : quantopt::impl::NarrowCachesPassBase<NarrowCachesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (type != "f16" && type != "int8" && type != "marked") {
      emitError(UnknownLoc::get(&getContext()),
                "expected a cache of f16 or int8, but got '")
          << type.getValue() << "'";
      return signalPassFailure();
    }
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    // `SymbolUserMap` crashes on an unregistered op that has a region.
    DenseMap<StringAttr, SmallVector<Operation *>> users;
    module.walk([&](Operation *op) {
      for (NamedAttribute attr : op->getAttrDictionary())
        if (auto name = dyn_cast<SymbolRefAttr>(attr.getValue()))
          users[name.getRootReference()].push_back(op);
    });
    for (auto cache : llvm::to_vector(module.getOps<ml_program::GlobalOp>())) {
      auto mark = cast_if_present<StringAttr>(
          cache->removeAttr(QuantOptDialect::kCacheTypeAttr));
      if (type == "marked" && !mark)
        continue;
      bool usesCodes = type == "marked" ? mark == "int8" : type == "int8";
      auto own = dyn_cast<RankedTensorType>(cache.getType());
      ArrayRef<Operation *> accesses = users[cache.getSymNameAttr()];
      auto initial = dyn_cast_if_present<ElementsAttr>(cache.getValueAttr());
      if (cache.getValueAttr() && (!initial || !initial.empty()))
        continue;
      // A row that grows could not keep its scale.
      if (!own || own.getNumDynamicDims() != 1 ||
          !own.getElementType().isF32() ||
          own.isDynamicDim(own.getRank() - 1) ||
          !llvm::all_of(accesses,
                        llvm::IsaPred<AppendOp, ml_program::GlobalLoadOp>))
        continue;
      Narrowing narrowing(cache, usesCodes, symbols);
      for (Operation *access : accesses)
        narrowing.rewrite(access);
    }
  }
};

} // namespace
