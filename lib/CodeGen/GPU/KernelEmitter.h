//===- KernelEmitter.h - Builds launches and warp-level steps -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_GPU_KERNELEMITTER_H
#define QUANTOPT_LIB_CODEGEN_GPU_KERNELEMITTER_H

#include "Emit/Emitter.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::quantopt {

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kBlockThreads = 256;
/// The widest access. Every buffer starts at a multiple of it, and a kernel
/// accesses a vector only at a multiple of the vector's size.
inline constexpr int64_t kAccessBytes = 16;

/// The global through which kernels reach their shared memory.
inline constexpr StringLiteral kSharedMemory = "quantopt_shared";

/// Marks a `gpu.launch` that gets at most one block for each multiprocessor.
inline constexpr StringLiteral kResidentAttr = "resident";

class KernelEmitter : public Emitter {
public:
  explicit KernelEmitter(Operation *before) : Emitter(before) {
    needsAlignedVectors = true;
  }

  /// Runs `body` on each thread of a one-dimensional grid.
  void launch(Value blocks, int64_t threads, int64_t sharedBytes,
              function_ref<void(Value block, Value thread)> body);
  /// The same, with no more blocks than the GPU has multiprocessors, for a
  /// `body` that shares out its work among however many there are.
  void launchResident(
      Value maxBlocks, int64_t threads, int64_t sharedBytes,
      function_ref<void(Value block, Value blocks, Value thread)> body);
  /// Has `emit` build a kernel for the most lanes, up to `maxLanes`, that
  /// divide all of `multiples`. If that depends on dynamic sizes, it also
  /// builds one for a single lane, and each call picks.
  void withAlignedLanes(int64_t maxLanes, ArrayRef<Value> multiples,
                        function_ref<void(int64_t)> emit);

  /// Forbids unrolling the loop that has just been built.
  void keepRolled();

  /// Within a launch, tells the assembler how many blocks are to share the
  /// registers of a multiprocessor.
  void shareRegisters(int32_t blocks);
  /// The start of the block's shared memory, a multiple of 1024.
  Value getSharedMemory();
  Value inSpace(Value pointer, NVVM::NVVMMemorySpace space);
  /// A number as the `i32` that most instructions take.
  Value word(int64_t number);
  Value word(Value index);
  /// The number of the warp, in a way that shows the assembler that its lanes
  /// agree on it.
  Value getWarp(Value thread);
  void prefetchToL2(Value pointer);
  void barrier();
  void syncWarp();
  /// Whether `condition` holds for all lanes of the warp.
  Value isTrueInWarp(Value condition);
  /// Combines a scalar `value` over each aligned group of `width` threads of a
  /// warp, all of which get the result.
  Value reduceInWarp(Value value, int64_t width,
                     function_ref<Value(Value, Value)> combine);
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_GPU_KERNELEMITTER_H
