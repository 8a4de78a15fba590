//===- TensorCores.h - The instructions that multiply tiles ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_GPU_TENSORCORES_H
#define QUANTOPT_LIB_CODEGEN_GPU_TENSORCORES_H

#include "KernelEmitter.h"

namespace mlir::quantopt::gpu_kernels {

/// The sums of one `mma.sync`, spread over a warp. A lane has two neighbouring
/// sums from column `2 * (lane % 4)` on, in row `lane / 4` and 8 rows below.
struct Fragment {
  static constexpr int64_t kRows = 16, kColumns = 8;
  static constexpr int64_t kSumsPerLane = 4, kLanesPerRow = 4;
  /// The rows that the lanes cover with one pair of sums each.
  static constexpr int64_t kHalfRows = kWarpSize / kLanesPerRow;
};

/// The products over 32 bytes of depth, for one pair of operand types.
struct TensorCoreInstruction {
  NVVM::WGMMATypes input, weight;
  /// The intrinsic for `mma.sync`, as `nvvm.mma.sync` has no FP8 form.
  StringLiteral intrinsic;

  static const TensorCoreInstruction &get(NVVM::WGMMATypes input,
                                          NVVM::WGMMATypes weight);

  /// Adds to a fragment's `sums`. A lane gives four words of the input and two
  /// of the weights.
  Emitter::Values multiply(Emitter &e, ValueRange inputs, ValueRange weights,
                           ValueRange sums) const;
};

/// Like `TensorCoreInstruction::multiply`, for `f32`. The tensor cores take
/// only 11 significant bits, as TF32. Unless it `mayRound` to that, this splits
/// each operand in two, and takes three products for about 22 bits.
Emitter::Values multiplyFloats(Emitter &e, ValueRange inputs,
                               ValueRange weights, ValueRange sums,
                               bool mayRound = false);

} // namespace mlir::quantopt::gpu_kernels

#endif // QUANTOPT_LIB_CODEGEN_GPU_TENSORCORES_H
