//===- ExpandBlockCasts.cpp - The definitions of encode and decode --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Groups.h"
#include "QuantOpt/Conversion/BlockCodec.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_EXPANDBLOCKCASTSPASS
#define GEN_PASS_DEF_EXPANDLOOKUPSPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Maps the indices of an element to those of its block. Other compilers
/// vectorize no division, so there is none for a block of a whole axis.
static AffineMap getScaleMap(BlockCastOpInterface op) {
  Builder builder(op.getContext());
  BlockLayout layout = op.getLayout();
  SmallVector<AffineExpr> results;
  for (auto [dim, size, whole] :
       llvm::enumerate(layout.block, op.getCodes().getType().getShape()))
    results.push_back(size == whole && size > 1
                          ? builder.getAffineConstantExpr(0)
                          : builder.getAffineDimExpr(dim).floorDiv(size));
  return AffineMap::get(results.size(), 0, results, op.getContext());
}

/// The slice of those sizes that starts at the origin.
static SmallVector<Range> getCorner(Builder &builder,
                                    ArrayRef<OpFoldResult> sizes) {
  return llvm::map_to_vector(sizes, [&](OpFoldResult size) {
    return Range{builder.getIndexAttr(0), size, builder.getIndexAttr(1)};
  });
}

static Value getIfPresent(ValueRange values, size_t index) {
  return index < values.size() ? values[index] : Value();
}

static void expand(RewriterBase &rewriter, EncodeOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  BlockCodec codec(rewriter, op.getLoc(), op.getParams().getBlockFormat());
  Type f32 = rewriter.getF32Type();
  Value floats = op.getFloats();
  BlockLayout rowMajor{op.getLayout().block};
  AffineMap toScale = getScaleMap(op);
  auto findExtents = [&](bool isBelow) {
    Value least = codec.getLeastExtent(isBelow);
    Value init = b.fill(rowMajor.buildScaleSizes(rewriter, floats), least);
    Value extents = b.generic(
        {{floats, b.getIdentity(floats)}}, {init, toScale},
        [&](ValueRange args) {
          return codec.merge(
              args[1], codec.getExtent(codec.convert(args[0], f32), isBelow));
        });
    if (toScale.isProjectedPermutation(/*allowZeroInResults=*/true))
      return extents;
    // The elements of a block meet in one scale, so no loop is parallel.
    auto search = extents.getDefiningOp<linalg::GenericOp>();
    search.setIteratorTypesAttr(rewriter.getArrayAttr(SmallVector<Attribute>(
        search.getNumLoops(), rewriter.getAttr<linalg::IteratorTypeAttr>(
                                  utils::IteratorType::reduction))));
    return extents;
  };
  Value extents = findExtents(/*isBelow=*/false);
  AffineMap identity = b.getIdentity(extents);
  SmallVector<MappedValue> below;
  if (op.getZeroPoints())
    below.push_back({findExtents(/*isBelow=*/true), identity});
  Value scales = b.map(
      extents, below, op.getParams().getScaleType(), [&](ValueRange args) {
        return codec.chooseScale(args[0], getIfPresent(args, 1));
      });
  SmallVector<Value> results = {{}, scales};
  if (op.getZeroPoints())
    results.push_back(
        b.map(scales, below, rewriter.getI8Type(), [&](ValueRange args) {
          return codec.chooseZeroPoint(args[0], args[1]);
        }));

  SmallVector<MappedValue> shared = {{extents, toScale}};
  for (Value tensor : llvm::drop_begin(results))
    shared.push_back({tensor, toScale});
  results[0] =
      b.map(floats, shared, rewriter.getI8Type(), [&](ValueRange args) {
        return codec.toCodes(codec.convert(args[0], f32), args[1], args[2],
                             getIfPresent(args, 3));
      });
  if (op.getColumnMajor()) {
    scales = b.transpose(scales, {1, 0});
    Value empty =
        codec.chooseScale(codec.getLeastExtent(/*isBelow=*/false), {});
    Value padded =
        b.fill(op.getLayout().buildScaleSizes(rewriter, floats), empty);
    results[1] = b.create<tensor::InsertSliceOp>(
        scales, padded, getCorner(rewriter, b.getSizes(scales)));
  }
  b.replace(rewriter, op, results);
}

