//===- ExportEntryPoints.cpp - C names, and the sizes of results ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPORTENTRYPOINTSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The scalar ops and the assertions that depend on nothing but the sizes of
/// the arguments.
static DenseSet<Operation *> findOpsOnInputSizes(func::FuncOp function) {
  DenseSet<Operation *> found;
  auto isFound = [&](Value value) {
    return found.contains(value.getDefiningOp());
  };
  for (Operation &op : function.front()) {
    auto dim = dyn_cast<tensor::DimOp>(op);
    bool isScalar =
        op.getNumRegions() == 0 &&
        llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>);
    if (dim ? isa<BlockArgument>(dim.getSource()) && isFound(dim.getIndex())
            : isScalar && (isa<cf::AssertOp>(op) || isMemoryEffectFree(&op)) &&
                  llvm::all_of(op.getOperands(), isFound))
      found.insert(&op);
  }
  return found;
}

/// The shape checks require what a loop carries to keep its sizes.
static LogicalResult readSizeBeforeLoop(tensor::DimOp op,
                                        PatternRewriter &rewriter) {
  auto loop = op.getSource().getDefiningOp<scf::ForOp>();
  if (!loop)
    return rewriter.notifyMatchFailure(op, "not the result of a loop");
  Value initial = loop.getTiedLoopInit(cast<OpResult>(op.getSource()))->get();
  rewriter.modifyOpInPlace(op, [&] { op.getSourceMutable().assign(initial); });
  return success();
}

/// Adds a function that returns the dynamic sizes of `function`'s results.
static LogicalResult addSizesFunction(func::FuncOp function, StringRef name) {
  ImplicitLocOpBuilder b(function.getLoc(), function);
  auto sizes = cast<func::FuncOp>(b.clone(*function));
  sizes.setName(name);
  sizes->setAttr(QuantOptDialect::kSizesOnlyAttr, b.getUnitAttr());
  sizes.removeResAttrsAttr();
  sizes.walk(expandAppend);

  // Loops that fill buffers, and most assertions, would keep the data alive.
  // Those on the inputs' sizes stay, as they know best what is wrong.
  DenseSet<Operation *> onSizes = findOpsOnInputSizes(sizes);
  sizes.getBody().walk([&](Operation *op) {
    if (op->getNumResults() == 0 && !op->hasTrait<OpTrait::IsTerminator>() &&
        !onSizes.contains(op))
      op->erase();
  });

  Operation *terminator = sizes.front().getTerminator();
  b.setInsertionPoint(terminator);
  SmallVector<Value> results;
  for (Value result : terminator->getOperands())
    if (isa<TensorType>(result.getType()))
      llvm::append_range(results,
                         tensor::createDynamicDimValues(b, b.getLoc(), result));
  for (Value size : results)
    cf::AssertOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::sge, size,
                              arith::ConstantIndexOp::create(b, 0)),
        "an input is too small for the model");
  terminator->setOperands(results);
  sizes.setType(b.getFunctionType(sizes.getArgumentTypes(),
                                  ValueRange(results).getTypes()));

  PopulateFn populate = [](RewritePatternSet &patterns) {
    patterns.add(readSizeBeforeLoop);
  };
  if (failed(applyPatterns(sizes, populate)))
    return failure();
  SmallVector<Value> data(sizes.getArguments());
  sizes.walk([&](memref::AllocOp op) { data.push_back(op); });
  for (Value value : data)
    for (Operation *user : value.getUsers())
      if (!isa<tensor::DimOp>(user))
        return emitError(user->getLoc(), "cannot lower '")
               << function.getName()
               << "': the size of a result depends on the data that '"
               << user->getName() << "' reads";
  return success();
}

/// Renames the entry points, and adds the functions for their result sizes.
static LogicalResult exportEntryPoints(ModuleOp module, StringRef name) {
  FailureOr<Interface> interface = Interface::get(module, name);
  if (failed(interface))
    return failure();
  SmallVector<func::FuncOp> functions = getEntryPoints(module);
  for (auto [function, entry] :
       llvm::zip_equal(functions, interface->entryPoints)) {
    if (!entry.sizesSymbol.empty() &&
        failed(addSizesFunction(function, entry.sizesSymbol)))
      return failure();
    function.setName(entry.symbol);
  }
  return success();
}

namespace {

struct ExportEntryPointsPass
    : quantopt::impl::ExportEntryPointsPassBase<ExportEntryPointsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
      function->removeAttr(QuantOptDialect::kPlanAttr);
      if (!function.isPublic() && function.symbolKnownUseEmpty(module))
        function.erase();
    }
    if (failed(exportEntryPoints(module, name)))
      signalPassFailure();
  }
};

} // namespace
