//===- Blocks.cpp - Running a large function in parts ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Blocks.h"

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Support/Storage.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace mlir::quantopt;

/// A cut is narrow if none is narrower within this many layers after it, which
/// is more than a transformer has between two residual additions.
static constexpr size_t kLayersAhead = 8;

void FunctionCopy::addResults(ValueRange values) {
  for (Value value : values) {
    (void)function.insertResult(function.getNumResults(), value.getType(), {});
    cast<func::ReturnOp>(function.front().getTerminator())
        .getOperandsMutable()
        .append(value);
  }
}

FunctionCopy quantopt::copyFunction(func::FuncOp original) {
  FunctionCopy copy;
  copy.module = cast<ModuleOp>(original->getParentOp()->clone(copy.mapping));
  copy.function = copy.module->lookupSymbol<func::FuncOp>(original.getName());
  return copy;
}

SmallVector<TensorRef> BlockCall::getArguments() const {
  SmallVector<TensorRef> arguments = inputs;
  for (const auto &[type, storage] : carried)
    arguments.push_back({storage->getBytes().data(), type.getShape()});
  return arguments;
}

void BlockCall::advance(MutableArrayRef<HostTensor> results) {
  carried.clear();
  for (HostTensor &tensor : results)
    carried.emplace_back(tensor.type, Storage::adopt(std::move(tensor.buffer)));
}

// Cutting

static bool isLayer(Operation *op) {
  return isa<LayerOpInterface>(op) || matchContraction(op);
}

/// Whether a block should run `op` again instead of taking its results. That
/// keeps a layer together with its marks and its padding.
static bool isCheap(Operation *op) {
  return movesData(op) ||
         isa<CalibrateOp, tensor::PadOp, tensor::EmptyOp, linalg::FillOp>(op) ||
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
}

/// Whether each call starts from the same state, and never reads what it has
/// written. Only then can every block have state of its own.
static bool keepsStateApart(func::FuncOp function) {
  auto globals =
      function->getParentOfType<ModuleOp>().getOps<ml_program::GlobalOp>();
  DenseSet<Attribute> written;
  for (Operation &op : function.front()) {
    if (!isStateAccess(&op))
      continue;
    SymbolRefAttr global =
        SymbolTable::getSymbolUses(&op)->begin()->getSymbolRef();
    if (written.contains(global))
      return false;
    if (!isa<ml_program::GlobalLoadOp>(op))
      written.insert(global);
  }
  return globals.empty() || llvm::any_of(globals, isCache);
}

/// The `ops`, and all that they depend on short of other `placed` ops. The
/// results that they take from those are added to `inputs`.
static SetVector<Operation *> findSlice(ArrayRef<Operation *> ops,
                                        const SetVector<Operation *> &placed,
                                        SetVector<Value> &inputs) {
  SetVector<Operation *> slice(ops.begin(), ops.end());
  for (size_t next = 0; next < slice.size(); ++next)
    for (Value value : getDependencies(slice[next]))
      if (Operation *producer = value.getDefiningOp()) {
        if (placed.contains(producer))
          inputs.insert(value);
        else
          slice.insert(producer);
      }
  return slice;
}

static int64_t countConstantBytes(ArrayRef<Operation *> ops) {
  int64_t bytes = 0;
  for (Operation *op : ops)
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      if (auto type = dyn_cast<RankedTensorType>(constant.getType()))
        bytes += type.getNumElements() *
                 static_cast<int64_t>(getElementSize(type.getElementType()));
  return bytes;
}

