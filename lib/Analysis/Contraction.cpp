//===- Contraction.cpp - Recognising matmuls and convolutions -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Contraction.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;

static int64_t getProduct(ArrayRef<int64_t> sizes) {
  return ShapedType::isStaticShape(sizes) ? ShapedType::getNumElements(sizes)
                                          : ShapedType::kDynamic;
}

SmallVector<int64_t> Contraction::Operand::getLayerShape() const {
  return llvm::map_to_vector(dims, [&](ArrayRef<int64_t> axes) {
    return getProduct(llvm::map_to_vector(
        axes, [&](int64_t axis) { return getType().getDimSize(axis); }));
  });
}

int64_t Contraction::getDepth() const {
  SmallVector<int64_t> shape = weights.getLayerShape();
  return getProduct(ArrayRef(shape).drop_back().take_back(strides.size() + 1));
}

SmallVector<int64_t> Contraction::getColumnOrder() const {
  SmallVector<int64_t> order(weights.getChannelAxes());
  for (const ReassociationIndices &axes : ArrayRef(weights.dims).drop_back())
    llvm::append_range(order, axes);
  return order;
}

AffineMap Contraction::getChannelMap() const {
  return AffineMap::getMultiDimMapWithTargets(
      init.getType().getRank(),
      llvm::to_vector_of<unsigned>(init.getChannelAxes()), op->getContext());
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

/// Looks through a widening cast, and reports whether it keeps the sign.
static std::pair<Value, bool> skipExtension(Value value) {
  Operation *producer = value.getDefiningOp();
  if (isa_and_present<arith::ExtSIOp, arith::ExtUIOp, arith::ExtFOp>(producer))
    return {producer->getOperand(0), !isa<arith::ExtUIOp>(producer)};
  return {value, true};
}

/// Matches `ext(element)` or `ext(element) - ext(constant)`.
static std::optional<Contraction::Operand> matchFactor(linalg::LinalgOp op,
                                                       Value factor) {
  Contraction::Operand operand;
  if (auto sub = factor.getDefiningOp<arith::SubIOp>()) {
    auto [zeroPoint, isSigned] = skipExtension(sub.getRhs());
    auto constant = dyn_cast_if_present<IntegerAttr>(getUniform(op, zeroPoint));
    if (!constant || constant.getValue().getBitWidth() > 64)
      return std::nullopt;
    operand.zeroPoint =
        isSigned ? constant.getValue().getSExtValue()
                 : static_cast<int64_t>(constant.getValue().getZExtValue());
    factor = sub.getLhs();
  }
  std::tie(factor, operand.isSigned) = skipExtension(factor);
  operand.use = getInputOf(op, factor);
  if (!operand.use || !isa<RankedTensorType>(operand.get().getType()))
    return std::nullopt;
  return operand;
}

/// Returns the product in a body that yields `out + product`.
static Operation *matchProduct(linalg::LinalgOp op) {
  Operation *add =
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add))
    return nullptr;
  Value out = op.getRegionOutputArgs()[0];
  if (!llvm::is_contained(add->getOperands(), out))
    return nullptr;
  Operation *mul = add->getOperand(add->getOperand(0) == out).getDefiningOp();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(mul) ? mul : nullptr;
}

//===----------------------------------------------------------------------===//
// The indexing maps
//===----------------------------------------------------------------------===//

namespace {

/// The loops of a contraction by role, in the order of the input's axes.
struct LoopRoles {
  /// Parallel loops over both operands: a matmul's batch, a convolution's
  /// groups.
  SmallVector<unsigned> shared;
  /// Parallel loops over the input alone, and over the weights alone.
  SmallVector<unsigned> rows, columns;
  /// Reductions over input channels.
  SmallVector<unsigned> depth;
  /// The pairs in `position * stride + tap * dilation`.
  SmallVector<unsigned> positions, taps;
};

} // namespace

/// Splits `loop` or `loop * factor`.
static std::optional<std::pair<unsigned, int64_t>> matchTerm(AffineExpr expr) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {{dim.getPosition(), 1}};
  if (expr.getKind() != AffineExprKind::Mul)
    return std::nullopt;
  auto product = cast<AffineBinaryOpExpr>(expr);
  auto dim = dyn_cast<AffineDimExpr>(product.getLHS());
  auto factor = dyn_cast<AffineConstantExpr>(product.getRHS());
  if (!dim || !factor || factor.getValue() < 1)
    return std::nullopt;
  return {{dim.getPosition(), factor.getValue()}};
}

/// Gives every loop exactly one role, and records the window's steps.
static std::optional<LoopRoles> classifyLoops(Contraction &contraction) {
  linalg::LinalgOp op = contraction.op;
  AffineMap input = op.getMatchingIndexingMap(contraction.input.use);
  AffineMap weights = op.getMatchingIndexingMap(contraction.weights.use);
  AffineMap result = op.getMatchingIndexingMap(contraction.init.use);
  if (!weights.isProjectedPermutation() || !result.isProjectedPermutation())
    return std::nullopt;

  LoopRoles loops;
  llvm::SmallBitVector seen(op.getNumLoops());
  auto assign = [&](SmallVector<unsigned> &role, unsigned loop, bool inWeights,
                    bool inResult) {
    if (seen[loop] || weights.isFunctionOfDim(loop) != inWeights ||
        result.isFunctionOfDim(loop) != inResult)
      return false;
    seen.set(loop);
    role.push_back(loop);
    return true;
  };
  for (AffineExpr expr : input.getResults()) {
    if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
      unsigned loop = dim.getPosition();
      if (assign(loops.shared, loop, true, true) ||
          assign(loops.rows, loop, false, true) ||
          assign(loops.depth, loop, true, false))
        continue;
    }
    if (expr.getKind() != AffineExprKind::Add)
      return std::nullopt;
    auto position = matchTerm(cast<AffineBinaryOpExpr>(expr).getLHS());
    auto tap = matchTerm(cast<AffineBinaryOpExpr>(expr).getRHS());
    if (!position || !tap)
      return std::nullopt;
    if (weights.isFunctionOfDim(position->first))
      std::swap(*position, *tap);
    if (!assign(loops.positions, position->first, false, true) ||
        !assign(loops.taps, tap->first, true, false))
      return std::nullopt;
    contraction.strides.push_back(position->second);
    contraction.dilations.push_back(tap->second);
  }
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    assign(loops.columns, loop, true, true);
  return seen.all() ? std::optional(loops) : std::nullopt;
}

