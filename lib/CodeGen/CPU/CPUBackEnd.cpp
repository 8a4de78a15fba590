//===- BackEnd.cpp - Kernels as tasks for a thread pool -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"
#include "CPU/Kernels.h"
#include "Closure.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kRuntime =
#include "CPU/Runtime.inc"
    ;

namespace {

class CPUBackEnd : public BackEnd {
public:
  CPUBackEnd(ModuleOp module, const Target &target, StringRef prefix)
      : BackEnd(module, target, prefix, kRuntime) {}

  void emitLayer(LayerOpInterface layer) override {
    cpu::emitLayer(layer, target);
  }

  void emitBlockCast(BlockCastOpInterface op) override {
    cpu::emitBlockCast(op, target);
  }

  void enter(Emitter &e, Value context) override {
    if (!target.featureTest.empty())
      Runtime::require(e, runtime.call(e, target.featureTest, context),
                       Status::UnsupportedCPU,
                       "this CPU lacks the instructions of target '" +
                           target.name + "'; use target 'generic'");
  }

  /// Plain loops serve `reference`, and whatever the vector loops decline.
  LogicalResult emitLoops(linalg::LinalgOp op) override {
    if (!target.isReference() && succeeded(cpu::emitLoops(op, target)))
      return success();
    IRRewriter rewriter(op);
    if (failed(linalg::linalgOpToLoops(rewriter, op)))
      return failure();
    rewriter.eraseOp(op);
    return success();
  }

  void outlineKernels(func::FuncOp function) override {
    function.walk([&](scf::ParallelOp op) {
      if (op->hasAttr(kTasksAttr))
        outline(op, function.getArgument(0));
    });
  }

private:
  void outline(scf::ParallelOp tasks, Value context);
};

} // namespace

void CPUBackEnd::outline(scf::ParallelOp tasks, Value context) {
  Emitter e(tasks);
  Type pointer = e.getPointerType();
  Closure closure(tasks.getRegion());
  func::FuncOp task = runtime.addFunction(
      e.getLoc(), "quantopt.task",
      e.getFunctionType({pointer, e.getIndexType(), pointer}, e.getI32Type()));
  if (!target.features.empty())
    task->setAttr("target_features", LLVM::TargetFeaturesAttr::get(
                                         e.getContext(), target.features));
  Block *entry = &task.front();
  e.setInsertionPointToStart(entry);
  Value fields =
      LLVM::LoadOp::create(e, closure.getType(), entry->getArgument(2));
  closure.bind(e, e.unpack(fields));
  tasks.getBody()->getTerminator()->erase();
  IRRewriter(e).mergeBlocks(tasks.getBody(), entry, entry->getArgument(1));
  e.setInsertionPointToEnd(entry);
  func::ReturnOp::create(e, Runtime::getStatus(e, Status::Ok));

  e.setInsertionPoint(tasks);
  Value memory = closure.store(e);
  Value callee =
      func::ConstantOp::create(e, task.getFunctionType(), task.getName());
  Value succeeded =
      runtime.call(e, "quantopt_parallel",
                   {context, callee, memory, tasks.getUpperBound()[0]});
  // The task's own message is the first, and so the one that stays.
  if (task.walk([](cf::AssertOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    Runtime::require(e, succeeded, Status::InvalidInput, "");
  tasks.erase();
}

std::unique_ptr<BackEnd> quantopt::createCPUBackEnd(ModuleOp module,
                                                    const Target &target,
                                                    StringRef prefix) {
  return std::make_unique<CPUBackEnd>(module, target, prefix);
}
