//===- StructuredOps.cpp - Elementwise ops, reductions and pools ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arithmetic.h"
#include "Lowerings.h"
#include "ScalarOps.h"
#include "Windows.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// A result of the form `combiner(accumulator, term)`.
struct Reduction {
  enum Kind : uint8_t { Sum, Product, Maximum, Minimum, All, Any };

  static std::optional<Reduction> match(linalg::LinalgOp op, OpOperand &init);
  /// Whether starting from `init` changes no result.
  bool isNeutral(Value init) const;
  bool isUnsigned() const {
    return isa<arith::MaxUIOp, arith::MinUIOp>(combiner);
  }
  bool selects() const { return kind == Maximum || kind == Minimum; }

  Operation *combiner;
  Kind kind;
  Value term;
};

/// An op that reduces windows of its one input, along at most two axes.
struct Pool {
  static std::optional<Pool> match(linalg::LinalgOp op);

  OpOperand *input = nullptr;
  /// For each axis of the input, the loop over the result.
  Shape loops = {};
  /// The axes that have `windows`.
  Shape axes = {};
  SmallVector<Window> windows = {};
};

} // namespace

std::optional<Reduction> Reduction::match(linalg::LinalgOp op,
                                          OpOperand &init) {
  Value accumulator = op.getMatchingBlockArgument(&init);
  Operation *combiner = op.getMatchingYieldValue(&init)->get().getDefiningOp();
  if (!accumulator.hasOneUse() || *accumulator.user_begin() != combiner ||
      !combiner->hasOneUse())
    return std::nullopt;
  bool isBoolean = accumulator.getType().isInteger(1);
  std::optional<Kind> kind;
  if (isa<arith::AddIOp, arith::AddFOp>(combiner))
    kind = Sum;
  else if (isa<arith::MulFOp>(combiner))
    kind = Product;
  else if (isa<arith::MaxSIOp, arith::MaxUIOp, arith::MaximumFOp,
               arith::MaxNumFOp>(combiner))
    kind = Maximum;
  else if (isa<arith::MinSIOp, arith::MinUIOp, arith::MinimumFOp,
               arith::MinNumFOp>(combiner))
    kind = Minimum;
  else if (isBoolean && isa<arith::AndIOp, arith::OrIOp>(combiner))
    kind = isa<arith::AndIOp>(combiner) ? All : Any;
  if (!kind)
    return std::nullopt;
  return Reduction{
      combiner, *kind,
      combiner->getOperand(combiner->getOperand(0) == accumulator)};
}

bool Reduction::isNeutral(Value init) const {
  if (kind == Sum)
    return isUniformlyZero(init);
  TypedAttr start = getUniform(init);
  return start && start == arith::getNeutralElement(combiner);
}

/// Reads `position * stride + tap * dilation`.
static std::optional<std::pair<int64_t, Window>>
matchWindow(linalg::LinalgOp op, AffineExpr expr) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  AffineMap map = AffineMap::get(ranges.size(), 0, expr);
  std::optional<int64_t> position;
  Window window;
  AffineExpr rebuilt = getAffineConstantExpr(0, expr.getContext());
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    if (!expr.isFunctionOfDim(loop))
      continue;
    Shape point(ranges.size());
    point[loop] = 1;
    int64_t step = map.compose(point)[0];
    bool isTap = linalg::isReductionIterator(kind);
    if (step < 1 || (isTap ? window.taps > 1 : position.has_value()))
      return std::nullopt;
    (isTap ? window.dilation : window.stride) = step;
    (isTap ? window.taps : window.count) = ranges[loop];
    position = isTap ? position : loop;
    rebuilt = rebuilt + getAffineDimExpr(loop, expr.getContext()) * step;
  }
  if (!position || simplifyAffineExpr(rebuilt - expr, ranges.size(), 0) != 0)
    return std::nullopt;
  return {{*position, window}};
}

std::optional<Pool> Pool::match(linalg::LinalgOp op) {
  auto inputs =
      llvm::filter_to_vector(op.getDpsInputOperands(), [&](OpOperand *input) {
        return op.payloadUsesValueFromOperand(input);
      });
  if (inputs.size() != 1 || op.getNumDpsInits() != 1 || op.hasIndexSemantics())
    return std::nullopt;
  Pool pool{inputs[0]};
  int64_t numTerms = 1;
  for (AffineExpr expr : op.getMatchingIndexingMap(pool.input).getResults()) {
    auto found = matchWindow(op, expr);
    if (!found || llvm::is_contained(pool.loops, found->first))
      return std::nullopt;
    if (!isa<AffineDimExpr>(expr)) {
      pool.axes.push_back(std::ssize(pool.loops));
      pool.windows.push_back(found->second);
    }
    pool.loops.push_back(found->first);
    numTerms *= found->second.taps;
  }
  // Each term has to be read once.
  int64_t numResults = llvm::product_of(op.getShape(op.getDpsInitOperand(0)));
  if (pool.axes.empty() || pool.axes.size() > 2 ||
      pool.loops.size() != op.getNumParallelLoops() ||
      numTerms * numResults != llvm::product_of(op.getStaticLoopRanges()))
    return std::nullopt;
  return pool;
}

