//===- RowFrame.cpp - Several ops on one token at a time ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowFrame.h"
#include "Destinations.h"
#include "Hadamard.h"

#include "QuantOpt/Analysis/Elementwise.h"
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

RowFrame::RowFrame(Emitter &e, RowsOp rows)
    : e(e), rows(rows), body(rows.getBody().front()) {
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

  ValueRange results = body.getTerminator()->getOperands();
  for (auto [result, outside] : llvm::zip_equal(results, rows.getResults())) {
    buffers.push_back(
        allocateResult(e, outside, getAsOpFoldResult(shapes.at(result))));
    views[result] = e.getView(buffers.back());
  }
  rowSizes = shapes.at(results[0]);
  rowSizes.pop_back();
  numRows = e.product(rowSizes);
}

void RowFrame::replaceOp() {
  IRRewriter(rows).replaceOp(rows,
                             llvm::map_to_vector(buffers, [&](Value buffer) {
                               return e.getTensor(buffer);
                             }));
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

Value RowFrame::read(Value tensor, ArrayRef<Value> indices, int64_t lanes) {
  if (Value scalar = scalars.lookup(tensor))
    return e.splat(scalar, lanes);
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

Value RowFrame::compute(Operation *op, Values indices, int64_t lanes) {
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
        return rotateBlocks(e, read(rotate.getInput(), indices, lanes),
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
Value RowFrame::computeBody(linalg::GenericOp op, ArrayRef<Value> indices,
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
    Value values = view != views.end() && along.count > 1
                       ? e.load(view->second, own, along)
                       : read(input->get(), own, along.count);
    arguments.push_back(along.count == 1 ? e.splat(values, lanes) : values);
  }
  arguments.push_back(partial);
  return e.emitBody(*op.getBody(), arguments, indices, {last, lanes})[0];
}

/// Reads from the one of `pieces` that the column lies in.
Value RowFrame::choose(ValueRange pieces, Values indices, int64_t lanes) {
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

bool RowFrame::isScalar(Value tensor) const {
  return llvm::product_of(getShape(tensor).drop_front(rowSizes.size())) == 1;
}

bool RowFrame::isResult(Value tensor) const {
  return llvm::is_contained(body.getTerminator()->getOperands(), tensor);
}

Values RowFrame::locate(Value column) const {
  Values indices = row;
  indices.push_back(column);
  return indices;
}

/// The indices of the only element that `tensor` has for the row.
Values RowFrame::locateScalar(Value tensor) {
  Values indices = row;
  indices.resize(getShape(tensor).size(), e.index(0));
  return indices;
}

void RowFrame::keep(Value tensor, Value scalar) {
  scalars[tensor] = scalar;
  if (isResult(tensor))
    runOnce([&] { e.store(scalar, e.getAddress(views.at(tensor), row)); });
}

void RowFrame::emitReduction(linalg::GenericOp op) {
  int64_t columns = op.getStaticLoopRanges().back();
  int64_t lanes = std::gcd(maxLanes, columns);
  std::optional<Combiner> combiner = Combiner::match(op);
  if (!combiner)
    llvm_unreachable("the pass takes no other reduction");
  Value start = e.splat(arith::ConstantOp::create(e, combiner->neutral), lanes);
  Value partial =
      sweep(columns, lanes, start, [&](Value column, ValueRange sums) {
        return Values{computeBody(op, locate(column), lanes, sums[0])};
      })[0];
  Value init = read(op.getOutputs()[0], locateScalar(op.getResult(0)), 1);
  keep(op.getResult(0), reduce(*combiner, partial, init));
}

void RowFrame::emitScale(EncodeOp op) {
  int64_t columns = getShape(op.getFloats()).back(), lanes = maxLanes;
  // A rotation in registers needs whole blocks.
  if (auto rotate = op.getFloats().getDefiningOp<RotateOp>();
      rotate && !views.contains(rotate))
    lanes = std::max(lanes, rotate.getBlockAttr().getInt());
  lanes = std::gcd(lanes, columns);
  ByteCodec codec = getCodec(op);
  Encoding &own = encodings[op];
  Value maxima =
      sweep(columns, lanes, e.splat(codec.getFloor(), lanes),
            [&](Value column, ValueRange largest) -> Values {
              Value floats = codec.convert(
                  read(op.getFloats(), locate(column), lanes), e.getF32Type());
              e.store(floats, own.floats, locate(column), {row.size(), lanes});
              return {codec.include(largest[0], floats)};
            })[0];
  Value largest = findLargest(codec, maxima);
  keep(op.getScales(), codec.getScale(largest));
  own.factor = codec.getFactor(largest);
}

void RowFrame::emitRow(Value number, int64_t lanesAtMost) {
  row = e.delinearize(number, rowSizes);
  maxLanes = lanesAtMost;
  scalars.clear();
  for (Operation &op : body.without_terminator()) {
    if (isReduction(&op)) {
      emitReduction(cast<linalg::GenericOp>(op));
      continue;
    }
    if (auto rotate = dyn_cast<RotateOp>(op))
      prepareRotation(rotate, encodings.at(*op.user_begin()).floats);
    if (auto encode = dyn_cast<EncodeOp>(op))
      emitScale(encode);
    OpResult tensor = op.getResult(0);
    if (!isKept(tensor))
      continue;
    if (isScalar(tensor)) {
      keep(tensor, compute(&op, locateScalar(tensor), 1));
      continue;
    }
    int64_t lanes = std::gcd(maxLanes, getShape(tensor).back());
    sweep(getShape(tensor).back(), lanes, {}, [&](Value column, ValueRange) {
      e.store(compute(&op, locate(column), lanes), views.at(tensor),
              locate(column), {row.size(), lanes});
      return Values();
    });
  }
}

void RowFrame::reserveRows(function_ref<Value(Type, int64_t)> reserve) {
  Values strides(rowSizes.size(), e.index(0));
  strides.push_back(e.index(1));
  auto reserveRow = [&](Value tensor, Type elementType) {
    return View{reserve(elementType, getShape(tensor).back()),
                elementType,
                strides,
                {}};
  };
  for (Operation &op : body) {
    if (auto encode = dyn_cast<EncodeOp>(op))
      encodings[&op].floats = reserveRow(encode.getFloats(), e.getF32Type());
    for (OpResult tensor : op.getResults())
      if (isKept(tensor) && !isScalar(tensor) && !isResult(tensor))
        views[tensor] = reserveRow(tensor, getElementTypeOrSelf(tensor));
  }
}
