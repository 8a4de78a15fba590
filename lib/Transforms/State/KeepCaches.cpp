//===- KeepCaches.cpp - From arguments to caches --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Shapes.h"
#include "QuantOpt/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_KEEPCACHESPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The one op that reads the elements of `past`, if it adds to their end.
static tensor::ConcatOp findGrowth(BlockArgument past) {
  auto readers = llvm::filter_to_vector(past.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  auto concat = readers.size() == 1 ? dyn_cast<tensor::ConcatOp>(readers[0])
                                    : tensor::ConcatOp();
  if (!concat || concat.getInputs().size() != 2 ||
      concat.getInputs()[0] != past || concat->getBlock() != past.getOwner() ||
      concat.getType() != past.getType() ||
      concat.getType().getNumDynamicDims() != 1 ||
      !concat.getType().isDynamicDim(concat.getDim()))
    return {};
  return concat;
}

static LogicalResult keepCache(func::FuncOp function, BlockArgument past,
                               int64_t capacity, SymbolTable &symbols) {
  std::string name = getArgumentName(function, past.getArgNumber());
  tensor::ConcatOp concat = findGrowth(past);
  if (!concat)
    return emitError(function.getLoc(), "cannot keep '")
           << name
           << "' as a cache: it must have one dynamic axis, and be read only "
              "by a concatenation that adds to the end of that";
  RankedTensorType type = concat.getType();
  ImplicitLocOpBuilder b(concat.getLoc(), function.getContext());
  RankedTensorType empty = withSize(type, concat.getDim(), 0);
  auto global = ml_program::GlobalOp::create(b, name, type, /*is_mutable=*/true,
                                             b.getZeroAttr(empty),
                                             b.getStringAttr("private"));
  auto symbol =
      FlatSymbolRefAttr::get(symbols.insert(global, function->getIterator()));

  b.setInsertionPointToStart(past.getOwner());
  past.replaceAllUsesWith(ml_program::GlobalLoadOp::create(b, type, symbol));
  Operation *terminator = function.front().getTerminator();
  for (unsigned result : llvm::reverse(llvm::seq(function.getNumResults()))) {
    if (terminator->getOperand(result) != concat)
      continue;
    terminator->eraseOperand(result);
    (void)function.eraseResult(result);
  }
  b.setInsertionPoint(concat);
  Value added = concat.getInputs()[1];
  RankedTensorType own =
      withSize(type, concat.getDim(),
               cast<ShapedType>(added.getType()).getDimSize(concat.getDim()));
  added = b.createOrFold<tensor::CastOp>(own, added);
  IRRewriter(b).replaceOpWithNewOp<AppendOp>(concat, type, added,
                                             symbol.getValue(), capacity);
  return function.eraseArgument(past.getArgNumber());
}

namespace {

struct KeepCachesPass : quantopt::impl::KeepCachesPassBase<KeepCachesPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    auto fail = [&](const Twine &message) {
      emitError(UnknownLoc::get(&getContext()), message);
      signalPassFailure();
    };
    if (capacity < 1)
      return fail("expected a capacity of at least 1, but got " +
                  Twine(capacity));
    bool hasAny = false;
    for (func::FuncOp function : getEntryPoints(module)) {
      // A default name changes as the arguments before it go.
      auto isCache = [&](BlockArgument argument) {
        return quantopt::getArgumentName(function, argument.getArgNumber())
            .starts_with(prefix);
      };
      for (BlockArgument past :
           llvm::filter_to_vector(function.getArguments(), isCache)) {
        hasAny = true;
        if (failed(keepCache(function, past, capacity, symbols)))
          return signalPassFailure();
      }
    }
    if (!hasAny)
      return fail("no argument has a name that starts with '" + prefix + "'");
    QuantOptDialect::stampFormat(module);
  }
};

} // namespace
