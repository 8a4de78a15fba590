//===- Outliers.cpp - Weights that are added on their own -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Outliers.h"
#include "DotProduct.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;

using Values = Emitter::Values;

static constexpr int64_t kDepth = Runs::kStepDepth;
static constexpr int64_t kFieldsPerEntry = 2;
static constexpr int64_t kLanes = 8;
static constexpr int64_t kMaxRowsPerPass = 32;

int64_t Outliers::getRowsPerPass(int64_t rows) {
  rows = std::max<int64_t>(rows, 1);
  int64_t passes = llvm::divideCeilSigned(rows, kMaxRowsPerPass);
  return llvm::divideCeilSigned(rows, passes * kLanes) * kLanes;
}

Outliers::Outliers(Emitter &e, LayerOpInterface layer, const Strategy &strategy)
    : e(e), instruction(strategy.instruction) {
  if (instruction.saturates())
    split(layer, strategy);
}

void Outliers::split(LayerOpInterface layer, const Strategy &strategy) {
  ConstantData panels = *ConstantData::get(layer.getWeights());
  PanelLayout layout{panels.getType(), layer.getGeometry().batchRank};
  width = layout.getWidth();
  numColumns = layout.type.getDimSize(layout.getPanelDim()) * width;
  numSteps = llvm::product_of(layout.getTaps()) *
             layout.type.getDimSize(layout.getStepDim());
  assert(width * kDepth <= UINT8_MAX + 1 && "a place must fit in a byte");

  std::vector<char> dense(panels.getBytes());
  std::vector<uint32_t> firsts = {0}, fields;
  std::vector<int8_t> weights(numSteps * kDepth);
  for (int64_t first = 0; first < panels.size();
       first += numSteps * width * kDepth) {
    for (int64_t column = 0; column < width; ++column) {
      auto at = [&](int64_t step) {
        return &dense[first + (step * width + column) * kDepth];
      };
      for (int64_t step = 0; step < numSteps; ++step)
        std::memcpy(&weights[step * kDepth], at(step), kDepth);
      for (auto [index, weight] :
           strategy.runs.split(weights, strategy.denseBits)) {
        at(index / kDepth)[index % kDepth] = 0;
        fields.push_back(index / kDepth);
        fields.push_back(uint32_t{static_cast<uint8_t>(weight)}
                         << index % kDepth * 8);
        places.push_back(column * kDepth + index % kDepth);
      }
      firsts.push_back(fields.size());
    }
  }
  if (fields.empty())
    return;

  layer.getWeightsMutable().set(arith::ConstantOp::create(
      e, makeConstant(layout.type, [&](MutableArrayRef<char> bytes) {
        llvm::copy(dense, bytes.begin());
      })));
  starts = e.getTable(ArrayRef(firsts));
  entries = e.getTable(ArrayRef(fields));
}

Value Outliers::loadIndex(Value table, Value position) {
  Type i32 = e.getI32Type();
  return arith::IndexCastUIOp::create(
      e, e.getIndexType(), e.load(e.advance(table, i32, position), i32, 1));
}

void Outliers::transposeRows(const Input &input, Value slice, Value firstRow,
                             Value steps) {
  Type i32 = e.getI32Type();
  e.loop(e.index(0), e.index(passRows), kLanes, [&](Value first) {
    auto rows = llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t lane) {
      Value row = e.add(e.add(firstRow, first), lane);
      return input.getRow(slice, e.min(row, e.add(input.numRows, -1)));
    });
    e.loop(e.index(0), e.index(numSteps), 1, [&](Value step) {
      Value offset = input.getOffset(step);
      Values words = llvm::map_to_vector(rows, [&](Value row) {
        return e.load(e.advance(row, e.getI8Type(), offset), i32, 1);
      });
      Value vector = vector::FromElementsOp::create(
          e, VectorType::get(kLanes, i32), words);
      e.store(vector,
              e.advance(steps, i32, e.add(e.mul(step, passRows), first)));
    });
  });
}

