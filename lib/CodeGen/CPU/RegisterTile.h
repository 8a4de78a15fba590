//===- RegisterTile.h - A tile of sums in registers -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_REGISTERTILE_H
#define QUANTOPT_LIB_CODEGEN_CPU_REGISTERTILE_H

#include "Emit/Emitter.h"

#include "QuantOpt/CodeGen/Target.h"

namespace mlir::quantopt {

/// The 32-bit lanes of a register of 128 bits.
inline constexpr int64_t kIndexedLanes = 4;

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

/// The innermost code of every matrix product on a CPU. A *step* applies the
/// instruction once to each register of sums. With AVX2, one step is:
///
///                 columns:  [w0 .. w7 ] [w8 .. w15]   each lane `depth` deep
///   row 0: broadcast(x) ->  [  sums   ] [  sums   ]
///    ...
///   row 5: broadcast(x) ->  [  sums   ] [  sums   ]
///
/// To an instruction on matrices, a pair of rows counts as one:
///
///                   columns:  [w0 w1] [w2 w3] ...
///   rows 0 and 1: [x0 x1] ->   [2x2]   [2x2]
struct RegisterTile {
  using Values = Emitter::Values;
  using ColumnsFn = function_ref<Values(int64_t step)>;
  using RowFn = function_ref<Value(int64_t step, int64_t row)>;

  const DotInstruction &instruction;
  /// Whether the columns are the instruction's first operand. On x86, the first
  /// operand is the unsigned one.
  bool areColumnsFirst;
  /// How many steps a saturating instruction may add up in 16 bits.
  int64_t runSteps = 1;
  /// Whether registers hold the columns of a whole run, which must be plain
  /// loads. Otherwise they hold the 16-bit sums of all rows.
  bool holdsRun = false;
  /// Whether the steps are paired as `Pairing` describes. The columns come with
  /// their offsets, and the caller takes off the terms of rows and columns.
  bool isPaired = false;

  /// Adds the products of `numSteps` to the sums in `start`, which go row by
  /// row.
  Values multiply(Emitter &e, ValueRange start, int64_t numSteps,
                  ColumnsFn loadColumns, RowFn loadRow) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_CPU_REGISTERTILE_H
