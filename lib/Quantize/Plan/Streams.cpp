//===- Streams.cpp - Channels that can be rescaled for free ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/Streams.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The axes of a tensor that count its channels, without those of size 1.
using Axes = SmallVector<int64_t>;

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static Axes dropUnitAxes(Value tensor, ArrayRef<int64_t> axes) {
  return llvm::filter_to_vector(
      axes, [&](int64_t axis) { return getShape(tensor)[axis] != 1; });
}

/// Whether a positive factor leaves the constant as it is.
static bool isZeroOrInfinite(TypedAttr constant) {
  auto number = dyn_cast_if_present<FloatAttr>(constant);
  return number &&
         (number.getValue().isZero() || number.getValue().isInfinity());
}

/// Whether a factor on the `scaled` arguments of the body of `op` comes out as
/// the same factor on its result.
static bool passesFactor(linalg::LinalgOp op, DenseSet<Value> scaled) {
  auto isScaled = [&](Value value) { return scaled.contains(value); };
  auto mayBeScaled = [&](Value value) {
    return isScaled(value) || isZeroOrInfinite(getUniform(op, value));
  };
  for (Operation &step : op.getBlock()->without_terminator()) {
    ValueRange operands = step.getOperands();
    int64_t count = llvm::count_if(operands, isScaled);
    if (step.getNumRegions() > 0)
      return false;
    if (count == 0)
      continue;
    bool isLinear = (isa<arith::MulFOp>(step) && count == 1) ||
                    (isa<arith::DivFOp>(step) && !isScaled(operands[1]));
    bool needsAllScaled =
        isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::MaximumFOp,
            arith::MinimumFOp, arith::CmpFOp, arith::SelectOp>(step);
    if (!isLinear &&
        !(needsAllScaled &&
          llvm::all_of(operands.drop_front(isa<arith::SelectOp>(step) ? 1 : 0),
                       mayBeScaled)))
      return false;
    if (!isa<arith::CmpFOp>(step))
      scaled.insert(step.getResult(0));
  }
  return isScaled(op.getBlock()->getTerminator()->getOperand(0));
}

/// Follows `axes` through an op that only moves, pads or marks its first
/// operand. Gives none for other ops.
static Axes followMove(Operation *op, const Axes &axes) {
  Axes moved;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    for (int64_t axis : axes)
      llvm::append_range(moved, expand.getReassociationIndices()[axis]);
  } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op);
             collapse && llvm::is_sorted(axes)) {
    for (auto [axis, group] :
         llvm::enumerate(collapse.getReassociationIndices()))
      if (std::ranges::find_first_of(group, axes) != group.end())
        moved.push_back(static_cast<int64_t>(axis));
  } else if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    if (Value padding = pad.getConstantPaddingValue();
        padding && isZeroOrInfinite(getUniform(padding)))
      moved = axes;
  } else if (isa<CalibrateOp, tensor::CastOp>(op)) {
    moved = axes;
  }
  // Channels must not have been padded, or merged with other axes.
  auto count = [](Value tensor, const Axes &own) {
    int64_t product = 1;
    for (int64_t axis : own)
      product *= std::max<int64_t>(getShape(tensor)[axis], 0);
    return product;
  };
  if (moved.empty() ||
      count(op->getResult(0), moved) != count(op->getOperand(0), axes))
    return {};
  return dropUnitAxes(op->getResult(0), moved);
}

namespace {

/// Follows the channels of each convolution's result forward through a
/// function.
class StreamFinder {
public:
  explicit StreamFinder(func::FuncOp function);
  std::vector<Stream> takeStreams();

private:
  struct Member {
    /// The number of a layer that writes the tensor's stream.
    unsigned writer;
    Axes axes;
  };

  Axes followLoops(linalg::LinalgOp op) const;
  void visit(Operation *op);
  void visitLayer(unsigned number);

  SmallVector<Layer, 0> layers;
  /// Joins the layers that write one stream.
  llvm::IntEqClasses writers;
  llvm::MapVector<Value, Member> members;
  /// The uses of members that a factor passes through, or that can undo it.
  DenseSet<OpOperand *> followed;
  /// Pairs of the number of a layer, and that of a writer of its input.
  SmallVector<std::pair<unsigned, unsigned>> readers;
};

} // namespace

