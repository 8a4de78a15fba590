//===- FittedOperand.cpp - A scale for each sample ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FittedOperand.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Whether `value` holds an argument, but for moving, padding or scaling. Any
/// other tensor that is never negative in the samples has an op to keep it so.
static bool holdsArgument(Value value) {
  auto isAffine = [](Operation &step) {
    return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
               arith::ConstantOp, arith::ExtFOp, linalg::YieldOp>(step);
  };
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op)
      return true;
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (movesData(op) || isa<tensor::PadOp>(op))
      sources.insert(op->getOperand(0));
    else if (isa<tensor::ConcatOp>(op))
      sources.insert_range(op->getOperands());
    else if (generic && isElementwise(generic) &&
             llvm::all_of(*generic.getBody(), isAffine))
      sources.insert_range(generic.getInputs());
  }
  return false;
}

Unknowns quantopt::findUnknowns(const Contraction &layer, CalibrateOp mark) {
  return {.sizes =
              layer.isConv() &&
              ShapedType::isDynamicShape(
                  ArrayRef<int64_t>(layer.input.getLayerShape()).drop_front()),
          .signs = holdsArgument(mark.getInput())};
}

/// A sample is an image of a convolution, a row of a matrix product, or a
/// column of weights.
static SmallVector<int64_t>
findSampleAxes(const Contraction &layer, const Contraction::Operand &operand) {
  SmallVector<ReassociationIndices> dims = operand.dims;
  if (operand.use != layer.weights.use)
    dims.truncate(layer.isConv() ? 1 : dims.size() - 1);
  else
    dims.erase(layer.isConv() ? dims.begin() : dims.end() - 2, dims.end() - 1);
  SmallVector<int64_t> axes;
  for (const ReassociationIndices &dim : dims)
    for (int64_t axis : dim)
      if (operand.getType().getDimSize(axis) != 1)
        axes.push_back(axis);
  return axes;
}

static bool keepsAxis(tensor::PadOp pad, int64_t axis) {
  return pad.getStaticLow()[axis] == 0 && pad.getStaticHigh()[axis] == 0;
}

/// Ahead of padding and grouping, all readers of a tensor share its codes.
void FittedOperand::moveSiteTowards(OpOperand *marked) {
  while (site != marked) {
    Operation *producer = site->get().getDefiningOp();
    SmallVector<int64_t> earlier;
    for (int64_t axis : axes) {
      if (auto pad = dyn_cast<tensor::PadOp>(producer)) {
        if (!keepsAxis(pad, axis))
          return;
        earlier.push_back(axis);
        continue;
      }
      auto expand = cast<tensor::ExpandShapeOp>(producer);
      for (auto [source, group] :
           llvm::enumerate(expand.getReassociationIndices())) {
        if (!llvm::is_contained(group, axis))
          continue;
        if (llvm::any_of(group, [&](int64_t other) {
              return other != axis && expand.getType().getDimSize(other) != 1;
            }))
          return;
        earlier.push_back(static_cast<int64_t>(source));
      }
    }
    axes = earlier;
    site = &producer->getOpOperand(0);
  }
}

/// The max pool that gives `floats`, after its padding, if it keeps the samples
/// apart. Rounding ahead of those ops lets them run on codes.
static SmallVector<Operation *> findPooling(Value floats,
                                            ArrayRef<int64_t> axes) {
  auto pool = floats.getDefiningOp<linalg::GenericOp>();
  if (!isMaxPool(pool))
    return {};
  SmallVector<AffineMap> maps = pool.getIndexingMapsArray();
  if (maps.front().getNumResults() != maps.back().getNumResults() ||
      llvm::any_of(axes, [&](int64_t axis) {
        return maps.front().getResult(axis) != maps.back().getResult(axis);
      }))
    return {};
  auto pad = pool->getOperand(0).getDefiningOp<tensor::PadOp>();
  // Only a value that is no more than zero is the same for every scale.
  auto isLow = [](Value fill) {
    auto value =
        dyn_cast_if_present<FloatAttr>(fill ? getUniform(fill) : TypedAttr());
    return value && value.getValueAsDouble() <= 0;
  };
  if (!isLow(pool.getOutputs()[0]))
    return {};
  if (pad && isLow(pad.getConstantPaddingValue()) &&
      llvm::all_of(axes, [&](int64_t axis) { return keepsAxis(pad, axis); }))
    return {pad, pool};
  return {pool};
}

FittedOperand::FittedOperand(const Contraction &layer,
                             const Contraction::Operand &operand,
                             OpOperand *marked, EncodingAttr params,
                             FloatAttr leastFill)
    : site(operand.use), axes(findSampleAxes(layer, operand)),
      sums(layer.getResult()) {
  linalg::LinalgOp op = layer.op;
  AffineMap toOperand = op.getMatchingIndexingMap(operand.use);
  AffineMap toResult = op.getMatchingIndexingMap(layer.init.use);
  for (int64_t axis : axes)
    resultAxes.push_back(
        *toResult.getResultPosition(toOperand.getResult(axis)));
  moveSiteTowards(marked);

  Value floats = site->get();
  OpBuilder builder(op.getContext());
  builder.setInsertionPointAfterValue(floats);
  TensorBuilder b(builder, op.getLoc());
  // The values that a pool drops must not need a range of their own.
  SmallVector<Operation *> pooling;
  if (params.getGrid().zeroPoint == params.getMin() && params.getBits() == 8)
    pooling = findPooling(floats, axes);
  if (!pooling.empty())
    floats = pooling.front()->getOperand(0);
  auto fit = b.create<FitOp>(floats, params, axes, leastFill);
  scales = {fit.getScales(), fit.getScaleMap()};
  steps = b.create<DequantizeOp>(floats.getType(), fit.getCodes(),
                                 fit.getStepParams());
  for (Operation *step : pooling) {
    Operation *copy = builder.clone(*step);
    copy->setOperand(0, steps);
    steps = copy->getResult(0);
  }
  if (!pooling.empty())
    steps = b.create<FakeQuantOp>(steps, fit.getStepParams(),
                                  Rounding::HalfEven, StringAttr());
}

static Value multiply(TensorBuilder &b, Value tensor, MappedValue scales) {
  return b.map(tensor, scales, getElementTypeOrSelf(tensor),
               [&](ValueRange args) { return b.multiply(args[0], args[1]); });
}

Value FittedOperand::buildRounded(TensorBuilder &b) const {
  return multiply(b, steps, scales);
}

void FittedOperand::factorOut() const {
  site->set(steps);
  auto uses = llvm::to_vector(llvm::make_pointer_range(sums.getUses()));
  OpBuilder builder(sums.getContext());
  builder.setInsertionPointAfterValue(sums);
  TensorBuilder b(builder, sums.getLoc());
  Value scaled = multiply(
      b, sums, {scales.value, b.getIdentity(sums).getSubMap(resultAxes)});
  for (OpOperand *use : uses)
    use->set(scaled);
}
