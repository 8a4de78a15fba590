//===- Scores.cpp - A matrix of scores as scalar code ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scores.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::quantopt;

/// Far more ops than lie between the two products of any attention.
static constexpr int64_t kMaxDepth = 64;

ScoreFormula::ScoreFormula(Location loc, unsigned batchRank, bool hasOneQuery)
    : loc(loc), query(batchRank), key(batchRank + 1), hasOneQuery(hasOneQuery),
      builder(loc.getContext()) {
  block.addArgument(builder.getIndexType(), loc);
  block.addArgument(builder.getIndexType(), loc);
  builder.setInsertionPointToEnd(&block);
}

bool ScoreFormula::isMatrix(const Access &access) const {
  return access.dependsOn(key) && (hasOneQuery || access.dependsOn(query));
}

bool ScoreFormula::isPlain(const Access &access) const {
  return llvm::all_of(access.map.getResults(), [&](AffineExpr index) {
    return isa<AffineDimExpr>(index) ||
           (!index.isFunctionOfDim(query) && !index.isFunctionOfDim(key));
  });
}

Value ScoreFormula::build(const Access &access) {
  if (Value known = built.lookup({access.tensor, access.map}))
    return known;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Value scalar = depth < kMaxDepth ? buildProducer(access) : Value();
  if (scalar) {
    covered.insert(access.tensor.getDefiningOp());
  } else {
    scalar = block.addArgument(getElementTypeOrSelf(access.tensor), loc);
    elements.push_back({scalar, access});
  }
  return built[{access.tensor, access.map}] = scalar;
}

bool quantopt::hasOnlyWholeTensorCasts(Operation *root) {
  return !root->walk([](QuantCastOpInterface cast) {
                return WalkResult(
                    success(cast.getFinestParams().isPerTensor()));
              })
              .wasInterrupted();
}

Value ScoreFormula::buildProducer(const Access &access) {
  if (TypedAttr uniform = getUniform(access.tensor))
    return arith::ConstantOp::create(builder, loc, uniform);
  if (std::optional<Access> source = access.lookThrough())
    return isPlain(*source) ? build(*source) : Value();
  Operation *op = access.tensor.getDefiningOp();
  if (!op || !hasOnlyWholeTensorCasts(op))
    return {};
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return generic.isAllParallelLoops() ? buildElementwise(generic, access)
                                        : buildReduction(generic, access);
  if (!isMatrix(access))
    return {};
  if (auto layer = dyn_cast<MatmulOp>(op))
    return buildProduct(layer, access.map);
  if (!isa<QuantCastOpInterface>(op))
    return {};
  IRMapping mapping;
  mapping.map(op->getOperand(0), build({op->getOperand(0), access.map}));
  Value scalar = builder.clone(*op, mapping)->getResult(0);
  scalar.setType(getElementTypeOrSelf(access.tensor));
  return scalar;
}

Value ScoreFormula::buildProduct(MatmulOp op, AffineMap map) {
  LayerOpInterface layer = op;
  if (!products.empty() || op.getPacked() || !op.getScales().empty())
    return {};
  TensorBuilder b(builder, loc);
  Value sum = block.addArgument(layer.getAccumulatorType(), loc);
  products.push_back({sum, op, map});
  if (op.getBias())
    sum = b.add(sum, build({op.getBias(), map.getMinorSubMap(1)}));
  SmallVector<Value> arguments = {sum};
  for (auto [extra, own] :
       llvm::zip_equal(op.getExtras(), layer.getExtraIndexingMaps()))
    arguments.push_back(build({extra, own.compose(map)}));
  return b.inlineBody(op.getEpilogue().front(), arguments);
}

