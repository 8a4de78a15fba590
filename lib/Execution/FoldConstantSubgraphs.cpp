//===- FoldConstantSubgraphs.cpp - Running what is constant ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Execution/Passes.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_FOLDCONSTANTSUBGRAPHSPASS
#include "QuantOpt/Execution/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool hasStorableType(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  Type element = tensor ? tensor.getElementType() : value.getType();
  return (!tensor || tensor.hasStaticShape()) && isPortElement(element);
}

static bool canCompile(Operation *op) {
  return isEvaluable(op) &&
         !op->walk([](Operation *nested) {
              return WalkResult(success(
                  isa_and_present<arith::ArithDialect, linalg::LinalgDialect,
                                  math::MathDialect, tensor::TensorDialect>(
                      nested->getDialect())));
            }).wasInterrupted();
}

/// Whether `op` says in a few numbers what its result would say in many.
static bool isCompact(Operation *op) {
  if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op)) {
    Operation *source = op->getOperand(0).getDefiningOp();
    return !isa<arith::ConstantOp>(source) && isCompact(source);
  }
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return isa<arith::ConstantOp, tensor::EmptyOp, linalg::FillOp>(op) ||
         (generic && isBroadcast(generic));
}

namespace {

/// The constant part of a function.
struct Subgraph {
  explicit Subgraph(func::FuncOp function);

  /// In the function's order.
  SetVector<Operation *> ops;
  /// The values to compute, which the rest of the function uses.
  SetVector<Value> results;
};

} // namespace

Subgraph::Subgraph(func::FuncOp function) {
  auto isConstant = [&](Value value) {
    return ops.contains(value.getDefiningOp());
  };
  SetVector<Value> needed;
  for (Operation &op : function.front()) {
    SetVector<Value> dependencies = getDependencies(&op);
    if (canCompile(&op) && llvm::all_of(dependencies, isConstant))
      ops.insert(&op);
    else
      needed.insert_range(llvm::make_filter_range(dependencies, isConstant));
  }
  for (size_t i = 0; i < needed.size(); ++i) {
    Operation *producer = needed[i].getDefiningOp();
    if (isCompact(producer) || !hasStorableType(needed[i]))
      needed.insert_range(getDependencies(producer));
    else
      results.insert(needed[i]);
  }
}

static OwningOpRef<ModuleOp> extract(const Subgraph &subgraph,
                                     ValueRange results, Location loc) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  OpBuilder builder(module->getBodyRegion());
  auto function =
      func::FuncOp::create(builder, loc, "constants",
                           builder.getFunctionType({}, results.getTypes()));
  builder.setInsertionPointToStart(function.addEntryBlock());
  SetVector<Value> needed(results.begin(), results.end());
  DenseSet<Operation *> producers;
  for (size_t i = 0; i < needed.size(); ++i)
    if (Operation *op = needed[i].getDefiningOp(); producers.insert(op).second)
      needed.insert_range(getDependencies(op));
  IRMapping mapping;
  for (Operation *op : subgraph.ops)
    if (producers.contains(op))
      builder.clone(*op, mapping);
  func::ReturnOp::create(builder, loc,
                         llvm::map_to_vector(results, [&](Value value) {
                           return mapping.lookup(value);
                         }));
  return module;
}

static void replaceWithConstant(Value value, ElementsAttr elements) {
  TypedAttr attr = elements;
  if (!isa<TensorType>(value.getType()))
    attr = cast<TypedAttr>(elements.getSplatValue<Attribute>());
  OpBuilder builder(value.getDefiningOp());
  value.replaceAllUsesWith(
      arith::ConstantOp::create(builder, value.getLoc(), attr));
}

/// Appends a constant for each of `results` to `values`.
static LogicalResult compute(const Subgraph &subgraph, ValueRange results,
                             Location loc, SmallVector<ElementsAttr> &values) {
  FailureOr<Executable> executable =
      Executable::compile(*extract(subgraph, results, loc), "reference");
  if (failed(executable))
    return failure();
  llvm::Expected<SmallVector<HostTensor>> tensors =
      Session(*executable, /*threads=*/1)
          .run(executable->getEntryPoint("constants"), {});
  if (!tensors)
    return emitError(loc, toString(tensors.takeError()));
  for (HostTensor &tensor : *tensors) {
    values.push_back(
        makeConstant(tensor.type, [&](MutableArrayRef<char> bytes) {
          llvm::copy(tensor.getBytes(), bytes.begin());
        }));
    tensor.buffer.reset();
  }
  return success();
}

static size_t countBytes(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor
             ? tensor.getNumElements() * getElementSize(tensor.getElementType())
             : 0;
}

static LogicalResult evaluate(func::FuncOp function) {
  Subgraph subgraph(function);
  SmallVector<ElementsAttr> values;
  // The results may be all the weights of a model, so they come in batches.
  for (ArrayRef<Value> rest = subgraph.results.getArrayRef(); !rest.empty();) {
    size_t count = 0;
    for (size_t bytes = 0; count < rest.size() && Storage::isSmall(bytes);)
      bytes += countBytes(rest[count++]);
    if (failed(compute(subgraph, rest.take_front(count), function.getLoc(),
                       values)))
      return failure();
    rest = rest.drop_front(count);
  }
  for (auto [result, value] : llvm::zip_equal(subgraph.results, values))
    replaceWithConstant(result, value);
  return success();
}

namespace {

struct FoldConstantSubgraphsPass
    : quantopt::impl::FoldConstantSubgraphsPassBase<FoldConstantSubgraphsPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    addCompilerDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    StepScope scope(getOperation(), [this](OpPassManager &pm, Operation *op) {
      return runPipeline(pm, op);
    });
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal() && failed(evaluate(function)))
        return signalPassFailure();
    if (failed(applyPatterns(module, {})))
      signalPassFailure();
  }
};

} // namespace
