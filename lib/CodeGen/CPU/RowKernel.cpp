//===- RowKernel.cpp - Several ops on one token at a time -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A few tensors of a `quantopt.rows` are *kept*: its results, and those that
// would otherwise be computed more than once. Each has a loop along the row,
// which writes to the result or to the stack. All others are computed in
// registers, in the loop that reads them.

#include "Emit/Destinations.h"
#include "Emit/LoopNest.h"
#include "Kernels.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Conversion/ByteCodec.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static bool isReduction(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && !isElementwise(generic);
}

static bool isKept(OpResult tensor) {
  Operation *op = tensor.getOwner();
  if (isa<tensor::EmptyOp, linalg::FillOp>(op))
    return false;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  bool computes = generic ? !isBroadcast(generic) : isa<EncodeOp>(op);
  if (isReduction(op) || (computes && !tensor.hasOneUse()) ||
      tensor.getResultNumber() > 0)
    return true;
  return llvm::any_of(tensor.getUses(), [](OpOperand &use) {
    auto user = dyn_cast<linalg::GenericOp>(use.getOwner());
    return user ? !user.getMatchingIndexingMap(&use).isPermutation()
                : isa<YieldOp>(use.getOwner());
  });
}

/// The most lanes that `op` is sure to leave side by side, and aligned to their
/// number. It is 0 if there is no limit.
static int64_t getGranule(Operation *op) {
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getStaticOffsets().back();
  if (isa<tensor::ExpandShapeOp>(op))
    return getShape(op->getResult(0)).back();
  int64_t granule = 0;
  if (isa<tensor::CollapseShapeOp, tensor::ConcatOp>(op))
    for (Value input : op->getOperands())
      granule = std::gcd(granule, getShape(input).back());
  return granule;
}

namespace {

class RowKernel {
public:
  RowKernel(RowsOp rows, const Target &target);
  void emit();

private:
  /// What the first loop of an `encode` leaves for its codes.
  struct Encoding {
    View floats;
    Value factor;
  };

  ByteCodec getCodec(EncodeOp op) {
    return {e, op.getLoc(), op.getParams().getBlockFormat().element};
  }

  /// In these, the lanes run along the last axis.
  Value read(Value tensor, ArrayRef<Value> indices, int64_t lanes);
  Value compute(Operation *op, Values indices, int64_t lanes);
  Value computeBody(linalg::GenericOp op, ArrayRef<Value> indices,
                    int64_t lanes, Value partial = {});
  Value choose(ValueRange pieces, Values indices, int64_t lanes);

  /// Runs along a row, and maps the values that it carries.
  Values sweep(int64_t columns, int64_t lanes, ValueRange carried,
               function_ref<Values(ArrayRef<Value>, ValueRange)> body);
  void keep(Value tensor, Value element);
  void emitReduction(linalg::GenericOp op);
  void emitScale(EncodeOp op);
  void emitRow();
  View reserveRow(Value tensor, Type elementType);

  Emitter e;
  RowsOp rows;
  Block &body;
  int64_t maxLanes;
  /// The indices that choose the current row.
  Values row;
  /// Those of the inputs and of the kept tensors.
  DenseMap<Value, View> views;
  /// The sizes of all tensors, computed ahead of the tasks, which see no
  /// tensor.
  DenseMap<Value, Values> shapes;
  DenseMap<Operation *, Encoding> encodings;
};

} // namespace

