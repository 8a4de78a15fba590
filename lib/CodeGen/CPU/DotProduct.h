//===- DotProduct.h - Rows times a panel of packed weights ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H
#define QUANTOPT_LIB_CODEGEN_CPU_DOTPRODUCT_H

#include "Pairing.h"
#include "RegisterTile.h"

namespace mlir::quantopt {

inline constexpr int64_t kCacheLineBytes = 64;
/// The hardware's prefetcher stops at each page, which starves few rows.
inline constexpr int64_t kPrefetchBytes = 4096;
/// So many tiles of rows share the work of fetching the next task's weights.
inline constexpr int64_t kFetchingTiles = 8;

/// Multiplies a few rows of a layer's input by one panel of its packed weights,
/// in a `RegisterTile`.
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
    std::optional<cpu::Pairing> pairing = {};
  };

  DotProduct(Emitter &e, const Target &target, DotInstruction instruction,
             Operands operands);

  /// The rows per tile that cover `rows` in the fewest tiles, with the fewest
  /// idle rows that those allow.
  int64_t chooseTileRows(Value rows) const;
  /// A tile's sums go row by row.
  Values getZeros(int64_t rows);
  /// Starts all sums of each row from the value at its address.
  Values loadStarts(ArrayRef<Value> addresses);
  /// Adds the products of `numSteps`, given the addresses of the first. For
  /// each `kFetchingTiles` bytes that it reads of the panel, it brings one from
  /// `upcoming` on into the L2 cache.
  Values accumulate(ValueRange sums, ArrayRef<Value> rows, Value panel,
                    Value numSteps, Value upcoming = {});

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
  Value toOperands(Value values, bool isSigned);
  Value broadcast(Value row, int64_t step);
  Values loadWeights(Value panel, int64_t step);
  Value joinRows(ArrayRef<Value> rows, int64_t pair, int64_t step);
  Values multiply(ValueRange sums, Value panel, int64_t numSteps,
                  RegisterTile::RowFn loadRow);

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
