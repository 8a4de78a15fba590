//===- GroupOperands.cpp - The operands of a layer with weights in groups -===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GroupOperands.h"

#include "Kernels.h"
#include "QuantOpt/Conversion/BlockCodec.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

//===----------------------------------------------------------------------===//
// WeightDecoder
//===----------------------------------------------------------------------===//

Value WeightDecoder::bitcast(Value values, unsigned bits) {
  return e.createOrFold<vector::BitCastOp>(
      VectorType::get(target.vectorBits / bits, e.getIntegerType(bits)),
      values);
}

/// Bytes cannot be shifted, but words can, and the mask then drops what has
/// come in from a neighbour.
Value WeightDecoder::readCodes(Value bundle, int64_t step, int64_t column) {
  Value codes;
  for (BitPlanes::Plane plane : planes.getPlanes()) {
    Value address =
        e.advance(bundle, e.getI8Type(),
                  e.index((plane.getWord(step) * width + column) * kStep));
    Value field =
        bitcast(e.load(address, e.getI8Type(), getLanes() * kStep), 16);
    int64_t shift = plane.getShift(step) - plane.first;
    Value amount = e.constantLike(field, std::abs(shift));
    field = shift > 0 ? e.createOrFold<arith::ShRUIOp>(field, amount)
                      : e.createOrFold<arith::ShLIOp>(field, amount);
    field = e.createOrFold<arith::AndIOp>(
        field,
        e.constantLike(field, static_cast<int16_t>(
                                  (plane.getMask() << plane.first) * 0x101)));
    codes = codes ? arith::OrIOp::create(e, codes, field) : field;
  }
  return bitcast(codes, 8);
}

Value WeightDecoder::lookUp(Value codes) {
  constexpr int64_t kEntries = 16;
  SmallVector<int8_t> table;
  for (int64_t i = 0; i < getLanes() * kStep; ++i)
    table.push_back(static_cast<int8_t>(format.getLevel(i % kEntries) -
                                        format.getLevelRange().first));
  if (target.byteShuffle.empty())
    return BlockCodec(e, e.getLoc(), format)
        .lookUp(codes, ArrayRef(table).take_front(kEntries));
  auto type = cast<VectorType>(codes.getType());
  return e.callIntrinsic(target.byteShuffle, type,
                         {arith::ConstantOp::create(
                              e, DenseElementsAttr::get(type, ArrayRef(table))),
                          codes});
}

Value WeightDecoder::decode(Value bundle, int64_t step, int64_t column) {
  Value bytes = readCodes(bundle, step / getPasses(), column);
  int32_t lowest = format.getLevelRange().first;
  bool isFP8 = !format.element.isInteger() && planes.bits == 8;
  if (format.element.isInteger())
    bytes = e.createOrFold<arith::XOrIOp>(
        bytes, e.constantLike(bytes, static_cast<int8_t>(-lowest)));
  else if (!isFP8)
    bytes = lookUp(bytes);
  if (instruction.isBytes())
    return bytes;

  Value wide = bitcast(bytes, instruction.operandBits);
  wide = e.createOrFold<arith::ShRUIOp>(
      wide, e.constantLike(wide, 8 * (step % getPasses())));
  if (!isFP8)
    return arith::AndIOp::create(e, wide, e.constantLike(wide, UINT8_MAX));
  wide =
      BlockCodec(e, e.getLoc(), format).toLevels(e.resize(wide, e.getI8Type()));
  return e.sub(wide, e.constantLike(wide, lowest));
}

//===----------------------------------------------------------------------===//
// StagedInput
//===----------------------------------------------------------------------===//

void StagedInput::allocate(Emitter &e, Value numRows, bool hasScales) {
  Value windows =
      e.mul(e.ceilDiv(numRows, tileRows), getNumGroups() * tileRows);
  auto reserve = [&](Type type, int64_t each) {
    return e
        .getView(e.allocate(RankedTensorType::get(ShapedType::kDynamic, type),
                            {e.mul(windows, each)}))
        .pointer;
  };
  codes = reserve(getOperandType(e), getWindow());
  sums = reserve(e.getI32Type(), 1);
  if (hasScales)
    scales = reserve(e.getF32Type(), 1);
}

