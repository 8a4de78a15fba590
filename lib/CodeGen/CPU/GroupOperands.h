//===- GroupOperands.h - The operands of a layer with weights in groups ---===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_GROUPOPERANDS_H
#define QUANTOPT_LIB_CODEGEN_CPU_GROUPOPERANDS_H

#include "Emit/GroupedFrame.h"
#include "Pairing.h"
#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt {

/// Turns packed weights into registers for a dot instruction, which takes them
/// as their levels less the lowest one.
///
/// A 32-bit lane holds four channels of one column. An instruction of depth 2
/// takes two steps for them, or *passes*: channels 0 and 2, and then 1 and 3.
class WeightDecoder {
public:
  WeightDecoder(Emitter &e, const Target &target, DotInstruction instruction,
                BlockFormat format, int64_t width)
      : e(e), target(target), instruction(instruction), format(format),
        planes{format.type.bits}, width(width) {}

  int64_t getLanes() const { return target.vectorBits / 32; }
  int64_t getPasses() const { return BitPlanes::kStep / instruction.depth; }
  /// The bytes that a bundle takes in a panel.
  int64_t getBundleBytes() const {
    return planes.bits * BitPlanes::kStep * width;
  }

  /// Gives the register for one step of the instruction, from `column` on.
  Value decode(Value bundle, int64_t step, int64_t column);

private:
  Value readCodes(Value bundle, int64_t step, int64_t column);
  Value lookUp(Value codes);
  Value bitcast(Value values, unsigned bits);

  Emitter &e;
  const Target &target;
  DotInstruction instruction;
  BlockFormat format;
  BitPlanes planes;
  int64_t width;
};

/// A copy of the input, laid out for tiles of some height:
///
///   [tile][group][step][row][4 channels]
struct StagedInput : Grouping {
  int64_t tileRows, granule;
  DotInstruction instruction;
  /// The sums are negated and multiplied by this, which saves the tiles doing
  /// so.
  int64_t sumFactor;
  /// With paired products, the sums also have the terms of the rows.
  std::optional<cpu::Pairing> pairing = {};
  /// The codes, and then as `[tile][group][row]` the sum of each window and,
  /// unless it is null, its scale.
  Value codes = {}, sums = {}, scales = {};

  int64_t getWindow() const { return Grouping::getWindow(granule); }
  /// The first channel of a group's window.
  Value getWindowStart(Emitter &e, Value group) const {
    return e.mul(e.div(e.mul(group, groupSize), granule), granule);
  }
  /// Numbers the windows of all rows.
  Value getPosition(Emitter &e, Value tile, Value group) const {
    return e.mul(e.add(e.mul(tile, getNumGroups()), group), tileRows);
  }
  Type getOperandType(Emitter &e) const {
    return e.getIntegerType(instruction.operandBits);
  }

  void allocate(Emitter &e, Value numRows, bool hasScales);
  /// Copies the contiguous `input`, and the scales of its groups.
  void fill(Emitter &e, Value numRows, Value input, Value inputScales) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_CPU_GROUPOPERANDS_H
