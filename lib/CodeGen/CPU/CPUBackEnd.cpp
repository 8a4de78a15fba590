//===- CPUBackEnd.cpp - Kernels as tasks for a thread pool ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Batches.h"
#include "Emit/BackEnd.h"
#include "Emit/Closure.h"
#include "Emit/Twins.h"
#include "Kernels.h"
#include "Pairing.h"
#include "Speculation.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Support/NumPy.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kRuntime =
#include "CPURuntime.inc"
    ;

/// All of their buffers are live at once.
static constexpr size_t kMaxJoinedLayers = 4;

/// The buffers that a task may keep on the stack. The caller's thread runs
/// tasks too, and its whole stack may be 128 KB.
static constexpr uint64_t kMaxStackBytes = 32 << 10;

/// Moves the buffers of `task` that exceed `kMaxStackBytes` to the `workspace`
/// of its thread, and returns the bytes that they take there.
static int64_t moveBuffersOffStack(func::FuncOp task, Value workspace) {
  DataLayout layout;
  uint64_t onStack = 0, moved = 0;
  task.walk([&](LLVM::AllocaOp buffer) {
    uint64_t bytes = llvm::alignTo(
        layout.getTypeSize(buffer.getElemType()) *
            getConstantIntValue(buffer.getArraySize()).value_or(0),
        buffer.getAlignment().value_or(1));
    if (onStack + bytes <= kMaxStackBytes) {
      onStack += bytes;
      return;
    }
    Emitter e(buffer);
    Value offset = e.index(static_cast<int64_t>(moved));
    IRRewriter(e).replaceOp(buffer,
                            e.advance(workspace, e.getI8Type(), offset));
    moved += bytes;
  });
  return static_cast<int64_t>(moved);
}

static Value getContextArgument(Operation *op) {
  return op->getParentOfType<func::FuncOp>().getArguments().back();
}

static std::string describeLoops(linalg::LinalgOp op) {
  StringRef kind = op.getNumReductionLoops() > 0 ? "reduction" : "elementwise";
  if (!isa<linalg::GenericOp>(op))
    kind = op->getName().stripDialect();
  return (getLayerName(op) + "\t" + kind + " " +
          formatShape(op.getStaticLoopRanges()))
      .str();
}

/// Two for each product of the plain layer.
static Value countOperations(LayerOpInterface layer, int64_t products) {
  Emitter e(layer);
  Value count = e.product(getValueOrCreateConstantIndexOp(
      e, e.getLoc(), layer.buildOutputSizes(e)));
  int64_t last = layer.getInput().getType().getRank() - 1;
  count =
      e.mul(count, products > 0
                       ? e.index(products)
                       : e.createOrFold<tensor::DimOp>(layer.getInput(), last));
  return e.mul(count, 2);
}