RowKernel::RowKernel(RowsOp rows, const Target &target)
    : e(rows), rows(rows), body(rows.getBody().front()),
      maxLanes(target.getLoopLanes()) {
  for (Operation &op : body)
    for (Value tensor : llvm::concat<Value>(op.getOperands(), op.getResults()))
      if (isa<TensorType>(tensor.getType()) && !shapes.contains(tensor))
        shapes[tensor] = getValueOrCreateConstantIndexOp(
            e, e.getLoc(), rows.buildSizes(e, tensor));
  for (auto [argument, input] :
       llvm::zip_equal(body.getArguments(), rows.getInputs())) {
    argument.replaceAllUsesWith(input);
    if (!isa<TensorType>(input.getType()))
      continue;
    Value buffer = e.getBuffer(input);
    views[input] = e.getView(buffer);
    shapes[input] = e.getSizes(buffer);
  }
  for (Operation &op : llvm::make_early_inc_range(body))
    if (op.hasTrait<OpTrait::ConstantLike>())
      op.moveBefore(rows);
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

Value RowKernel::read(Value tensor, ArrayRef<Value> indices, int64_t lanes) {
  if (auto view = views.find(tensor); view != views.end())
    return e.load(view->second, indices, {indices.size() - 1, lanes});
  Operation *op = tensor.getDefiningOp();
  int64_t part = std::gcd(lanes, getGranule(op));
  Values parts, position(indices);
  for (int64_t first = 0; first < lanes; first += part) {
    if (first > 0)
      position.back() = e.add(indices.back(), first);
    parts.push_back(compute(op, position, part));
  }
  return e.concatenate(parts);
}

Value RowKernel::compute(Operation *op, Values indices, int64_t lanes) {
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](linalg::GenericOp generic) {
        return computeBody(generic, indices, lanes);
      })
      .Case([&](linalg::FillOp fill) { return e.splat(fill.value(), lanes); })
      .Case([&](tensor::EmptyOp empty) {
        Type type = empty.getType().getElementType();
        return e.splat(arith::ConstantOp::create(e, e.getZeroAttr(type)),
                       lanes);
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        Values sizes = shapes.at(expand), merged;
        for (ArrayRef<int64_t> group : expand.getReassociationIndices()) {
          Value &index = merged.emplace_back(e.index(0));
          for (int64_t dim : group)
            index = e.add(e.mul(index, sizes[dim]), indices[dim]);
        }
        return read(expand.getSrc(), merged, lanes);
      })
      .Case([&](tensor::CollapseShapeOp collapse) {
        Values sizes = shapes.at(collapse.getSrc()), split;
        for (auto [index, group] :
             llvm::zip_equal(indices, collapse.getReassociationIndices()))
          split.append(e.delinearize(
              index, ArrayRef(sizes).slice(group[0], group.size())));
        return read(collapse.getSrc(), split, lanes);
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        for (auto [index, offset] :
             llvm::zip_equal(indices, slice.getMixedOffsets()))
          index = e.add(index,
                        getValueOrCreateConstantIndexOp(e, e.getLoc(), offset));
        return read(slice.getSource(), indices, lanes);
      })
      .Case([&](tensor::ConcatOp concat) {
        return choose(concat.getInputs(), indices, lanes);
      })
      .Case([&](RotateOp rotate) {
        return cpu::rotateBlocks(e, read(rotate.getInput(), indices, lanes),
                                 rotate.getBlockAttr().getInt());
      })
      .Case([&](EncodeOp encode) {
        const Encoding &own = encodings.at(encode);
        Value floats = e.load(own.floats, indices, {row.size(), lanes});
        return getCodec(encode).encode(
            arith::MulFOp::create(e, floats, e.splat(own.factor, lanes)));
      });
}

/// Takes the indices of the loops, and for a reduction its `partial` results.
Value RowKernel::computeBody(linalg::GenericOp op, ArrayRef<Value> indices,
                             int64_t lanes, Value partial) {
  size_t last = indices.size() - 1;
  Values arguments;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Values own;
    Lanes along;
    for (AffineExpr expr : op.getMatchingIndexingMap(input).getResults()) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      if (dim && dim.getPosition() == last)
        along = {own.size(), lanes};
      own.push_back(dim ? indices[dim.getPosition()] : e.index(0));
    }
    // Only a tensor in memory can be read across its rows.
    auto view = views.find(input->get());
    Value values = view != views.end() ? e.load(view->second, own, along)
                                       : read(input->get(), own, along.count);
    arguments.push_back(along.count == 1 ? e.splat(values, lanes) : values);
  }
  arguments.push_back(partial);
  return e.emitBody(*op.getBody(), arguments, indices, {last, lanes})[0];
}

