//===- ComputeInF32.cpp - Widening f16 and bf16 ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_COMPUTEINF32PASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool isHalf(Type type) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type));
}

/// State and callees keep their types, as the ports do.
static bool isBoundary(Operation *op) {
  return isStateAccess(op) || isa<CallOpInterface>(op);
}

static SmallVector<Type> getTypes(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  return types;
}

/// Whether `function` computes with halves, and nothing depends on their width.
static bool shouldWiden(func::FuncOp function) {
  bool hasHalves = false;
  WalkResult result = function.getBody().walk([&](Operation *op) {
    // Block casts read and write halves as they are.
    if (isa<BlockCastOpInterface, func::ReturnOp>(op) ||
        (llvm::none_of(op->getOperandTypes(), isHalf) &&
         llvm::none_of(op->getResultTypes(), isHalf)))
      return WalkResult::advance();
    hasHalves = true;
    bool keepsWidth =
        isa<arith::BitcastOp, tensor::BitcastOp, ml_program::GlobalLoadConstOp>(
            op) ||
        (isBoundary(op) && !llvm::all_of(getTypes(op), [](Type type) {
           return !isHalf(type) || isa<RankedTensorType>(type);
         }));
    return WalkResult(failure(keepsWidth));
  });
  return hasHalves && !result.wasInterrupted() &&
         function.getBody().hasOneBlock() &&
         llvm::none_of(
             llvm::concat<const Type>(function.getArgumentTypes(),
                                      function.getResultTypes()),
             llvm::IsaPred<UnrankedTensorType, BaseMemRefType, VectorType>);
}

static void widenBody(Block &body) {
  Type f32 = Float32Type::get(body.getParentOp()->getContext());
  AttrTypeReplacer replacer;
  replacer.addReplacement(
      [&](FloatType type) { return isHalf(type) ? f32 : type; });
  replacer.addReplacement([&](FloatAttr attr) {
    return isHalf(attr.getType()) ? FloatAttr::get(f32, attr.getValueAsDouble())
                                  : attr;
  });
  replacer.addReplacement([&](ElementsAttr attr) {
    if (isHalf(attr.getType()) && ConstantData::isReadable(attr))
      attr = widenConstant(attr);
    return std::pair(Attribute(attr), WalkResult::skip());
  });
  for (Operation &op : body)
    replacer.recursivelyReplaceElementsIn(&op, /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  body.walk([](Operation *op) {
    if (isa<arith::ExtFOp, arith::TruncFOp>(op) &&
        op->getOperand(0).getType() == op->getResult(0).getType())
      IRRewriter(op).replaceOp(op, op->getOperand(0));
  });
}

static Value convert(OpBuilder &builder, Value value, Type element) {
  TensorBuilder b(builder, value.getLoc());
  if (!isa<TensorType>(value.getType()))
    return b.resize(value, element);
  return b.map(value, {}, element,
               [&](ValueRange args) { return b.resize(args[0], element); });
}

/// Converts around `op`, to give its operands and then its results the `types`
/// that they had.
static void restoreTypes(Operation *op, ArrayRef<Type> types) {
  OpBuilder builder(op);
  for (auto [operand, type] : llvm::zip_first(op->getOpOperands(), types))
    if (isHalf(type))
      operand.set(convert(builder, operand.get(), getElementTypeOrSelf(type)));
  builder.setInsertionPointAfter(op);
  for (auto [result, type] : llvm::zip_equal(
           op->getResults(), types.take_back(op->getNumResults()))) {
    if (!isHalf(type))
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(type);
    Value wide = convert(builder, result, builder.getF32Type());
    for (OpOperand *use : uses)
      use->set(wide);
  }
}

static void widen(func::FuncOp function) {
  Block &body = function.front();
  OpBuilder builder(function.getBody());
  Type f32 = builder.getF32Type();
  // The arguments keep their types, so the body's uses wait on placeholders.
  SmallVector<std::pair<BlockArgument, Operation *>> placeholders;
  for (BlockArgument argument : body.getArguments()) {
    if (!isHalf(argument.getType()))
      continue;
    auto cast = UnrealizedConversionCastOp::create(
        builder, argument.getLoc(), argument.getType(), ValueRange());
    argument.replaceAllUsesWith(cast.getResult(0));
    placeholders.emplace_back(argument, cast);
  }
  SmallVector<std::pair<Operation *, SmallVector<Type>>> boundaries;
  body.walk([&](Operation *op) {
    if (isBoundary(op))
      boundaries.emplace_back(op, getTypes(op));
  });
  widenBody(body);
  for (const auto &[op, types] : boundaries)
    restoreTypes(op, types);
  for (auto [argument, placeholder] : placeholders) {
    IRRewriter rewriter(placeholder);
    rewriter.replaceOp(placeholder, convert(rewriter, argument, f32));
  }

  builder.setInsertionPoint(body.getTerminator());
  for (auto [result, type] : llvm::zip_equal(
           body.getTerminator()->getOpOperands(), function.getResultTypes()))
    if (isHalf(type))
      result.set(convert(builder, result.get(), getElementTypeOrSelf(type)));
}

namespace {

struct ComputeInF32Pass
    : quantopt::impl::ComputeInF32PassBase<ComputeInF32Pass> {
  void runOnOperation() override {
    if (failed(checkImported(getOperation())))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (shouldWiden(function))
        widen(function);
  }
};

} // namespace