static LogicalResult emitPlainLoops(linalg::LinalgOp op) {
  // Only a task can run again.
  if (containsOp<ToStepsOp>(op)) {
    Emitter e(op);
    e.tasks({}, [&](ArrayRef<Value>) {
      op->moveBefore(e.getBlock(), e.getInsertionPoint());
    });
  }
  IRRewriter rewriter(op);
  if (failed(linalg::linalgOpToLoops(rewriter, op)))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

namespace {

class CPUBackEnd : public BackEnd {
public:
  CPUBackEnd(ModuleOp module, const Target &target, bool profiles)
      : BackEnd(module, target), profiles(profiles),
        batches(runtime.hasSymbol(kRunBatchSymbol)) {}

  void prepareLayers(ArrayRef<LayerOpInterface> layers) override;
  void emitLayer(LayerOpInterface layer) override;

  void emitBlockCast(BlockCastOpInterface op) override {
    profile(op, getLayerName(op) + "\tblock cast");
    emitOnce(op, [&] { cpu::emitBlockCast(op, target); });
  }

  void emitAttention(AttentionOp op) override {
    if (profiles)
      profile(op, op.getName() + "\tattention " +
                      formatShape(op.getType().getShape()));
    emitOnce(op, [&] { cpu::emitAttention(op, target); });
  }

  void emitRows(RowsOp op) override {
    profile(op, op.getName() + "\trows " +
                    formatShape(cast<ShapedType>(op.getType(0)).getShape()));
    emitOnce(op, [&] { cpu::emitRows(op, target); });
  }

  void emitRotation(RotateOp op) override {
    profile(op, getLayerName(op) + "\trotation");
    emitOnce(op, [&] { cpu::emitRotation(op); });
  }

  void emitGuess(GuessScalesOp op) override { cpu::emitGuess(op, runtime); }

  void finishTensorOps() override { twins.clear(); }

  void finish(ModuleOp module) override {
    if (batches)
      for (func::FuncOp function : getEntryPoints(module))
        cpu::addBatchFunction(function, runtime);
  }

  void enter(Emitter &e, Value context) override {
    runtime.call(e, "quantopt_begin_call", context);
    if (target.features.empty())
      return;
    bool isArm = !target.triple.empty();
    SmallVector<Value> arguments;
    auto pass = [&](unsigned width, ArrayRef<uint64_t> masks) {
      for (uint64_t mask : masks)
        arguments.push_back(arith::ConstantIntOp::create(
            e, llvm::SignExtend64(mask, width), width));
    };
    if (auto [ebx, ecx, eax, savedState, edx] = target.cpuid; !isArm) {
      arguments.push_back(context);
      pass(32, {ebx, ecx, eax, savedState, edx});
    } else {
      pass(64, {target.capabilities.first, target.capabilities.second});
    }
    Runtime::require(
        e,
        runtime.call(
            e, isArm ? "quantopt_has_capabilities" : "quantopt_has_features",
            arguments),
        Status::UnsupportedCPU,
        "this CPU lacks the instructions of target '" + target.name +
            "'; use target '" + (isArm ? "aarch64" : "generic") + "'");
  }

  void leave(Emitter &e, Value context) override {
    runtime.call(e, "quantopt_end_call", context);
  }

  /// Plain loops serve `reference`, and whatever the vector loops decline.
  LogicalResult emitLoops(linalg::LinalgOp op) override {
    if (profiles)
      profile(op, describeLoops(op));
    LogicalResult result = success();
    speculate(op, [&] {
      if (target.isReference() || failed(cpu::emitLoops(op, target)))
        result = emitPlainLoops(op);
    });
    return result;
  }

  void outlineKernels(func::FuncOp function) override {
    outlineAll(function, function.getArgument(0));
  }

private:
  void speculate(Operation *op, function_ref<void()> emit) {
    cpu::emitSpeculatively(op, target, runtime, emit);
  }
  void emitOnce(Operation *op, function_ref<void()> emit);
  void outlineAll(Operation *root, Value context);
  void outline(scf::ParallelOp tasks, Value context);
  /// Announces the kernel that `op` becomes; see `kProfileSymbol`.
  void profile(Operation *op, const Twine &label, Value operations = {});

  bool profiles, batches;
  Twins twins;
  cpu::RowPooling pooling{runtime};
};

} // namespace

void CPUBackEnd::profile(Operation *op, const Twine &label, Value operations) {
  if (!profiles)
    return;
  Emitter e(op);
  Value text = runtime.getString(e, label.str());
  runtime.call(e, kProfileSymbol, {text, operations ? operations : e.index(0)});
}

/// Any op between two layers may need the first, so only neighbours count. A
/// layer that settles scales cannot be held back.
static bool canRunWithNext(Operation *op, ArrayRef<Operation *> earlier) {
  auto layer = dyn_cast<MatmulOp>(op);
  auto next = dyn_cast<MatmulOp>(op->getNextNode());
  return layer && next && layer.getInput() == next.getInput() &&
         !containsOp<ToStepsOp>(layer) && !containsOp<ToStepsOp>(next) &&
         llvm::none_of(next->getOperands(), [&](Value operand) {
           return llvm::is_contained(earlier, operand.getDefiningOp());
         });
}

/// A profile is of each layer by itself.
void CPUBackEnd::prepareLayers(ArrayRef<LayerOpInterface> layers) {
  SmallVector<Operation *> joined;
  for (Operation *layer : layers) {
    joined.push_back(layer);
    if (!profiles && joined.size() < kMaxJoinedLayers &&
        canRunWithNext(layer, joined))
      continue;
    Value context = getContextArgument(layer);
    if (batches)
      pooling.pool(joined, context);
    if (joined.size() > 1) {
      Emitter e(layer->getNextNode());
      runtime.call(e, kEndChainsSymbol, context);
      for (Operation *own : joined) {
        e.setInsertionPoint(own);
        runtime.call(e, kBeginChainSymbol, context);
      }
    }
    joined.clear();
  }
}

void CPUBackEnd::emitLayer(LayerOpInterface layer) {
  cpu::Strategy strategy = cpu::Strategy::read(layer, target);
  if (strategy.isPaired && !layer.isGrouped())
    cpu::subtractColumnTerms(layer);
  if (profiles)
    profile(layer,
            layer.getName() + "\t" + strategy.getName() + " " +
                formatShape(layer.getOutput().getType().getShape()),
            countOperations(layer, static_cast<int64_t>(strategy.products)));
  if (strategy.kernel == KernelKind::Depthwise)
    speculate(layer, [&] { cpu::emitDepthwiseLayer(layer, target, strategy); });
  else if (strategy.kernel == KernelKind::Winograd)
    speculate(layer, [&] { cpu::emitWinogradLayer(layer, target, strategy); });
  else if (strategy.kernel == KernelKind::Groups)
    emitOnce(layer, [&] { cpu::emitGroupedLayer(layer, target, strategy); });
  // Such a kernel depends on the values of its weights.
  else if (strategy.instruction.saturates())
    speculate(layer, [&] { cpu::emitPanelLayer(layer, target, strategy); });
  else
    emitOnce(layer, [&] { cpu::emitPanelLayer(layer, target, strategy); });
}

void CPUBackEnd::emitOnce(Operation *op, function_ref<void()> emit) {
  // The code of a twin is told from the rest by its inputs.
  if (op->getNumOperands() == 0)
    return emit();
  Value context = getContextArgument(op);
  twins.replace(
      op, [&] { speculate(op, emit); },
      [&](Operation *made) { outlineAll(made, context); });
}

void CPUBackEnd::outlineAll(Operation *root, Value context) {
  root->walk([&](scf::ParallelOp op) {
    if (op->hasAttr(kTasksAttr))
      outline(op, context);
  });
}

void CPUBackEnd::outline(scf::ParallelOp tasks, Value context) {
  Emitter e(tasks);
  Type pointer = e.getPointerType();
  Closure closure(tasks.getRegion());
  func::FuncOp task = runtime.addFunction(
      e.getLoc(), kTaskPrefix,
      e.getFunctionType({pointer, e.getIndexType(), pointer, pointer},
                        e.getI32Type()));
  // Untuned, LLVM splits most `vpdpwssd` in two to shorten a chain of sums. The
  // kernels have enough chains.
  StringRef tuning = target.features.contains("vnni") ? ",+fast-dpwssd" : "";
  if (!target.features.empty())
    task->setAttr("target_features",
                  LLVM::TargetFeaturesAttr::get(
                      e.getContext(), (target.features + tuning).str()));
  Block *entry = &task.front();
  e.setInsertionPointToStart(entry);
  Value fields =
      LLVM::LoadOp::create(e, closure.getType(), entry->getArgument(2));
  closure.bind(e, e.getFields(fields));
  tasks.getBody()->getTerminator()->erase();
  IRRewriter(e).mergeBlocks(tasks.getBody(), entry, entry->getArgument(1));
  e.setInsertionPointToEnd(entry);
  func::ReturnOp::create(e, Runtime::getStatus(e, Status::Ok));

  e.setInsertionPoint(tasks);
  if (int64_t bytes = moveBuffersOffStack(task, entry->getArgument(3))) {
    task.setArgAttr(3, LLVM::LLVMDialect::getNoAliasAttrName(),
                    e.getUnitAttr());
    Runtime::require(e,
                     runtime.call(e, "quantopt_reserve_workspaces",
                                  {context, e.index(bytes)}),
                     Status::OutOfMemory, "out of memory");
  }
  Value memory = closure.store(e);
  Value callee =
      func::ConstantOp::create(e, task.getFunctionType(), task.getName());
  Value end = LLVM::GEPOp::create(e, pointer, closure.getType(), memory,
                                  ArrayRef<LLVM::GEPArg>{1});
  Value succeeded =
      runtime.call(e, "quantopt_parallel",
                   {context, callee, memory, end, tasks.getUpperBound()[0]});
  // The task's own message is the first, and so the one that stays.
  if (containsOp<cf::AssertOp>(task))
    Runtime::require(e, succeeded, Status::InvalidInput, "");
  tasks.erase();
}

void quantopt::linkCPURuntime(ModuleOp module, StringRef prefix) {
  Runtime::link(module, prefix, kRuntime);
}

std::unique_ptr<BackEnd> quantopt::createCPUBackEnd(ModuleOp module,
                                                    const Target &target,
                                                    bool profiles) {
  return std::make_unique<CPUBackEnd>(module, target, profiles);
}