/// Lowers the ops of the body, but for those in `skipped`.
static LogicalResult lowerBody(ScalarLowering &scalars, linalg::LinalgOp op,
                               ArrayRef<Operation *> skipped) {
  return success(
      llvm::all_of(op.getBlock()->without_terminator(), [&](Operation &nested) {
        return llvm::is_contained(skipped, &nested) ||
               succeeded(scalars.lower(&nested));
      }));
}

/// The terms of `reduction`. Those of a maximum or a minimum stay narrow codes.
static Codes getTerms(TosaBuilder &b, ScalarLowering &scalars,
                      const Reduction &reduction) {
  if (reduction.isUnsigned())
    return Codes::get(b, scalars.lookUp(reduction.term), /*isSigned=*/false, 0);
  return scalars.lookUpCodes(reduction.term);
}

/// Undoes `getTerms` for the terms that have been selected.
static Value restoreTerms(TosaBuilder &b, Codes selected,
                          const Reduction &reduction) {
  if (reduction.isUnsigned())
    return flipSigns(b, selected.values, /*toSigned=*/false);
  return getBits(selected.values) == getBits(reduction.term)
             ? selected.values
             : selected.center(b);
}

/// Takes `tensor`, whose axes are `loops`, to the layout of a result. Its other
/// loops have a size of 1.
static Value toResult(TosaBuilder &b, linalg::LinalgOp op, OpOperand &init,
                      Value tensor, ArrayRef<int64_t> loops,
                      const Reduction *reduction) {
  Shape order, shape;
  for (AffineExpr expr : op.getMatchingIndexingMap(&init).getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    if (loop)
      order.push_back(llvm::find(loops, loop.getPosition()) - loops.begin());
    shape.push_back(loop ? getShape(tensor)[order.back()] : 1);
  }
  for (int64_t axis : llvm::seq(getRank(tensor)))
    if (!llvm::is_contained(order, axis))
      order.push_back(axis);
  tensor = b.reshape(b.transpose(tensor, order), shape);
  if (reduction && !reduction->isNeutral(init.get()))
    return lowerArithmetic(b, reduction->combiner, {init.get(), tensor});
  return b.broadcast(tensor, op.getShape(&init));
}

/// Returns null if TOSA has no such pool.
static FailureOr<Value> lowerPool(TosaBuilder &b, linalg::LinalgOp op,
                                  Pool pool, const Reduction &reduction) {
  bool isDense = llvm::all_of(pool.windows, [](const Window &window) {
    return window.taps == 1 || window.dilation == 1;
  });
  if (reduction.kind != Reduction::Sum &&
      (reduction.kind != Reduction::Maximum || !isDense))
    return Value();
  // The terms are computed once for each element of the input.
  Value input = pool.input->get();
  ScalarLowering scalars(b, pool.loops, getShape(input));
  scalars.bind(op.getMatchingBlockArgument(pool.input), input);
  if (failed(lowerBody(scalars, op, reduction.combiner)))
    return failure();
  Codes terms = getTerms(b, scalars, reduction);
  Type element = getElementTypeOrSelf(terms.values);
  if (element.isInteger(32) || (element.isInteger() && !reduction.selects() &&
                                getBits(reduction.term) != 32))
    return Value();

  // The last axis without a window holds the channels, and the others the
  // batch.
  Shape order =
      llvm::filter_to_vector(llvm::seq(getRank(input)), [&](int64_t axis) {
        return !llvm::is_contained(pool.axes, axis);
      });
  bool hasChannels = !order.empty();
  int64_t first = std::ssize(order) - hasChannels;
  order.insert(order.begin() + first, pool.axes.begin(), pool.axes.end());
  Value image = b.transpose(b.broadcast(terms.values, getShape(input)), order);
  Shape shape(getShape(image));
  Shape nhwc = {llvm::product_of(ArrayRef(shape).take_front(first)), 1, 1,
                hasChannels ? shape.back() : 1};
  for (auto [number, window] : llvm::enumerate(pool.windows))
    nhwc[number + 1] = std::exchange(shape[first + number], window.count);
  terms.values = b.reshape(image, nhwc);
  pool.windows.resize(2);

  Value result =
      reduction.selects()
          ? restoreTerms(b,
                         {findWindowMaxima(b, terms.values, pool.windows),
                          terms.zeroPoint},
                         reduction)
          : sumWindows(b, terms, pool.windows);
  return toResult(b, op, *op.getDpsInitOperand(0), b.reshape(result, shape),
                  applyPermutation(pool.loops, order), &reduction);
}

