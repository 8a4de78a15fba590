//===- EmbeddingTables.cpp - Stores embeddings in int8 --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "EmbeddingTables.h"

#include "Groups.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "Weights.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Smaller tables are not worth any error, nor shorter rows their scales.
static constexpr int64_t kMinElements = 1 << 14, kMinRowSize = 16;
static constexpr int64_t kMinLargeRows = 4096;
/// The most error that a table may take on, over its energy: 35 dB.
static constexpr double kMaxError = 3e-4;

static SmallVector<tensor::ExtractOp> getLookups(arith::ConstantOp table) {
  SmallVector<tensor::ExtractOp> lookups;
  for (Operation *user : table->getUsers())
    if (auto lookup = dyn_cast<tensor::ExtractOp>(user))
      lookups.push_back(lookup);
  return lookups;
}

/// A layer may read the table too, through a mark.
static bool isTable(arith::ConstantOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  return type && type.getRank() == 2 && type.getElementType().isF32() &&
         type.getNumElements() >= kMinElements &&
         type.getDimSize(1) >= kMinRowSize && !getLookups(op).empty() &&
         ConstantData::isReadable(op.getResult()) &&
         llvm::all_of(op->getUsers(), [](Operation *user) {
           auto lookup = dyn_cast<tensor::ExtractOp>(user);
           return lookup ? lookup.getIndices()[1]
                                   .getDefiningOp<linalg::IndexOp>() != nullptr
                         : isa<CalibrateOp>(user);
         });
}

SmallVector<arith::ConstantOp> quantopt::findTables(Operation *root) {
  SmallVector<arith::ConstantOp> tables;
  root->walk([&](arith::ConstantOp op) {
    if (isTable(op))
      tables.push_back(op);
  });
  return tables;
}

bool quantopt::isLargeTable(arith::ConstantOp table) {
  return cast<ShapedType>(table.getType()).getDimSize(0) >= kMinLargeRows;
}

LayerMatrix quantopt::readTable(arith::ConstantOp table) {
  ConstantData data = *ConstantData::get(table.getResult());
  return {.channels = data.getType().getDimSize(1),
          .weights = readInOrder(data, {})};
}

/// Has the lookups read `columns`, which is the transpose of the table.
static void lookUpColumns(arith::ConstantOp table, Value columns) {
  for (tensor::ExtractOp lookup : getLookups(table))
    lookup->setOperands(
        {columns, lookup.getIndices()[1], lookup.getIndices()[0]});
}

static void storeInGroups(arith::ConstantOp table, const LayerMatrix &matrix,
                          EncodingAttr encoding) {
  GroupRounder rounder(matrix, encoding.getBlockFormat(),
                       encoding.getBlockShape({matrix.channels, 1})[0]);
  rounder.roundToNearest(matrix);
  LayerPlan plan = {};
  writeGroups(plan, encoding, rounder.take());
  OpBuilder builder(table);
  lookUpColumns(table, buildDecodedGroups(builder, table.getLoc(), plan,
                                          matrix.channels));
  table.erase();
}

static void storeInBytes(arith::ConstantOp op, ArrayRef<float> values) {
  auto type = cast<ShapedType>(op.getType());
  int64_t rowSize = type.getDimSize(1);
  RangeOptions options{RangeMethod::MinMax, CodeType{8, /*isSigned=*/true}};
  options.balanced = true;
  SmallVector<Grid> grids =
      chooseWeightGrids(values, type.getDimSize(0), options);
  if (measureRounding(values, grids) > kMaxError)
    return;

  OpBuilder builder(op);
  TensorBuilder b(builder, op.getLoc());
  Type f32 = builder.getF32Type(), byte = builder.getI8Type();
  Value codes = b.constant(
      makeConstant(type.clone(byte), [&](MutableArrayRef<char> bytes) {
        for (int64_t i = 0; i < type.getNumElements(); ++i)
          bytes[i] = static_cast<char>(grids[i / rowSize].quantize(values[i]));
      }));
  Value scales = b.constant(makeConstant(
      RankedTensorType::get({std::ssize(grids), 1}, f32),
      [&](MutableArrayRef<char> bytes) {
        for (int64_t row = 0; row < std::ssize(grids); ++row)
          setFloat(bytes, f32, row, static_cast<float>(grids[row].scale));
      }));
  IRRewriter(op).replaceOpWithNewOp<DecodeOp>(
      op, op.getType(), codes, scales, /*zero_points=*/Value(),
      EncodingAttr::getForRows(op.getContext(), 2));
}

void quantopt::quantizeTables(Operation *root, EncodingAttr large) {
  for (arith::ConstantOp table : findTables(root)) {
    LayerMatrix matrix = readTable(table);
    if (!llvm::all_of(matrix.weights,
                      [](float value) { return std::isfinite(value); }))
      continue;
    if (large && isLargeTable(table))
      storeInGroups(table, matrix, large);
    else
      storeInBytes(table, matrix.weights);
  }
}

