//===- Destinations.cpp - Computing results where they are needed ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Destinations.h"
#include "EmitPass.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_PLACERESULTSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

using Sizes = SmallVector<OpFoldResult>;

/// Takes a value that is visible somewhere in the block of `point`.
static bool precedes(Value value, Operation *point) {
  Operation *op = value.getDefiningOp();
  return !op || op->getBlock() != point->getBlock() ||
         op->isBeforeInBlock(point);
}

static bool takesDestination(Operation *op) {
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
    return isElementwise(generic);
  return isa_and_present<LayerOpInterface, RowsOp, tensor::ConcatOp,
                         tensor::PadOp>(op);
}

CopyToBufferOp quantopt::copyToBuffer(Emitter &e, Value tensor, Value buffer) {
  return CopyToBufferOp::create(e, TypeRange(), tensor, buffer,
                                /*restrict=*/false, /*writable=*/true);
}

CopyToBufferOp quantopt::findDestination(Value result) {
  auto copy = result.hasOneUse()
                  ? dyn_cast<CopyToBufferOp>(*result.user_begin())
                  : CopyToBufferOp();
  Operation *producer = result.getDefiningOp();
  if (copy && takesDestination(producer) &&
      isa<MemRefType>(copy.getDest().getType()) &&
      copy->getBlock() == producer->getBlock() &&
      precedes(copy.getDest(), producer))
    return copy;
  return {};
}

Value quantopt::allocateResult(Emitter &e, Value result,
                               ArrayRef<OpFoldResult> sizes) {
  CopyToBufferOp copy = findDestination(result);
  if (!copy)
    return e.allocate(cast<ShapedType>(result.getType()), sizes);
  Value buffer = copy.getDest();
  copy.erase();
  return buffer;
}

//===----------------------------------------------------------------------===//
// Moving buffers ahead of kernels
//===----------------------------------------------------------------------===//

/// Has the users of `op` take the size from the operands of its tensor's
/// producer.
static LogicalResult resolve(tensor::DimOp op) {
  auto result = cast<OpResult>(op.getSource());
  std::optional<int64_t> dim = op.getConstantIndex();
  if (!dim)
    return failure();
  IRRewriter rewriter(op);
  auto producer = dyn_cast<DestinationStyleOpInterface>(result.getOwner());
  FailureOr<OpFoldResult> size =
      producer
          ? tensor::getMixedSize(rewriter, op.getLoc(),
                                 producer.getTiedOpOperand(result)->get(), *dim)
          : reifyDimOfResult(rewriter, result.getOwner(),
                             static_cast<int>(result.getResultNumber()),
                             static_cast<int>(*dim));
  if (failed(size))
    return failure();
  rewriter.replaceOp(
      op, getValueOrCreateConstantIndexOp(rewriter, op.getLoc(), *size));
  return success();
}

/// Moves the ops that compute the value of `use` ahead of `point`. Fails if
/// they need more than the sizes of later tensors.
static LogicalResult hoist(OpOperand &use, Operation *point) {
  if (precedes(use.get(), point))
    return success();
  Operation *op = use.get().getDefiningOp();
  auto dim = dyn_cast<tensor::DimOp>(op);
  if (dim && !precedes(dim.getSource(), point))
    return success(succeeded(resolve(dim)) && succeeded(hoist(use, point)));
  bool isArithmetic =
      isPure(op) &&
      isa<affine::AffineDialect, arith::ArithDialect>(op->getDialect());
  if (!isArithmetic &&
      !isa<memref::AllocOp, memref::SubViewOp, tensor::DimOp>(op))
    return failure();
  for (OpOperand &operand : op->getOpOperands())
    if (failed(hoist(operand, point)))
      return failure();
  op->moveBefore(point);
  return success();
}

/// Tries to make the buffer of `copy` the destination of its tensor.
static void makeDestination(CopyToBufferOp copy) {
  Operation *producer = copy.getSource().getDefiningOp();
  if (!takesDestination(producer) || producer->getBlock() != copy->getBlock())
    return;
  for (Operation *user : llvm::to_vector(copy.getSource().getUsers()))
    if (auto dim = dyn_cast<tensor::DimOp>(user);
        user != copy && (!dim || failed(resolve(dim))))
      return;

  // The tensor may fit the buffer only if the assertions in between hold.
  SmallVector<Operation *> assertions;
  for (Operation *op = producer; op != copy; op = op->getNextNode())
    if (isa<cf::AssertOp>(op))
      assertions.push_back(op);
  for (Operation *assertion : assertions) {
    if (failed(hoist(assertion->getOpOperand(0), producer)))
      return;
    assertion->moveBefore(producer);
  }
  (void)hoist(copy.getDestMutable(), producer);
}

//===----------------------------------------------------------------------===//
// Padding and concatenation
//===----------------------------------------------------------------------===//

namespace {

/// Builds the result of an op from parts, in one buffer.
class Assembly {
public:
  Assembly(Operation *op, const Sizes &sizes)
      : op(op), e(op), sizes(sizes), offsets(sizes.size(), e.getIndexAttr(0)),
        whole(allocateResult(e, op->getResult(0), sizes)) {}