/// Reads from the one of `pieces` that the column lies in.
Value RowKernel::choose(ValueRange pieces, Values indices, int64_t lanes) {
  if (pieces.size() == 1)
    return read(pieces[0], indices, lanes);
  Value columns = e.index(getShape(pieces[0]).back());
  auto branch = scf::IfOp::create(
      e, e.less(indices.back(), columns),
      [&](OpBuilder &, Location) {
        scf::YieldOp::create(e, read(pieces[0], indices, lanes));
      },
      [&](OpBuilder &, Location) {
        indices.back() = e.sub(indices.back(), columns);
        scf::YieldOp::create(e, choose(pieces.drop_front(), indices, lanes));
      });
  return branch.getResult(0);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Values
RowKernel::sweep(int64_t columns, int64_t lanes, ValueRange carried,
                 function_ref<Values(ArrayRef<Value>, ValueRange)> body) {
  return e.loop(e.index(0), e.index(columns), lanes, carried,
                [&](Value column, ValueRange values) {
                  Values indices = row;
                  indices.push_back(column);
                  return body(indices, values);
                });
}

/// Stores the only element that `tensor` has for the row.
void RowKernel::keep(Value tensor, Value element) {
  e.store(element, e.getAddress(views.at(tensor), row));
}

void RowKernel::emitReduction(linalg::GenericOp op) {
  int64_t columns = op.getStaticLoopRanges().back();
  int64_t lanes = std::gcd(maxLanes, columns);
  std::optional<Combiner> combiner = Combiner::match(op);
  if (!combiner)
    llvm_unreachable("the pass takes no other reduction");
  Value start = e.splat(arith::ConstantOp::create(e, combiner->neutral), lanes);
  Value partial = sweep(
      columns, lanes, start, [&](ArrayRef<Value> indices, ValueRange sums) {
        return Values{computeBody(op, indices, lanes, sums[0])};
      })[0];
  Values first = row;
  first.resize(getShape(op.getResult(0)).size(), e.index(0));
  keep(op.getResult(0),
       combiner->reduce(e, partial, read(op.getOutputs()[0], first, 1)));
}

void RowKernel::emitScale(EncodeOp op) {
  auto rotate = op.getFloats().getDefiningOp<RotateOp>();
  int64_t columns = getShape(op.getFloats()).back();
  int64_t lanes = std::gcd(
      std::max(maxLanes, rotate ? rotate.getBlockAttr().getInt() : 1), columns);
  ByteCodec codec = getCodec(op);
  Encoding &own = encodings[op];
  Value maxima =
      sweep(columns, lanes, e.splat(codec.getFloor(), lanes),
            [&](ArrayRef<Value> indices, ValueRange largest) -> Values {
              Value floats = codec.convert(read(op.getFloats(), indices, lanes),
                                           e.getF32Type());
              e.store(floats, own.floats, indices, {row.size(), lanes});
              return {codec.include(largest[0], floats)};
            })[0];
  Value largest = codec.reduce(maxima);
  keep(op.getScales(), codec.getScale(largest));
  own.factor = codec.getFactor(largest);
}

void RowKernel::emitRow() {
  for (Operation &op : body.without_terminator()) {
    if (isReduction(&op)) {
      emitReduction(cast<linalg::GenericOp>(op));
      continue;
    }
    if (auto encode = dyn_cast<EncodeOp>(op))
      emitScale(encode);
    Value tensor = op.getResult(0);
    if (!views.contains(tensor))
      continue;
    if (getShape(tensor).size() == row.size()) {
      keep(tensor, compute(&op, row, 1));
      continue;
    }
    int64_t lanes = std::gcd(maxLanes, getShape(tensor).back());
    sweep(getShape(tensor).back(), lanes, {},
          [&](ArrayRef<Value> indices, ValueRange) {
            e.store(compute(&op, Values(indices), lanes), views.at(tensor),
                    indices, {row.size(), lanes});
            return Values();
          });
  }
}

View RowKernel::reserveRow(Value tensor, Type elementType) {
  Values strides(row.size(), e.index(0));
  strides.push_back(e.index(1));
  int64_t columns = llvm::product_of(getShape(tensor).drop_front(row.size()));
  return {e.reserveInTask(elementType, columns), elementType, strides, {}};
}

void RowKernel::emit() {
  ValueRange results = body.getTerminator()->getOperands();
  Values buffers;
  for (auto [result, outside] : llvm::zip_equal(results, rows.getResults())) {
    buffers.push_back(
        allocateResult(e, outside, getAsOpFoldResult(shapes.at(result))));
    views[result] = e.getView(buffers.back());
  }
  Values rowSizes = shapes.at(results[0]);
  rowSizes.pop_back();
  row.resize(rowSizes.size());
  Value numRows = e.product(rowSizes);
  int64_t chunk = llvm::divideCeilSigned(cpu::kElementsPerTask,
                                         getShape(results[0]).back());
  e.tasks(e.ceilDiv(numRows, chunk), [&](ArrayRef<Value> task) {
    for (Operation &op : body) {
      if (auto encode = dyn_cast<EncodeOp>(op))
        encodings[&op].floats = reserveRow(encode.getFloats(), e.getF32Type());
      for (OpResult tensor : op.getResults())
        if (isKept(tensor) && !views.contains(tensor))
          views[tensor] = reserveRow(tensor, getElementTypeOrSelf(tensor));
    }
    Value first = e.mul(task[0], chunk);
    e.loop(first, e.min(e.add(first, chunk), numRows), 1, [&](Value number) {
      row = e.delinearize(number, rowSizes);
      emitRow();
    });
  });
  IRRewriter(rows).replaceOp(rows,
                             llvm::map_to_vector(buffers, [&](Value buffer) {
                               return e.getTensor(buffer);
                             }));
}

void cpu::emitRows(RowsOp op, const Target &target) {
  RowKernel(op, target).emit();
}