//===----------------------------------------------------------------------===//
// Tied tables
//===----------------------------------------------------------------------===//

/// The generic around `lookup`, if its result is whole rows of the table.
static linalg::GenericOp getGather(tensor::ExtractOp lookup) {
  auto op = dyn_cast<linalg::GenericOp>(lookup->getParentOp());
  if (!op || op.getNumResults() != 1 ||
      op.getBody()->getTerminator()->getOperand(0) != lookup ||
      !op.getIndexingMapsArray().back().isIdentity())
    return {};
  auto position = lookup.getIndices()[1].getDefiningOp<linalg::IndexOp>();
  unsigned last = op.getNumLoops() - 1;
  // The row must be the same all along that loop.
  auto isOtherLoop = [&](linalg::IndexOp index) {
    return index == position || index.getDim() != last;
  };
  bool isRow =
      position->getParentOp() == op && position.getDim() == last &&
      position->hasOneUse() &&
      llvm::all_of(op.getOps<linalg::IndexOp>(), isOtherLoop) &&
      llvm::none_of(ArrayRef(op.getIndexingMapsArray()).drop_back(),
                    [&](AffineMap map) { return map.isFunctionOfDim(last); });
  return isRow && op.getStaticLoopRanges().back() ==
                      lookup.getTensor().getType().getDimSize(1)
             ? op
             : linalg::GenericOp();
}

/// Whether the rows of `table` are the columns of `layer`, whose sizes agree.
static bool holdsWeights(arith::ConstantOp table, const Layer &layer) {
  Attribute weights;
  // Comparing hashes keeps two large matrices from being in memory together.
  if (llvm::is_sorted(layer.contraction.getColumnOrder()) &&
      matchPattern(layer.getWeightMark().getInput(), m_Constant(&weights)))
    return ConstantData::hash(weights) == ConstantData::hash(table.getValue());
  return readTable(table).weights == layer.readMatrix().weights;
}

arith::ConstantOp quantopt::findTiedTable(const Layer &layer,
                                          ArrayRef<arith::ConstantOp> tables) {
  SmallVector<int64_t> shape = layer.contraction.weights.getLayerShape();
  for (arith::ConstantOp table : tables)
    if (layer.hasConstantWeights() &&
        llvm::equal(llvm::reverse(shape),
                    cast<ShapedType>(table.getType()).getShape()) &&
        ConstantData::isReadable(layer.getWeightMark().getInput()) &&
        llvm::all_of(getLookups(table), getGather) &&
        holdsWeights(table, layer))
      return table;
  return {};
}

void quantopt::tieTable(arith::ConstantOp table, const LayerPlan &plan) {
  OpBuilder builder(table);
  TensorBuilder b(builder, table.getLoc());
  Type f32 = builder.getF32Type();
  ArrayRef<int64_t> shape = cast<ShapedType>(table.getType()).getShape();
  auto gathers = llvm::map_to_vector(getLookups(table), getGather);
  if (plan.scales) {
    lookUpColumns(table,
                  buildDecodedGroups(builder, table.getLoc(), plan, shape[1]));
  } else {
    Value codes = b.constant(plan.codes);
    Value scales = b.constant(makeConstant(
        RankedTensorType::get({1, shape[0]}, f32),
        [&](MutableArrayRef<char> bytes) {
          for (int64_t row = 0; row < shape[0]; ++row)
            setFloat(bytes, f32, row,
                     static_cast<float>(plan.weights.getGrid(row).scale));
        }));
    auto params =
        EncodingAttr::getForBlocks(table.getContext(), ElementKind::Integer,
                                   {EncodingAttr::kWholeAxis, 1});
    lookUpColumns(
        table, b.create<DecodeOp>(plan.codes.getShapedType().clone(f32), codes,
                                  scales, /*zero_points=*/Value(), params));
  }

  // The weights have had the inverse of the input's transform, in reverse
  // order.
  for (linalg::GenericOp gather : gathers) {
    builder.setInsertionPointAfter(gather);
    Value rows = gather.getResult(0);
    auto uses = llvm::to_vector(llvm::make_pointer_range(rows.getUses()));
    if (plan.rotation > 0)
      rows = b.create<RotateOp>(rows, plan.rotation);
    if (plan.factor)
      rows = b.map(
          rows,
          {{b.constant(plan.factor), b.getIdentity(rows).getMinorSubMap(1)}},
          f32, [&](ValueRange args) { return b.multiply(args[0], args[1]); });
    for (OpOperand *use : uses)
      use->set(rows);
  }
}