void Outliers::multiplyColumn(Value column, Value steps, Value sums) {
  Type i32 = e.getI32Type();
  auto bytes = VectorType::get(kLanes * kDepth, e.getI8Type());
  auto words = VectorType::get(2 * kLanes, e.getI16Type());
  Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32), kLanes);
  auto addEntry = [&](Value entry, ValueRange current) {
    Value codes =
        e.advance(steps, i32, e.mul(loadIndex(entries, entry), passRows));
    Value weights = e.load(e.advance(entries, i32, e.add(entry, 1)), i32, 1);
    weights = vector::BitCastOp::create(e, bytes, e.splat(weights, kLanes));
    return llvm::map_to_vector(current, [&](Value sum) {
      Value inputs = e.load(codes, e.getI8Type(), bytes.getNumElements());
      codes = e.advance(codes, i32, e.index(kLanes));
      // One product alone cannot saturate.
      return addPairs(
          e, instruction, sum,
          e.callIntrinsic(instruction.intrinsic, words, {inputs, weights}));
    });
  };
  Value begin = loadIndex(starts, column);
  for (Value sum :
       e.loop(begin, loadIndex(starts, e.add(column, 1)), kFieldsPerEntry,
              Values(passRows / kLanes, zeros), addEntry)) {
    e.store(sum, sums);
    sums = e.advance(sums, i32, e.index(kLanes));
  }
}

View Outliers::multiply(const Input &input) {
  Type i32 = e.getI32Type();
  passRows = getRowsPerPass(estimateSize(input.numRows));
  Value numPasses = e.ceilDiv(input.numRows, passRows);
  auto allocate = [&](int64_t perRow) {
    auto type = MemRefType::get(
        {ShapedType::kDynamic, ShapedType::kDynamic, perRow}, i32);
    Values sizes = {input.numSlices, e.mul(numPasses, passRows)};
    return e.getView(memref::AllocOp::create(e, type, sizes));
  };
  View transposed = allocate(numSteps);
  View product = allocate(numColumns);

  e.tasks({input.numSlices, numPasses}, [&](ArrayRef<Value> task) {
    Value firstRow = e.mul(task[1], passRows);
    Value steps = e.getAddress(transposed, {task[0], firstRow});
    // By column and row.
    View sums{e.reserveInTask(i32, width * passRows),
              i32,
              {e.index(passRows), e.index(1)},
              {}};
    transposeRows(input, task[0], firstRow, steps);
    Value rows = e.min(e.sub(input.numRows, firstRow), passRows);
    e.loop(e.index(0), e.index(numColumns), width, [&](Value panel) {
      e.loop(e.index(0), e.index(width), 1, [&](Value column) {
        multiplyColumn(e.add(e.mul(task[0], numColumns), e.add(panel, column)),
                       steps, e.getAddress(sums, column));
      });
      e.loop(e.index(0), rows, 1, [&](Value row) {
        Value values = e.load(sums, {e.index(0), row}, {0, width});
        e.store(values, product, {task[0], e.add(firstRow, row), panel},
                {2, width});
      });
    });
  });
  return product;
}

void Outliers::addToRow(Value row, function_ref<Value(Value)> getOffset,
                        Value panel, Value sums) {
  Type i8 = e.getI8Type(), i32 = e.getI32Type();
  auto loadByte = [&](Value pointer, Value offset) {
    return e.load(e.advance(pointer, i8, offset), i8, 1);
  };
  Value table = e.getTable(ArrayRef(places));
  // A loop for each column would mispredict its end each time.
  Value first = e.mul(panel, width);
  Value begin = loadIndex(starts, first);
  Value end = loadIndex(starts, e.add(first, width));
  e.loop(begin, end, kFieldsPerEntry, [&](Value entry) {
    Value place = arith::IndexCastUIOp::create(
        e, e.getIndexType(), loadByte(table, e.div(entry, kFieldsPerEntry)));
    Value byte = e.rem(place, kDepth);
    Value code =
        loadByte(row, e.add(getOffset(loadIndex(entries, entry)), byte));
    Value weight = loadByte(e.advance(entries, i32, e.add(entry, 1)), byte);
    Value product =
        e.mul(e.resize(code, i32, /*isSigned=*/false), e.resize(weight, i32));
    Value sum = e.advance(sums, i32, e.div(place, kDepth));
    e.store(e.add(e.load(sum, i32, 1), product), sum);
  });
}
