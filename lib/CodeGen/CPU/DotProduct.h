//===- DotProduct.h - A tile of sums in registers -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H
#define QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H

#include "Emit/Emitter.h"

#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt {

inline constexpr int64_t kCacheLineBytes = 64;
/// The hardware's prefetcher stops at each page, which starves few rows.
inline constexpr int64_t kPrefetchBytes = 4096;

/// Applies `instruction` to registers of operands, and adds to `sums`.
Value multiplyAdd(Emitter &e, const DotInstruction &instruction, Value sums,
                  Value inputs, Value weights);

/// Adds the 16-bit sums of a saturating `instruction` to `sums`, two to each.
Value addPairs(Emitter &e, const DotInstruction &instruction, Value sums,
               Value pairs);

/// Repeats the 32-bit word number `index` of the `count` at `pointer` across a
/// register of 128 bits. Words that one load brings share it, which suits an
/// instruction that `indexesLanes`.
Value broadcastLane(Emitter &e, Value pointer, int64_t index, int64_t count);

/// Multiplies a few rows by one panel. With AVX2, one step is:
///
///                   panel:  [w0 .. w7 ] [w8 .. w15]   each lane `depth` deep
///   row 0: broadcast(x) ->  [  sums   ] [  sums   ]
///    ...
///   row 5: broadcast(x) ->  [  sums   ] [  sums   ]
///
/// An instruction on matrices takes the rows in pairs instead:
///
///                   panel:  [w0 w1] [w2 w3] ...
///   rows 0 and 1: [x0 x1] ->  [2x2]   [2x2]
class DotProduct {
public:
  using Values = Emitter::Values;

  struct Operands {
    Type input;
    bool isInputSigned;
    Type weights, sums;
    /// The columns of the panel.
    int64_t width;
    /// How many steps a saturating instruction may add up in 16 bits.
    int64_t runSteps = 1;
  };

  DotProduct(Emitter &e, const Target &target, DotInstruction instruction,
             Operands operands);

  /// The rows per tile that cover `rows` in the fewest tiles, with the fewest
  /// idle rows that those allow.
  int64_t chooseTileRows(Value rows) const;
  /// A tile's sums go row by row.
  Values getZeros(int64_t rows);
  /// Adds the products of `numSteps`, given the addresses of the first.
  Values accumulate(ValueRange sums, ArrayRef<Value> rows, Value panel,
                    Value numSteps);

  /// An instruction on matrices does better if the pairs of rows are put side
  /// by side once, for several panels. This is the room that a step then takes,
  /// or 0 if there is no gain.
  int64_t getJoinedBytes(int64_t rows) const;
  /// Writes those pairs to `buffer`, and returns where they end.
  Value join(ArrayRef<Value> rows, Value numSteps, Value buffer);
  Values accumulateJoined(ValueRange sums, Value buffer, Value panel,
                          int64_t numSteps);

  /// Writes the sums to `rows` that lie `pitch` elements apart.
  void store(ValueRange sums, int64_t rows, Value buffer, int64_t pitch);

private:
  bool holdsInputs() const {
    return instruction.indexesLanes || instruction.rows > 1;
  }
  Value toOperands(Value values, bool isSigned);
  Value broadcast(Value row, int64_t step);
  Values loadWeights(Value panel, int64_t step);
  Values emitStep(ValueRange sums, ArrayRef<Value> rows, Value panel,
                  int64_t step);
  Values joinRows(ArrayRef<Value> rows, int64_t step);
  Values emitStepByColumns(ValueRange sums, ArrayRef<Value> inputs, Value panel,
                           int64_t step);
  Values emitRun(ValueRange sums, ArrayRef<Value> rows, Value panel,
                 int64_t firstStep);

  Emitter &e;
  int64_t numRegisters;
  DotInstruction instruction;
  Operands operands;
  /// Columns per register, and registers per row.
  int64_t lanes, vectorsPerRow;
  /// How far ahead the weights are fetched, or 0 for not at all.
  int64_t prefetchBytes = kPrefetchBytes;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H
