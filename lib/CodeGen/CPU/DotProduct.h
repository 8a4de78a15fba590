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

/// Multiplies a few rows by one panel. With AVX2, one step is:
///
///                   panel:  [w0 .. w7 ] [w8 .. w15]   each lane `depth` deep
///   row 0: broadcast(x) ->  [  sums   ] [  sums   ]
///    ...
///   row 5: broadcast(x) ->  [  sums   ] [  sums   ]
class DotProduct {
public:
  using Values = Emitter::Values;

  struct Operands {
    Type input;
    bool isInputSigned;
    Type weights, sums;
    /// Those of the panel.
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
  /// Writes the sums to rows that lie `pitch` elements apart.
  void store(ValueRange sums, Value buffer, int64_t pitch);

private:
  Value toOperands(Value values, bool isSigned);
  Value broadcast(Value row, int64_t step);
  Values loadWeights(Value panel, int64_t step);
  Values emitStep(ValueRange sums, ArrayRef<Value> rows, Value panel,
                  int64_t step);
  Values emitRun(ValueRange sums, ArrayRef<Value> rows, Value panel,
                 int64_t firstStep);

  Emitter &e;
  int64_t numRegisters;
  DotInstruction instruction;
  Operands operands;
  /// Sums per register, and registers per row.
  int64_t lanes, vectorsPerRow;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H