static void expand(RewriterBase &rewriter, DecodeOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  BlockCodec codec(rewriter, op.getLoc(), op.getParams().getBlockFormat());
  Type type = op.getType().getElementType();
  AffineMap toScale = getScaleMap(op);
  Value scales = op.getScales();
  if (op.getColumnMajor()) {
    scales = b.transpose(scales, {1, 0});
    SmallVector<OpFoldResult> sizes =
        BlockLayout{op.getLayout().block}.buildScaleSizes(rewriter,
                                                          op.getCodes());
    scales =
        b.create<tensor::ExtractSliceOp>(scales, getCorner(rewriter, sizes));
  }
  SmallVector<MappedValue> shared = {{scales, toScale}};
  if (op.getZeroPoints())
    shared.push_back({op.getZeroPoints(), toScale});
  b.replace(
      rewriter, op, b.map(op.getCodes(), shared, type, [&](ValueRange args) {
        return codec.convert(
            codec.toFloats(args[0], args[1], getIfPresent(args, 2)), type);
      }));
}

static void expand(RewriterBase &rewriter, UnpackOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  Value init = b.empty(b.getSizes(op), rewriter.getI8Type());
  b.replace(rewriter, op,
            b.generic({}, {init, b.getIdentity(init)}, [&](ValueRange) {
              Value row = b.create<linalg::IndexOp>(0);
              return readCode(rewriter, op.getBytes(), op.getParams(), row,
                              b.create<linalg::IndexOp>(1));
            }));
}

/// Each stage is a generic, in which an element finds its partner by its index.
static void expand(RewriterBase &rewriter, RotateOp op) {
  rewriter.setInsertionPoint(op);
  TensorBuilder b(rewriter, op.getLoc());
  Value values = op.getInput();
  for (int64_t half = 1; half < op.getBlockAttr().getInt(); half *= 2) {
    values = b.map(values, {}, rewriter.getF32Type(), [&](ValueRange args) {
      SmallVector<Value> indices;
      for (int64_t dim : llvm::seq(op.getType().getRank()))
        indices.push_back(b.create<linalg::IndexOp>(dim));
      Value own = indices.back();
      indices.back() =
          b.create<arith::XOrIOp>(own, b.constant(own.getType(), half));
      Value partner = b.create<tensor::ExtractOp>(values, indices);
      Value isFirst = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, own,
                                              indices.back());
      Value sum = b.add(args[0], partner);
      return b.create<arith::SelectOp>(
          isFirst, sum, b.create<arith::SubFOp>(partner, args[0]));
    });
  }
  b.replace(rewriter, op, values);
}

void quantopt::expandBlockOp(RewriterBase &rewriter, Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case<EncodeOp, DecodeOp, UnpackOp, RotateOp>(
          [&](auto typed) { expand(rewriter, typed); });
}

/// `extract(decode(codes, scales))` becomes the product of two extracts.
static void expandLookup(RewriterBase &rewriter, tensor::ExtractOp lookup,
                         DecodeOp table) {
  rewriter.setInsertionPoint(lookup);
  TensorBuilder b(rewriter, lookup.getLoc());
  BlockCodec codec(rewriter, lookup.getLoc(),
                   table.getParams().getBlockFormat());
  SmallVector<Value> position;
  for (auto [index, size, count] :
       llvm::zip_equal(lookup.getIndices(), table.getLayout().block,
                       table.getScales().getType().getShape()))
    position.push_back(count == 1
                           ? Value(b.create<arith::ConstantIndexOp>(0))
                           : rewriter.createOrFold<arith::DivUIOp>(
                                 lookup.getLoc(), index,
                                 b.create<arith::ConstantIndexOp>(size)));
  ValueRange indices = lookup.getIndices();
  auto unpack = table.getCodes().getDefiningOp<UnpackOp>();
  Value code = unpack ? readCode(rewriter, unpack.getBytes(),
                                 unpack.getParams(), indices[0], indices[1])
                      : b.create<tensor::ExtractOp>(table.getCodes(), indices);
  Value scale = b.create<tensor::ExtractOp>(table.getScales(), position),
        zeroPoint;
  if (table.getZeroPoints())
    zeroPoint = b.create<tensor::ExtractOp>(table.getZeroPoints(), position);
  rewriter.replaceOp(
      lookup,
      codec.convert(codec.toFloats(code, scale, zeroPoint), lookup.getType()));
}

namespace {

struct ExpandLookupsPass
    : quantopt::impl::ExpandLookupsPassBase<ExpandLookupsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](tensor::ExtractOp lookup) {
      auto table = lookup.getTensor().getDefiningOp<DecodeOp>();
      if (!table || table.getColumnMajor())
        return;
      expandLookup(rewriter, lookup, table);
      if (!table->use_empty())
        return;
      auto unpack = table.getCodes().getDefiningOp<UnpackOp>();
      rewriter.eraseOp(table);
      if (unpack && unpack->use_empty())
        rewriter.eraseOp(unpack);
    });
  }
};

struct ExpandBlockCastsPass
    : quantopt::impl::ExpandBlockCastsPassBase<ExpandBlockCastsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](Operation *op) { expandBlockOp(rewriter, op); });
  }
};

} // namespace