/// Matches with the given choice of input and weights.
static std::optional<Contraction>
matchRoles(linalg::LinalgOp op, const Contraction::Operand &input,
           const Contraction::Operand &weights) {
  Contraction match{op, input, weights, {op.getDpsInitOperand(0)}};
  std::optional<LoopRoles> loops = classifyLoops(match);
  if (!loops)
    return std::nullopt;

  using LoopList = ArrayRef<unsigned>;
  // Appends one dimension, made of the axes that the listed loops index.
  auto addMerged = [&](Contraction::Operand &operand, LoopList outer,
                       LoopList inner = {}) {
    ArrayRef<AffineExpr> exprs =
        op.getMatchingIndexingMap(operand.use).getResults();
    ReassociationIndices &axes = operand.dims.emplace_back();
    for (unsigned loop : llvm::concat<const unsigned>(outer, inner))
      for (int64_t axis = 0; axis < std::ssize(exprs); ++axis)
        if (exprs[axis].isFunctionOfDim(loop))
          axes.push_back(axis);
  };
  auto addEach = [&](Contraction::Operand &operand, LoopList list) {
    for (unsigned loop : list)
      addMerged(operand, loop);
  };

  LoopList batch = match.isConv() ? LoopList() : loops->shared;
  LoopList groups = match.isConv() ? loops->shared : LoopList();
  for (Contraction::Operand *operand : {&match.input, &match.init}) {
    addEach(*operand, batch);
    if (match.isConv())
      addMerged(*operand, loops->rows);
    else
      addEach(*operand, loops->rows);
    addEach(*operand, loops->positions);
  }
  addMerged(match.input, groups, loops->depth);
  addMerged(match.init, groups, loops->columns);
  addEach(match.weights, batch);
  addEach(match.weights, loops->taps);
  addMerged(match.weights, loops->depth);
  addMerged(match.weights, groups, loops->columns);

  // Reshapes can restore one dynamic size per dimension, but not several.
  auto canReshape = [](const Contraction::Operand &operand) {
    return llvm::all_of(
        llvm::zip(operand.dims, operand.getLayerShape()), [](auto dim) {
          auto [axes, size] = dim;
          return size > 0 || (ShapedType::isDynamic(size) && axes.size() == 1);
        });
  };
  if (!canReshape(match.input) || !canReshape(match.weights) ||
      !canReshape(match.init))
    return std::nullopt;
  if (!match.isConv())
    return loops->columns.empty() || loops->depth.empty()
               ? std::nullopt
               : std::optional(match);

  if (!weights.getType().hasStaticShape() ||
      ShapedType::isDynamic(match.input.getLayerShape().back()) ||
      ShapedType::isDynamic(match.init.getLayerShape().back()))
    return std::nullopt;
  match.groupRank = std::ssize(groups);
  for (unsigned loop : groups)
    match.groups *= op.getStaticLoopRanges()[loop];
  return match;
}

std::optional<Contraction> quantopt::matchContraction(Operation *op) {
  auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!linalgOp || !linalgOp.hasPureTensorSemantics() ||
      linalgOp.getNumDpsInits() != 1 || linalgOp.getNumReductionLoops() == 0 ||
      !isMemoryEffectFree(op))
    return std::nullopt;
  Operation *product = matchProduct(linalgOp);
  if (!product)
    return std::nullopt;
  auto input = matchFactor(linalgOp, product->getOperand(0));
  auto weights = matchFactor(linalgOp, product->getOperand(1));
  if (!input || !weights)
    return std::nullopt;

  if (isKnownAtCompileTime(input->get()) &&
      !isKnownAtCompileTime(weights->get()))
    std::swap(*input, *weights);
  if (std::optional<Contraction> match = matchRoles(linalgOp, *input, *weights))
    return match;
  return matchRoles(linalgOp, *weights, *input);
}

std::optional<BiasAdd> quantopt::matchBiasAdd(const Contraction &contraction) {
  Value result = contraction.getResult();
  if (!result.hasOneUse())
    return std::nullopt;
  OpOperand &use = *result.use_begin();
  auto op = dyn_cast<linalg::GenericOp>(use.getOwner());
  if (!op || !isAddition(op) || !op.isDpsInput(&use) ||
      op.getResult(0).getType() != result.getType())
    return std::nullopt;
  OpOperand *bias = op.getDpsInputOperand(1 - use.getOperandNumber());
  if (!getMapFromResult(op, &use).isIdentity() ||
      getMapFromResult(op, bias) != contraction.getChannelMap() ||
      !isa<RankedTensorType>(bias->get().getType()))
    return std::nullopt;
  return BiasAdd{op, bias->get()};
}