Blocks::Blocks(func::FuncOp function, int64_t bytes) : function(function) {
  if (countConstantBytes(function->getParentOfType<ModuleOp>()) <= bytes ||
      !function.getBody().hasOneBlock() || !keepsStateApart(function))
    return;

  // For each placed op, the weights up to it and how many layers come before.
  std::vector<int64_t> weights = {0};
  std::vector<size_t> layers = {0};
  DenseMap<Value, size_t> lastUses;
  DenseSet<Operation *> dependsOnPlaced;
  for (Operation &op : function.front()) {
    SetVector<Value> dependencies = getDependencies(&op);
    bool follows = llvm::any_of(dependencies, [&](Value value) {
      return dependsOnPlaced.contains(value.getDefiningOp());
    });
    // A lookup counts as a layer, so that later blocks do without its table.
    bool looksUp =
        op.getNumRegions() > 0 && llvm::any_of(dependencies, [&](Value value) {
          auto type = dyn_cast<ShapedType>(value.getType());
          return type && type.getRank() > 1 &&
                 !llvm::is_contained(op.getOperands(), value) &&
                 isKnownAtCompileTime(value);
        });
    bool hasWeights = looksUp || isLayer(&op);
    bool isPlaced = hasWeights || (follows && !isCheap(&op)) ||
                    (!isEvaluable(&op) && !isa<ml_program::GlobalLoadOp>(op));
    if (follows || isPlaced)
      dependsOnPlaced.insert(&op);
    if (!isPlaced)
      continue;
    SetVector<Value> inputs;
    SetVector<Operation *> slice = findSlice(&op, placed, inputs);
    for (Value input : inputs)
      lastUses[input] = placed.size();
    placed.insert(&op);
    weights.push_back(weights.back() +
                      ::countConstantBytes(slice.getArrayRef()));
    layers.push_back(layers.back() + hasWeights);
  }

  // Between each two layers, the last of the cuts that the fewest tensors
  // cross.
  std::vector<std::optional<Cut>> narrowest(layers.back());
  SmallVector<Value, 1> alive;
  for (size_t position = 1; layers[position] < layers.back(); ++position) {
    llvm::append_range(alive, placed[position - 1]->getResults());
    llvm::erase_if(
        alive, [&](Value value) { return lastUses.lookup(value) < position; });
    std::optional<Cut> &best = narrowest[layers[position]];
    bool arePorts = llvm::all_of(alive, [](Value value) {
      auto type = dyn_cast<RankedTensorType>(value.getType());
      return type && isPortElement(type.getElementType());
    });
    if (arePorts && !alive.empty() &&
        (!best || alive.size() <= best->crossing.size()))
      best = {position, alive};
  }

  int64_t start = 0;
  for (auto [layer, cut] : llvm::enumerate(narrowest)) {
    auto isNarrower = [&](const std::optional<Cut> &later) {
      return later && later->crossing.size() < cut->crossing.size();
    };
    if (cut && weights[cut->position] - start >= bytes &&
        llvm::none_of(
            ArrayRef(narrowest).drop_front(layer).take_front(kLayersAhead),
            isNarrower)) {
      cuts.push_back(*cut);
      start = weights[cut->position];
    }
  }
}

FunctionCopy Blocks::extract(size_t block) const {
  if (cuts.empty())
    return copyFunction(function);
  func::FuncOp original = function;
  auto module = original->getParentOfType<ModuleOp>();
  FunctionCopy copy;
  copy.module = module.cloneWithoutRegions();
  auto builder =
      OpBuilder::atBlockEnd(&copy.module->getRegion().emplaceBlock());
  for (Operation &op : *module.getBody())
    if (auto other = dyn_cast<func::FuncOp>(op); !other || !other.isPublic())
      builder.clone(op);
  copy.function = builder.cloneWithoutRegions(original);
  builder.setInsertionPointToStart(copy.function.addEntryBlock());
  copy.mapping.map(original.getArguments(), copy.function.getArguments());

  Cut first = block > 0 ? cuts[block - 1] : Cut{0, {}};
  for (Value value : first.crossing) {
    (void)copy.function.insertArgument(copy.function.getNumArguments(),
                                       value.getType(), {}, value.getLoc());
    copy.mapping.map(value, copy.function.getArguments().back());
  }
  size_t end = isLast(block) ? placed.size() : cuts[block].position;
  SetVector<Value> inputs;
  SetVector<Operation *> slice = findSlice(
      placed.getArrayRef().slice(first.position, end - first.position), placed,
      inputs);
  for (Operation &op : original.front())
    if (slice.contains(&op))
      builder.clone(op, copy.mapping);
  if (isLast(block))
    return copy;

  func::ReturnOp::create(builder, original.getLoc());
  (void)copy.function.eraseResults(
      llvm::BitVector(original.getNumResults(), true));
  for (Value value : cuts[block].crossing)
    copy.addResults(copy.mapping.lookup(value));
  return copy;
}

LogicalResult Blocks::run(MutableArrayRef<BlockCall> calls, KernelCache &cache,
                          ResultHandler handle) const {
  for (size_t block = 0; block < size(); ++block) {
    FunctionCopy copy = extract(block);
    std::unique_ptr<Runner> runner = Runner::create(copy.function, cache);
    if (!runner)
      return failure();
    for (auto [number, call] : llvm::enumerate(calls)) {
      FailureOr<Results> results = runner->run(call.getArguments());
      if (failed(results) ||
          failed(reportProgress(function->getContext(),
                                block * calls.size() + number + 1,
                                size() * calls.size())) ||
          (isLast(block) && failed(handle(number, *results))))
        return failure();
      if (!isLast(block))
        call.advance(*results);
    }
  }
  return success();
}