StreamFinder::StreamFinder(func::FuncOp function)
    : layers(Layer::find(function)) {
  llvm::erase_if(layers, [&](const Layer &layer) {
    return layer.contraction.op->getParentOp() != function ||
           !layer.hasConstantWeights() ||
           !layer.getWeightMark().getInput().hasOneUse();
  });
  writers.grow(layers.size());
  unsigned next = 0;
  for (Operation &op : function.front()) {
    if (next < layers.size() && layers[next].contraction.op == &op)
      visitLayer(next++);
    else
      visit(&op);
  }
}

void StreamFinder::visitLayer(unsigned number) {
  const Contraction &layer = layers[number].contraction;
  Value input = layer.input.get();
  if (auto *member = members.find(input);
      member != members.end() &&
      member->second.axes ==
          dropUnitAxes(input, layer.input.getChannelAxes())) {
    followed.insert(layer.input.use);
    readers.emplace_back(number, member->second.writer);
  }
  // Only a bias from the layer's own operator is rescaled with the weights.
  std::optional<BiasAdd> add = matchBiasAdd(layer);
  Value result = add && getLayerName(add->op) == layers[number].getName()
                     ? add->op.getResult(0)
                     : layer.getResult();
  Axes axes = dropUnitAxes(result, layer.init.getChannelAxes());
  if (layer.isConv() && !axes.empty())
    members[result] = {number, axes};
}

/// The axes of the result, if all operands in a stream have their channels on
/// the same loops, and a factor on each channel passes through the body.
Axes StreamFinder::followLoops(linalg::LinalgOp op) const {
  if (op->getNumResults() != 1)
    return {};
  OpOperand *init = op.getDpsInitOperand(0);
  BlockArgument partial = op.getMatchingBlockArgument(init);
  DenseSet<Value> scaled;
  if (isZeroOrInfinite(getUniform(init->get())))
    scaled.insert(partial);
  else if (!partial.use_empty())
    return {};
  Axes axes;
  for (OpOperand &use : op->getOpOperands()) {
    const auto *member = members.find(use.get());
    if (member == members.end())
      continue;
    Axes own;
    for (int64_t axis : member->second.axes) {
      std::optional<unsigned> position =
          op.getMatchingIndexingMap(init).getResultPosition(
              op.getMatchingIndexingMap(&use).getResult(axis));
      if (!position)
        return {};
      own.push_back(*position);
    }
    if (!axes.empty() && axes != own)
      return {};
    axes = own;
    scaled.insert(op.getMatchingBlockArgument(&use));
  }
  return passesFactor(op, std::move(scaled)) ? axes : Axes();
}

void StreamFinder::visit(Operation *op) {
  auto uses = llvm::filter_to_vector(
      llvm::make_pointer_range(op->getOpOperands()),
      [&](OpOperand *use) { return members.contains(use->get()); });
  if (uses.empty())
    return;
  Member first = members[uses[0]->get()];
  auto loops = dyn_cast<linalg::LinalgOp>(op);
  Axes axes = loops ? followLoops(loops) : followMove(op, first.axes);
  if (axes.empty())
    return;
  for (OpOperand *use : uses) {
    followed.insert(use);
    writers.join(first.writer, members[use->get()].writer);
  }
  members[op->getResult(0)] = {first.writer, axes};
}

std::vector<Stream> StreamFinder::takeStreams() {
  writers.compress();
  std::vector<Stream> streams(writers.getNumClasses());
  for (auto [number, layer] : llvm::enumerate(layers))
    streams[writers[number]].writers.push_back(layer.getName());
  for (auto [reader, writer] : readers)
    streams[writers[writer]].readers.push_back(layers[reader].getName());
  for (auto &[tensor, member] : members) {
    Stream &stream = streams[writers[member.writer]];
    if (tensor.getDefiningOp<CalibrateOp>())
      stream.marks.emplace_back(tensor, member.axes);
    // A stream that any other op reads has to stay as it is.
    for (OpOperand &use : tensor.getUses())
      if (!followed.contains(&use) && !isa<tensor::DimOp>(use.getOwner()))
        stream.readers.clear();
  }
  std::erase_if(streams,
                [](const Stream &stream) { return stream.readers.empty(); });
  return streams;
}

std::vector<Stream> quantopt::findStreams(func::FuncOp function) {
  return StreamFinder(function).takeStreams();
}
