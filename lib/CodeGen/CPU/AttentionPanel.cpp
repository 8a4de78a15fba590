//===- AttentionPanel.cpp - Attention with a query in each lane -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionPanel.h"
#include "RegisterTile.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using cpu::AttentionPanel;
using cpu::AttentionTasks;

using Values = Emitter::Values;

AttentionPanel::AttentionPanel(AttentionTasks &frame,
                               const AttentionFrame::Batch &batch)
    : e(frame.e), frame(frame), batch(batch), f32(e.getF32Type()),
      word(e.getI32Type()), lanes(frame.lanes), width(kVectors * lanes),
      tileRows(frame.target.numVectorRegisters > 16 ? 8 : 6) {}

void AttentionPanel::selectQueries(Value first) {
  panelStart = first;
  queryExtras.clear();
  for (const View &view : batch.extras)
    queryExtras.push_back(isZeroInteger(view.strides[AttentionFrame::Key])
                              ? gather(view, e.index(0))
                              : Value());
}

Value AttentionPanel::interleave(ValueRange rows) {
  if (rows.size() == 1)
    return rows[0];
  Value joined;
  for (auto [number, row] : llvm::enumerate(rows)) {
    Value part = e.resize(row, word, /*isSigned=*/false);
    part = e.createOrFold<arith::ShLIOp>(
        part, e.constantLike(part, number * 32 / rows.size()));
    joined = joined ? arith::OrIOp::create(e, joined, part) : part;
  }
  return joined;
}

void AttentionPanel::transpose(Value source, Value target, int64_t rows,
                               int64_t columns) {
  int64_t size = std::gcd(std::gcd(rows, columns), lanes);
  e.loopNest(
      {e.index(rows / size), e.index(columns / size)}, {},
      [&](ArrayRef<Value> square, ValueRange) {
        auto locateRow = [&](Value buffer, Value down, Value across,
                             int64_t pitch, int64_t row) {
          return e.advance(locate(buffer, e.add(e.mul(down, size), row), pitch),
                           word, e.mul(across, size));
        };
        Values vectors;
        for (int64_t row = 0; row < size; ++row)
          vectors.push_back(
              e.load(locateRow(source, square[0], square[1], columns, row),
                     word, size));
        vectors = e.transpose(vectors);
        for (int64_t row = 0; row < size; ++row)
          e.store(vectors[row],
                  locateRow(target, square[1], square[0], rows, row));
        return Values();
      });
}

Values AttentionPanel::multiply(const DotInstruction &instruction,
                                ValueRange start, Value panel, Value numSteps,
                                ValueRange rows, Value stepStride) {
  Type stored = getSumType(instruction);
  auto operands = VectorType::get(
      lanes * instruction.depth,
      instruction.isFloat ? f32 : e.getIntegerType(instruction.operandBits));
  Values registers;
  for (Value row : start)
    for (int64_t first = 0; first < width; first += lanes)
      registers.push_back(
          vector::ExtractStridedSliceOp::create(e, row, first, lanes, 1));
  registers = e.loop(
      e.index(0), numSteps, 1, registers, [&](Value step, ValueRange carried) {
        auto loadColumns = [&](int64_t) {
          Values columns;
          for (int64_t first = 0; first < width; first += lanes)
            columns.push_back(e.createOrFold<vector::BitCastOp>(
                operands,
                e.load(locate(panel, step, width, first), stored, lanes)));
          return columns;
        };
        auto loadRow = [&](int64_t, int64_t row) {
          Value address = e.advance(rows[row], word, e.mul(step, stepStride));
          return e.createOrFold<vector::BitCastOp>(
              operands, e.splat(e.load(address, stored, 1), lanes));
        };
        return RegisterTile{instruction, /*areColumnsFirst=*/true}.multiply(
            e, carried, /*numSteps=*/1, loadColumns, loadRow);
      });
  return llvm::map_to_vector(llvm::seq(start.size()), [&](size_t row) {
    return e.concatenate(ArrayRef(registers).slice(kVectors * row, kVectors));
  });
}

Value AttentionPanel::gather(const View &view, Value key) {
  if (isZeroInteger(view.strides[AttentionFrame::Query]))
    return e.load(view, {e.index(0), key}, {});
  Values elements = llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) {
    return e.load(view, {clampQuery(e.index(lane)), key}, {});
  });
  return vector::FromElementsOp::create(
      e, VectorType::get(width, view.elementType), elements);
}

Value AttentionPanel::score(Value products, Value key) {
  Values extras = queryExtras;
  for (auto [extra, view] : llvm::zip_equal(extras, batch.extras))
    extra = extra ? extra : gather(view, key);
  Value numbers = e.min(e.countFrom(panelStart, width),
                        e.splat(e.add(frame.numQueries, -1), width));
  return frame.score(products, numbers, key, extras, width);
}

AttentionTasks::Range AttentionPanel::findOpenKeys() {
  Type sum = frame.op.getScore().getArgument(AttentionOp::Sum).getType();
  Value zeros =
      arith::ConstantOp::create(e, e.getZeroAttr(VectorType::get(width, sum)));
  return frame.findOpenKeys(1, /*lanesAreQueries=*/true,
                            [&](Value key) { return score(zeros, key); });
}

void AttentionPanel::storeRows(Value sums, Value staged) {
  int64_t channels = batch.values.channels;
  transpose(sums, staged, channels, width);
  e.loop(e.index(0), e.min(e.sub(frame.numQueries, panelStart), width), 1,
         [&](Value number) {
           e.store(e.load(locate(staged, number, channels), word, channels),
                   locate(batch.result, e.add(panelStart, number), channels));
         });
}