/// Loads the granule at `channel`, with zeros for the channels outside `group`.
static Value loadGranule(Emitter &e, const StagedInput &layout, Value row,
                         Value group, Value channel) {
  Value address = e.advance(row, e.getI8Type(), channel);
  if (layout.groupSize % layout.granule == 0 &&
      layout.depth % layout.groupSize == 0)
    return e.load(address, e.getI8Type(), layout.granule);
  Value begin = e.mul(group, layout.groupSize);
  Value length = e.min(e.sub(e.index(layout.depth), begin), layout.groupSize);
  auto toLanes = [&](Value index) {
    return e.splat(arith::IndexCastOp::create(e, e.getI32Type(), index),
                   layout.granule);
  };
  auto lanes = llvm::to_vector(llvm::seq(static_cast<int32_t>(layout.granule)));
  Value offsets = toLanes(e.sub(channel, begin));
  offsets =
      e.add(offsets, arith::ConstantOp::create(e, e.getI32VectorAttr(lanes)));
  Value isInside = arith::CmpIOp::create(e, arith::CmpIPredicate::ult, offsets,
                                         toLanes(length));
  Type type = Emitter::withLanes(e.getI8Type(), layout.granule);
  return LLVM::MaskedLoadOp::create(
      e, type, address, isInside,
      arith::ConstantOp::create(e, e.getZeroAttr(type)), /*alignment=*/1);
}

static void fillWindow(Emitter &e, const StagedInput &layout, Value row,
                       Value group, Value position, Value rowInTile) {
  Type operand = layout.getOperandType(e), i32 = e.getI32Type();
  int64_t depth = layout.instruction.depth;
  Value start = layout.getWindowStart(e, group);
  Value target = e.advance(
      layout.codes, operand,
      e.add(e.mul(position, layout.getWindow()), e.mul(rowInTile, kStep)));
  Value zero = arith::ConstantIntOp::create(e, 0, 32);
  Value sum = e.loop(
      e.index(0), e.index(layout.getWindow()), layout.granule, zero,
      [&](Value offset, ValueRange carried) -> Values {
        Value bytes = loadGranule(e, layout, row, group, e.add(start, offset));
        for (int64_t first = 0; first < layout.granule; first += kStep) {
          // In the order of the decoder's passes.
          auto order =
              llvm::map_to_vector(llvm::seq(kStep), [&](int64_t place) {
                return first + place / depth + place % depth * (kStep / depth);
              });
          Value step = e.resize(
              vector::ShuffleOp::create(e, bytes, bytes, order), operand);
          e.store(step,
                  e.advance(target, operand,
                            e.mul(e.add(offset, first), layout.tileRows)));
        }
        Value own = vector::ReductionOp::create(
            e, vector::CombiningKind::ADD, e.resize(bytes, e.getI16Type()));
        own = e.mul(e.resize(own, i32), e.constantLike(zero, layout.sumFactor));
        if (layout.pairing)
          own = e.add(own, vector::ReductionOp::create(
                               e, vector::CombiningKind::ADD,
                               layout.pairing->getRowTerms(
                                   e, bytes, /*areSigned=*/true)));
        return {e.sub(carried[0], own)};
      })[0];
  e.store(sum, e.advance(layout.sums, i32, e.add(position, rowInTile)));
}

void StagedInput::fill(Emitter &e, Value numRows, Value input,
                       Value inputScales) const {
  Type f32 = e.getF32Type();
  Value numTiles = e.ceilDiv(numRows, tileRows);
  int64_t chunk =
      llvm::divideCeilSigned(cpu::kElementsPerTask, tileRows * depth);
  e.tasks(e.ceilDiv(numTiles, chunk), [&](ArrayRef<Value> task) {
    Value first = e.mul(task[0], chunk);
    Values sizes = {e.min(e.sub(numTiles, first), chunk),
                    e.index(getNumGroups()), e.index(tileRows)};
    e.loopNest(sizes, {}, [&](ArrayRef<Value> place, ValueRange) {
      Value tile = e.add(first, place[0]), group = place[1];
      // Rows past the end repeat the last.
      Value row =
          e.min(e.add(e.mul(tile, tileRows), place[2]), e.add(numRows, -1));
      Value position = getPosition(e, tile, group);
      fillWindow(e, *this, e.advance(input, e.getI8Type(), e.mul(row, depth)),
                 group, position, place[2]);
      if (scales)
        e.store(e.load(e.advance(inputScales, f32,
                                 e.add(e.mul(row, getNumGroups()), group)),
                       f32, 1),
                e.advance(scales, f32, e.add(position, place[2])));
      return Values();
    });
  });
}
