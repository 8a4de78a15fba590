//===- LoopNest.cpp - A structured op as loops over strided pointers ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoopNest.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

std::optional<Combiner> Combiner::match(linalg::LinalgOp op) {
  SmallVector<Operation *> combiners;
  if (!Emitter::canVectorize(*op.getBlock()) || op.getNumDpsInits() != 1 ||
      !matchReduction(op.getRegionOutputArgs(), 0, combiners) ||
      combiners.size() != 1 || combiners[0]->getResult(0).getType().isIndex() ||
      !op.getRegionOutputArgs()[0].hasOneUse())
    return std::nullopt;
  std::optional<TypedAttr> neutral = arith::getNeutralElement(combiners[0]);
  std::optional<vector::CombiningKind> kind =
      linalg::getCombinerOpKind(combiners[0]);
  if (!neutral || !kind)
    return std::nullopt;
  return Combiner{*neutral, *kind};
}

/// Takes the bits of floats to integers in the same order, and back.
static Value flipNegatives(Emitter &e, Value bits) {
  unsigned width = getElementTypeOrSelf(bits).getIntOrFloatBitWidth();
  Value signs =
      arith::ShRSIOp::create(e, bits, e.constantLike(bits, width - 1));
  return arith::XOrIOp::create(
      e, bits, arith::ShRUIOp::create(e, signs, e.constantLike(bits, 1)));
}

/// A maximum of floats takes five instructions to keep NaN and the sign of
/// zero, where a maximum of integers takes one.
static Value findExtreme(Emitter &e, Value floats, bool isLargest) {
  auto type = cast<VectorType>(floats.getType());
  unsigned width = type.getElementTypeBitWidth();
  Value keys = flipNegatives(
      e,
      arith::BitcastOp::create(e, type.clone(e.getIntegerType(width)), floats));
  Value isNaN =
      arith::CmpFOp::create(e, arith::CmpFPredicate::UNO, floats, floats);
  Value winner = e.constantLike(keys, isLargest ? llvm::maxIntN(width)
                                                : llvm::minIntN(width));
  Value key = vector::ReductionOp::create(
      e,
      isLargest ? vector::CombiningKind::MAXSI : vector::CombiningKind::MINSI,
      arith::SelectOp::create(e, isNaN, winner, keys));
  return arith::BitcastOp::create(e, type.getElementType(),
                                  flipNegatives(e, key));
}

Value Combiner::reduce(Emitter &e, Value partial, Value result) const {
  // LLVM 22 takes the tree below for a `vpdpbusd`, and then adds up too few
  // lanes.
  if (isa<IntegerType>(result.getType()))
    return vector::ReductionOp::create(e, kind, partial, result);
  bool isLargest = kind == vector::CombiningKind::MAXIMUMF;
  if (isLargest || kind == vector::CombiningKind::MINIMUMF)
    return makeArithReduction(e, e.getLoc(), kind,
                              findExtreme(e, partial, isLargest), result);
  // A tree, where `vector.reduction` would add floats one by one.
  int64_t lanes = cast<VectorType>(partial.getType()).getNumElements();
  for (int64_t half = lanes / 2; half > 0; half /= 2) {
    auto slice = [&](int64_t offset) -> Value {
      return vector::ExtractStridedSliceOp::create(e, partial, offset, half, 1);
    };
    Value low = slice(0);
    partial = makeArithReduction(e, e.getLoc(), kind, low, slice(half));
  }
  return makeArithReduction(e, e.getLoc(), kind,
                            vector::ExtractOp::create(e, partial, 0), result);
}

Values LoopNest::getSizes(ArrayRef<size_t> loops) const {
  return llvm::map_to_vector(loops, [&](size_t loop) { return sizes[loop]; });
}

void LoopNest::scatter(Values &indices, ArrayRef<size_t> loops,
                       ArrayRef<Value> positions) {
  for (auto [loop, position] : llvm::zip_equal(loops, positions))
    indices[loop] = position;
}