Value ScoreFormula::buildBody(linalg::GenericOp op, AffineMap loops,
                              Value result) {
  IRMapping mapping;
  for (Operation &nested : op.getBody()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(nested)) {
      auto loop = dyn_cast<AffineDimExpr>(loops.getResult(index.getDim()));
      if (loop && loop.getPosition() >= query)
        mapping.map(index.getResult(),
                    block.getArgument(loop.getPosition() - query));
      else if (loops.getResult(index.getDim()) == 0)
        mapping.map(index.getResult(),
                    arith::ConstantIndexOp::create(builder, loc, 0));
      else
        return {};
    } else if (!isEpilogueOp(&nested)) {
      return {};
    }
  }
  SmallVector<std::pair<Value, Access>> inputs;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value element = op.getMatchingBlockArgument(input);
    if (!isa<TensorType>(input->get().getType())) {
      mapping.map(element, input->get());
      continue;
    }
    Access access(input->get(),
                  op.getMatchingIndexingMap(input).compose(loops));
    if (!isPlain(access) || getElementSize(element.getType()) == 0)
      return {};
    inputs.emplace_back(element, access);
  }
  for (const auto &[element, access] : inputs)
    mapping.map(element, build(access));
  for (Operation &nested : op.getBody()->without_terminator())
    if (!isa<linalg::IndexOp>(nested) &&
        !llvm::is_contained(nested.getOperands(), op.getRegionOutputArgs()[0]))
      builder.clone(nested, mapping);
  return mapping.lookupOrDefault(result);
}

/// Whether a chain of ops with one input each leads from a reduction to
/// `tensor`.
static bool followsReduction(Value tensor) {
  for (int64_t step = 0; step < kMaxDepth; ++step) {
    Operation *op = tensor.getDefiningOp();
    auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
    if (generic && !generic.isAllParallelLoops())
      return true;
    if (!movesData(op) && !(generic && generic.getNumDpsInputs() == 1))
      return false;
    tensor = op->getOperand(0);
  }
  return false;
}

/// What is the same for all keys, or for all queries, is cheaper to read.
Value ScoreFormula::buildElementwise(linalg::GenericOp op,
                                     const Access &access) {
  AffineMap result = op.getIndexingMapsArray().back();
  bool isWorthwhile = access.dependsOn(key) ? isMatrix(access)
                                            : followsReduction(access.tensor);
  if (!isWorthwhile || op.getNumResults() != 1 || !result.isPermutation() ||
      result.getNumDims() == 0 || !op.getRegionOutputArgs()[0].use_empty())
    return {};
  return buildBody(op, inversePermutation(result).compose(access.map),
                   op.getBody()->getTerminator()->getOperand(0));
}

Value ScoreFormula::buildReduction(linalg::GenericOp op, const Access &access) {
  AffineMap result = op.getIndexingMapsArray().back();
  if (access.dependsOn(key) || op.getNumResults() != 1 ||
      op.getNumReductionLoops() != 1 ||
      !result.isProjectedPermutation(/*allowZeroInResults=*/true))
    return {};
  Value partial = op.getRegionOutputArgs()[0];
  Operation *combiner =
      op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  auto start = dyn_cast_if_present<FloatAttr>(getUniform(op.getOutputs()[0]));
  if (!start || !start.getType().isF32() || !partial.hasOneUse() ||
      *partial.user_begin() != combiner)
    return {};
  bool isMaximum = isa<arith::MaximumFOp, arith::MaxNumFOp>(combiner) &&
                   !(start.getValueAsDouble() > -FLT_MAX);
  if (!isMaximum &&
      !(isa<arith::AddFOp>(combiner) && start.getValue().isZero()))
    return {};

  SmallVector<AffineExpr> loops(op.getNumLoops(),
                                builder.getAffineConstantExpr(0));
  for (auto [loop, type] : llvm::zip_equal(loops, op.getIteratorTypesArray()))
    if (type == utils::IteratorType::reduction)
      loop = builder.getAffineDimExpr(key);
  for (auto [own, index] :
       llvm::zip_equal(result.getResults(), access.map.getResults()))
    if (auto loop = dyn_cast<AffineDimExpr>(own))
      loops[loop.getPosition()] = index;
  Value terms = buildBody(
      op, AffineMap::get(access.map.getNumDims(), 0, loops, loc.getContext()),
      combiner->getOperand(combiner->getOperand(0) == partial));
  if (!terms)
    return {};
  // Unless it turns out to belong to the softmax, it is read like any tensor.
  Value total = block.addArgument(start.getType(), loc);
  elements.push_back({total, access});
  reductions[total] = {isMaximum, terms};
  return total;
}

bool ScoreFormula::hasAllUses(const Product &product, Operation *last) const {
  SetVector<Operation *> ops;
  ops.insert(product.layer);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!covered.contains(ops[i]))
      return false;
    for (Operation *user : ops[i]->getUsers())
      if (user != last && !isa<tensor::DimOp>(user))
        ops.insert(user);
  }
  return true;
}