  /// Narrows the current part, which starts as the whole buffer, along `dim`.
  void select(size_t dim, OpFoldResult offset, OpFoldResult size) {
    offsets[dim] = offset;
    sizes[dim] = size;
  }
  linalg::FillOp fillAll(Value scalar) {
    return linalg::FillOp::create(e, scalar, whole);
  }
  /// These two write the current part.
  void fill(Value scalar) {
    if (Value part = getPart())
      linalg::FillOp::create(e, scalar, part);
  }
  void copy(Value tensor) {
    if (Value part = getPart())
      copies.push_back(copyToBuffer(e, tensor, part));
  }

  void finish() {
    IRRewriter(op).replaceOp(op, e.getTensor(whole));
    llvm::for_each(copies, makeDestination);
  }

private:
  /// Null for an empty part, whose subview would count as out of bounds.
  Value getPart() {
    if (llvm::any_of(sizes, isZeroInteger))
      return {};
    return memref::SubViewOp::create(e, whole, offsets, sizes,
                                     Sizes(sizes.size(), e.getIndexAttr(1)));
  }

  Operation *op;
  Emitter e;
  Sizes sizes, offsets;
  Value whole;
  SmallVector<CopyToBufferOp> copies;
};

} // namespace

static OpFoldResult add(Emitter &e, OpFoldResult lhs, OpFoldResult rhs) {
  auto toValue = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(e, e.getLoc(), size);
  };
  Value first = toValue(lhs);
  return getAsOpFoldResult(e.add(first, toValue(rhs)));
}

/// Takes the sizes that the type of `result` fixes in place of those computed.
static Sizes refine(Value result, Sizes sizes) {
  for (auto [size, declared] :
       llvm::zip_equal(sizes, cast<ShapedType>(result.getType()).getShape()))
    if (ShapedType::isStatic(declared))
      size = Builder(result.getContext()).getIndexAttr(declared);
  return sizes;
}

static void assembleConcat(tensor::ConcatOp op) {
  Emitter e(op);
  size_t dim = op.getDim();
  Sizes sizes = tensor::getMixedSizes(e, op.getLoc(), op.getInputs()[0]);
  Sizes offsets = {e.getIndexAttr(0)}, lengths;
  for (Value input : op.getInputs()) {
    lengths.push_back(tensor::getMixedSize(e, op.getLoc(), input, op.getDim()));
    offsets.push_back(add(e, offsets.back(), lengths.back()));
  }
  sizes[dim] = offsets.back();
  Assembly assembly(op, refine(op, sizes));
  for (auto [input, offset, length] :
       llvm::zip(op.getInputs(), offsets, lengths)) {
    assembly.select(dim, offset, length);
    assembly.copy(input);
  }
  assembly.finish();
}

/// Returns a fill that has to move ahead of all other writes to its buffer, or
/// null.
static linalg::FillOp assemblePad(tensor::PadOp op, const Target &target) {
  Value fill = op.getConstantPaddingValue();
  if (!fill)
    return {};
  if (fill.getParentRegion() == &op.getRegion())
    fill.getDefiningOp()->moveBefore(op);
  Emitter e(op);
  Sizes inner = tensor::getMixedSizes(e, op.getLoc(), op.getSource());
  Sizes lows = op.getMixedLowPad(), highs = op.getMixedHighPad(), ends, sizes;
  for (auto [size, low, high] : llvm::zip_equal(inner, lows, highs)) {
    ends.push_back(add(e, size, low));
    sizes.push_back(add(e, ends.back(), high));
  }
  Assembly assembly(op, refine(op, sizes));

  // Borders along the last axis are too narrow for vectors, and on a GPU each
  // border would be a launch.
  linalg::FillOp fillAll;
  if (matchPattern(fill, m_Constant()) && !inner.empty() &&
      (target.isGPU() || !isZeroInteger(lows.back()) ||
       !isZeroInteger(highs.back())))
    fillAll = assembly.fillAll(fill);
  for (size_t dim : llvm::seq(inner.size())) {
    if (!fillAll) {
      assembly.select(dim, e.getIndexAttr(0), lows[dim]);
      assembly.fill(fill);
      assembly.select(dim, ends[dim], highs[dim]);
      assembly.fill(fill);
    }
    assembly.select(dim, lows[dim], inner[dim]);
  }
  assembly.copy(op.getSource());
  assembly.finish();
  return fillAll;
}

static void moveToBuffer(linalg::FillOp fill) {
  Emitter e(fill);
  e.setInsertionPointAfterValue(fill.output());
  linalg::FillOp::create(
      e, e.clone(*fill.value().getDefiningOp())->getResult(0), fill.output());
  fill.erase();
}

namespace {

struct PlaceResultsPass
    : EmitPass<quantopt::impl::PlaceResultsPassBase<PlaceResultsPass>> {
  using EmitPass::EmitPass;

  LogicalResult run(ModuleOp module, const Target &target) override {
    for (CopyToBufferOp copy : collect<CopyToBufferOp>(module))
      if (isa<MemRefType>(copy.getDest().getType()))
        makeDestination(copy);
    // Backwards, a concatenation finds the padding around it in place.
    SmallVector<Operation *> ops;
    module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<tensor::ConcatOp, tensor::PadOp>(op))
        ops.push_back(op);
      return isa<RowsOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    SmallVector<linalg::FillOp> fills;
    for (Operation *op : llvm::reverse(ops)) {
      if (auto concat = dyn_cast<tensor::ConcatOp>(op))
        assembleConcat(concat);
      else if (linalg::FillOp fill =
                   assemblePad(cast<tensor::PadOp>(op), target))
        fills.push_back(fill);
    }
    llvm::for_each(fills, moveToBuffer);
    return success();
  }
};

} // namespace