static Value reduceAxis(TosaBuilder &b, Value tensor, uint32_t axis,
                        const Reduction &reduction) {
  Shape shape(getShape(tensor));
  if (std::exchange(shape[axis], 1) == 1)
    return tensor;
  Type element = getElementTypeOrSelf(tensor);
  auto nanMode = isa<arith::MaxNumFOp, arith::MinNumFOp>(reduction.combiner)
                     ? tosa::NanPropagationMode::IGNORE
                     : tosa::NanPropagationMode::PROPAGATE;
  switch (reduction.kind) {
  case Reduction::Sum:
    return b.create<tosa::ReduceSumOp>(shape, element, tensor, axis);
  case Reduction::Product:
    return b.create<tosa::ReduceProductOp>(shape, element, tensor, axis);
  case Reduction::Maximum:
    return b.create<tosa::ReduceMaxOp>(shape, element, tensor, axis, nanMode);
  case Reduction::Minimum:
    return b.create<tosa::ReduceMinOp>(shape, element, tensor, axis, nanMode);
  case Reduction::All:
    return b.create<tosa::ReduceAllOp>(shape, element, tensor, axis);
  case Reduction::Any:
    return b.create<tosa::ReduceAnyOp>(shape, element, tensor, axis);
  }
  llvm_unreachable("all kinds are handled");
}

/// Orders the loops as an operand does that has them all, so that it need not
/// be transposed. The result is preferred.
static Shape orderLoops(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap map : llvm::reverse(maps))
    if (map.isPermutation())
      return llvm::map_to_vector(
          llvm::seq(map.getNumResults()),
          [&](unsigned axis) -> int64_t { return map.getDimPosition(axis); });
  return llvm::to_vector(llvm::seq<int64_t>(op.getNumLoops()));
}

/// Computes each term at each point of the loops, and then reduces.
static FailureOr<SmallVector<Value>>
lowerLoops(TosaBuilder &b, linalg::LinalgOp op,
           ArrayRef<Reduction> reductions) {
  Shape loops = orderLoops(op);
  Shape shape = applyPermutation(op.getStaticLoopRanges(), loops);
  ScalarLowering scalars(b, loops, shape);
  for (OpOperand &operand : op->getOpOperands())
    if (op.payloadUsesValueFromOperand(&operand))
      scalars.bind(op.getMatchingBlockArgument(&operand), operand.get(),
                   op.getMatchingIndexingMap(&operand));
  if (failed(
          lowerBody(scalars, op,
                    llvm::map_to_vector(reductions, [](const Reduction &each) {
                      return each.combiner;
                    }))))
    return failure();

  SmallVector<Value> results;
  for (auto [number, init] : llvm::enumerate(op.getDpsInitsMutable())) {
    if (reductions.empty()) {
      Value tensor = scalars.lookUp(op.getMatchingYieldValue(&init)->get());
      results.push_back(toResult(b, op, init, tensor, loops, nullptr));
      continue;
    }
    const Reduction &reduction = reductions[number];
    Codes terms = reduction.selects() ? getTerms(b, scalars, reduction)
                                      : Codes{scalars.lookUp(reduction.term)};
    terms.values = b.broadcast(terms.values, shape);
    for (unsigned axis : llvm::reverse(llvm::seq(op.getNumLoops())))
      if (!op.getMatchingIndexingMap(&init).isFunctionOfDim(loops[axis]))
        terms.values = reduceAxis(b, terms.values, axis, reduction);
    results.push_back(toResult(b, op, init, restoreTerms(b, terms, reduction),
                               loops, &reduction));
  }
  return results;
}

FailureOr<SmallVector<Value>> quantopt::lowerStructuredOp(TosaBuilder &b,
                                                          linalg::LinalgOp op) {
  SmallVector<Reduction> reductions;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    if (!op.getMatchingIndexingMap(&init).isProjectedPermutation(
            /*allowZeroInResults=*/true))
      return b.refuse() << "it cannot scatter a result";
    if (op.getNumReductionLoops() == 0)
      continue;
    std::optional<Reduction> reduction = Reduction::match(op, init);
    if (!reduction)
      return b.refuse() << "expected a sum, a product, a maximum, a minimum or "
                           "a logical reduction";
    reductions.push_back(*reduction);
  }
  if (std::optional<Pool> pool =
          reductions.empty() ? std::nullopt : Pool::match(op)) {
    FailureOr<Value> result = lowerPool(b, op, *pool, reductions[0]);
    if (failed(result))
      return failure();
    if (*result)
      return SmallVector<Value>{*result};
  }
  return lowerLoops(b, op, reductions);
}
