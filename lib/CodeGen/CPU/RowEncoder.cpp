//===- RowEncoder.cpp - Quantizing tokens as they are computed ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A layer's input is typically scaled, rotated, given a scale for each token,
// and perhaps made unsigned. Here all of that is one kernel. A row is computed
// onto the stack, and encoded from there once its largest magnitude is known.

#include "Emit/Emitter.h"
#include "Kernels.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/ByteCodec.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

static constexpr int64_t kMaxRowElements = 1 << 16;

/// Whether the elements of `op` can be computed a vector at a time.
static bool canInline(linalg::GenericOp op) {
  return op && isElementwise(op) && Emitter::canVectorize(*op.getBody()) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return isa<TensorType>(operand.get().getType()) &&
                  getElementSize(getElementTypeOrSelf(operand.get())) != 0 &&
                  op.getMatchingIndexingMap(&operand).isProjectedPermutation(
                      /*allowZeroInResults=*/true);
         });
}

/// The op that gives `tensor`, if `user` alone needs it.
template <typename OpTy>
static OpTy getOwnProducer(Value tensor, Operation *user) {
  auto op = tensor.getDefiningOp<OpTy>();
  return op && op->hasOneUse() && op->getBlock() == user->getBlock() ? op
                                                                     : OpTy();
}

namespace {

class RowEncoder {
public:
  RowEncoder(EncodeOp encode, const Target &target);
  void emit();

private:
  Value compute(ArrayRef<Value> indices);
  void encodeRow(Values indices, Value row);

  Emitter e;
  EncodeOp encode;
  /// Any of these may be null.
  linalg::GenericOp before, after;
  RotateOp rotate;
  ByteCodec codec;
  int64_t channels, lanes;
  /// The inputs of `before`, or else the floats themselves.
  SmallVector<View> inputs;
  View codes, scales;
};

} // namespace

RowEncoder::RowEncoder(EncodeOp encode, const Target &target)
    : e(encode), encode(encode),
      rotate(getOwnProducer<RotateOp>(encode.getFloats(), encode)),
      codec(e, encode.getLoc(), encode.getParams().getBlockFormat().element),
      channels(encode.getFloats().getType().getShape().back()),
      lanes(std::max(target.getLoopLanes(),
                     rotate ? rotate.getBlockAttr().getInt() : 1)) {
  lanes = std::gcd(lanes, channels);
  Value source = rotate ? rotate.getInput() : encode.getFloats();
  if (auto op = getOwnProducer<linalg::GenericOp>(source, encode);
      canInline(op)) {
    before = op;
    for (OpOperand *input : op.getDpsInputOperands())
      inputs.push_back(
          *e.getView(e.getBuffer(input->get()), getMapFromResult(op, input)));
  } else {
    inputs.push_back(e.getView(e.getBuffer(source)));
  }
  if (encode.getCodes().hasOneUse())
    if (auto op = dyn_cast<linalg::GenericOp>(*encode.getCodes().user_begin());
        canInline(op) && op->getBlock() == encode->getBlock() &&
        op.getNumDpsInputs() == 1 && op.getInputs()[0] == encode.getCodes() &&
        getMapFromResult(op, op.getDpsInputOperand(0)).isIdentity() &&
        llvm::all_of(getDependencies(op), [](Value value) {
          return isa<TensorType>(value.getType()) ||
                 value.getDefiningOp<arith::ConstantOp>();
        }))
      after = op;
}

Value RowEncoder::compute(ArrayRef<Value> indices) {
  Lanes along{indices.size() - 1, lanes};
  Values values = llvm::map_to_vector(
      inputs, [&](const View &view) { return e.load(view, indices, along); });
  if (before) {
    values.emplace_back();
    values = e.emitBody(*before.getBody(), values, indices, along);
  }
  Value floats = codec.convert(values[0], e.getF32Type());
  return rotate ? cpu::rotateBlocks(e, floats, rotate.getBlockAttr().getInt())
                : floats;
}

void RowEncoder::encodeRow(Values indices, Value row) {
  Type f32 = e.getF32Type();
  Value zero = e.index(0), end = e.index(channels);
  indices.push_back(zero);
  Value maxima = e.loop(zero, end, lanes, e.splat(codec.getFloor(f32), lanes),
                        [&](Value column, ValueRange largest) -> Values {
                          indices.back() = column;
                          Value floats = compute(indices);
                          e.store(floats, e.advance(row, f32, column));
                          return {codec.include(largest[0], floats)};
                        })[0];
  Value largest = codec.reduce(maxima);
  e.store(codec.getScale(largest),
          e.getAddress(scales, ArrayRef(indices).drop_back()));

  Value factor = e.splat(codec.getFactor(largest), lanes);
  e.loop(zero, end, lanes, [&](Value column) {
    indices.back() = column;
    Lanes along{indices.size() - 1, lanes};
    Value own = codec.encode(arith::MulFOp::create(
        e, e.load(e.advance(row, f32, column), f32, lanes), factor));
    if (after)
      own = e.emitBody(*after.getBody(), {own, Value()}, indices, along)[0];
    e.store(own, codes, indices, along);
  });
}

void RowEncoder::emit() {
  Value last = after ? after.getResult(0) : encode.getCodes();
  // The sizes must not be read from a tensor that is no longer computed.
  Value shaped = before   ? before.getOutputs()[0]
                 : rotate ? rotate.getInput()
                          : encode.getFloats();
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(e, e.getLoc(), shaped);
  Value codeBuffer = e.allocate(cast<ShapedType>(last.getType()), sizes);
  sizes.back() = e.getIndexAttr(1);
  Value scaleBuffer = e.allocate(encode.getScales().getType(), sizes);
  codes = e.getView(codeBuffer);
  scales = e.getView(scaleBuffer);

  Values rowSizes = e.getSizes(codeBuffer);
  rowSizes.pop_back();
  Value numRows = e.product(rowSizes);
  int64_t chunk = llvm::divideCeilSigned(cpu::kElementsPerTask, channels);
  e.tasks(e.ceilDiv(numRows, chunk), [&](ArrayRef<Value> task) {
    Value row = e.reserveInTask(e.getF32Type(), channels);
    Value first = e.mul(task[0], chunk);
    e.loop(first, e.min(e.add(first, chunk), numRows), 1, [&](Value number) {
      encodeRow(e.delinearize(number, rowSizes), row);
    });
  });

  last.replaceAllUsesWith(e.getTensor(codeBuffer));
  encode.getScales().replaceAllUsesWith(e.getTensor(scaleBuffer));
  for (Operation *op :
       std::array<Operation *, 4>{after, encode, rotate, before})
    if (op)
      op->erase();
}

bool cpu::encodesRows(Operation *op) {
  auto encode = dyn_cast<EncodeOp>(op);
  if (!encode || encode.getColumnMajor())
    return false;
  ArrayRef<int64_t> shape = encode.getFloats().getType().getShape();
  BlockLayout layout = encode.getLayout();
  // Other lengths would leave most lanes idle.
  return shape.back() > 0 && shape.back() % 16 == 0 &&
         shape.back() <= kMaxRowElements &&
         layout.block.back() >= shape.back() &&
         llvm::all_of(ArrayRef(layout.block).drop_back(),
                      [](int64_t size) { return size == 1; });
}

void cpu::emitRowEncoder(EncodeOp op, const Target &target) {
  RowEncoder(op, target).emit();
}