void LoopNest::simplify(SmallVector<size_t> &loops) {
  SmallVector<size_t> kept;
  for (size_t loop : loops) {
    if (isOneInteger(sizes[loop]))
      continue;
    auto runsOn = [&](const View &view) {
      return !view.pointer ||
             isEqualConstantIntOrValue(view.strides[kept.back()],
                                       e.mul(view.strides[loop], sizes[loop]));
    };
    if (!kept.empty() && !op.hasIndexSemantics() && llvm::all_of(views, runsOn))
      sizes[loop] = e.mul(sizes[loop], sizes[kept.pop_back_val()]);
    kept.push_back(loop);
  }
  loops = kept;
}

std::optional<Combiner> LoopNest::getCombiner(int64_t minSize) {
  if (reductions.empty() || !views[0].pointer ||
      !isOneInteger(views[0].strides[reductions.back()]) ||
      estimateSize(sizes[reductions.back()]) < minSize)
    return std::nullopt;
  return Combiner::match(op);
}

LogicalResult LoopNest::plan() {
  // Iterations that store by themselves have to keep their order.
  if (op.getNumDpsInits() == 0 || containsOp<memref::StoreOp>(op))
    return failure();
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType())) {
      views.emplace_back();
      continue;
    }
    std::optional<View> view =
        e.getView(operand.get(), op.getMatchingIndexingMap(&operand));
    if (!view || getElementSize(view->elementType) == 0)
      return failure();
    views.push_back(*view);
  }
  for (const Range &range : op.createLoopRanges(e, e.getLoc()))
    sizes.push_back(getValueOrCreateConstantIndexOp(e, e.getLoc(), range.size));

  // Loops that index the results are safe to split, whatever their declared
  // kind, and their order there is their order in memory.
  AffineMap result = op.getIndexingMapsArray().back();
  for (OpOperand &init : op.getDpsInitsMutable()) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
        getUnusedDimsBitVector(map) != getUnusedDimsBitVector(result))
      return failure();
  }
  for (AffineExpr expr : result.getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      parallel.push_back(dim.getPosition());
  llvm::append_range(reductions, getUnusedDimsBitVector(result).set_bits());
  simplify(parallel);
  simplify(reductions);
  return success();
}

Values LoopNest::step(ArrayRef<Value> indices, ValueRange results,
                      Lanes lanes) {
  Values arguments;
  for (OpOperand *input : op.getDpsInputOperands()) {
    const View &view = views[input->getOperandNumber()];
    if (!op.payloadUsesValueFromOperand(input))
      arguments.emplace_back();
    else
      arguments.push_back(view.pointer ? e.load(view, indices, lanes)
                                       : input->get());
  }
  llvm::append_range(arguments, results);
  return e.emitBody(*op.getBlock(), arguments, indices, lanes);
}

Values LoopNest::compute(ArrayRef<Value> indices, Lanes lanes,
                         ReduceFn reduceInnermost) {
  // LLVM drops these loads if the body does not use them.
  Values results = llvm::map_to_vector(getOutputs(), [&](const View &view) {
    return e.load(view, indices, lanes);
  });
  ArrayRef<size_t> loops =
      ArrayRef(reductions).drop_back(reduceInnermost ? 1 : 0);
  return e.loopNest(
      getSizes(loops), results,
      [&](ArrayRef<Value> positions, ValueRange partial) -> Values {
        Values inner(indices);
        scatter(inner, loops, positions);
        if (reduceInnermost)
          return {reduceInnermost(inner, partial[0])};
        return step(inner, partial, lanes);
      });
}

void LoopNest::store(ValueRange results, ArrayRef<Value> indices, Lanes lanes) {
  for (auto [value, view] : llvm::zip_equal(results, getOutputs()))
    e.store(value, view, indices, lanes);
}
