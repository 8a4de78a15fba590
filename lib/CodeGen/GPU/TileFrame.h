//===- TileFrame.h - A layer as tiles for the tensor cores ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_GPU_TILEFRAME_H
#define QUANTOPT_LIB_CODEGEN_GPU_TILEFRAME_H

#include "Emit/LayerFrame.h"
#include "TensorCores.h"

#include "QuantOpt/CodeGen/Target.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::quantopt::gpu_kernels {

/// A *stage* in shared memory holds 128 bytes of depth for one tile, as 8
/// *chunks* of 16:
///
///   input    [128 rows][8 chunks]       row r has chunk c in place c ^ (r % 8)
///   weights  [8 chunks][width columns]  as they lie in a panel
///
/// Either way, a chunk of eight neighbours covers each bank once.
struct Stage {
  static constexpr int64_t kRows = 128;
  static constexpr int64_t kChunks = 8;
  static constexpr int64_t kRowBytes = kChunks * kAccessBytes;
  static constexpr int64_t kInputBytes = kRows * kRowBytes;
  /// Both `mma.sync` and `wgmma` take 32 bytes of depth.
  static constexpr int64_t kChunksPerInstruction = 2;

  static int64_t getBytes(int64_t width) {
    return kInputBytes + width * kRowBytes;
  }
  /// How many stages fit in shared memory. A block has 227 KB on Hopper, where
  /// the epilogue needs its own part, and 99 KB on the smallest other chips.
  static int64_t countFitting(const Target &target, int64_t width) {
    return ((target.hasWGMMA() ? 192 : 96) << 10) / getBytes(width);
  }
  /// Where a chunk of the input lies, in bytes.
  static Value locateInput(Emitter &e, Value row, Value chunk);
};

/// The part of a tile's sums that one of eight warps holds in its registers, as
/// fragments. The warps first go down the tile, and then across.
struct WarpTile {
  static constexpr int64_t kWarps = 8;

  WarpTile(KernelEmitter &e, Value thread, int64_t rows, int64_t columns);

  int64_t rows, columns;
  Value lane, warp;
  /// The warp's corner in the tile.
  Value firstRow, firstColumn;
  /// A lane's first sum is in row `lane / 4` and column `2 * (lane % 4)`. Its
  /// sums, in order, lie at these distances from there. Each even one and the
  /// next are neighbours in a row.
  struct Offset {
    int64_t row, column;
  };
  SmallVector<Offset> offsets;
};

/// What the kernels for `mma.sync` and `wgmma` have in common. A *tile* is 128
/// rows times one panel, and each *round* multiplies one stage of it.
class TileFrame : protected LayerFrame {
protected:
  struct Tile {
    Slice slice;
    Value firstRow, firstColumn, panel;
  };

  TileFrame(KernelEmitter &e, LayerOpInterface layer);

  Tile locateTile(Value number);
  Values getZeros(const WarpTile &part);

  /// The rows of the input that `thread` copies, as one of `threads`.
  Values getInputRows(const Tile &tile, Value thread, int64_t threads);
  /// Starts copying their chunks for `round`.
  void copyInput(Value stage, ValueRange rows, Value round, Value thread);
  /// Past the last `step` of the depth, this writes zeros and reads nothing.
  void copyChunk(Value target, Value source, Value step);

  /// The scales of an FP8 round: the input's for each of the lane's rows, and
  /// then the weights' for each block of columns.
  Values loadScales(const Tile &tile, const WarpTile &part, Value round);
  /// Scales `products`, and adds them to the sums from number `first` on.
  void addScaled(MutableArrayRef<Value> sums, size_t first, ValueRange products,
                 const WarpTile &part, ValueRange scales);

  /// The shared memory that `emitEpilogue` needs for warps of so many columns.
  static int64_t getEpilogueBytes(int64_t columns);
  void emitEpilogue(const Tile &tile, const WarpTile &part, ValueRange sums,
                    Value memory);

  KernelEmitter &e;
  int64_t width;
  const TensorCoreInstruction &instruction;
  Value numTiles;
  /// The depth, in chunks and in stages.
  Value numSteps, numRounds;

private:
  const TensorCoreInstruction &selectInstruction();
  Value clampRow(Value row) { return e.min(row, e.add(numRows, -1)); }
  Values getResultIndices(const Slice &slice, Value row, Value column);
  void finishSlab(const Slice &slice, Value firstRow, Value firstColumn,
                  Value slab, int64_t columns, Value lane);

  /// The tiles in the order in which they run.
  Values tileSizes;
  /// Those of the input, by row and group, and those of the weights.
  SmallVector<View> scaleViews;
};

// Each of these replaces `layer` with a `gpu.launch`.
void emitMMAKernel(LayerOpInterface layer, const Target &target);
void emitWGMMAKernel(LayerOpInterface layer, const Target &target);

} // namespace mlir::quantopt::gpu_kernels

#endif // QUANTOPT_LIB_CODEGEN_GPU_TILEFRAME_H
