//===- Target.h - What a target offers ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CODEGEN_TARGET_H
#define QUANTOPT_CODEGEN_TARGET_H

#include "mlir/IR/Types.h"
#include "llvm/Support/Error.h"

namespace mlir::quantopt {

/// An instruction that adds `depth` products to each lane of a vector of sums.
/// Packing, the staging of inputs and the kernel all follow this record.
struct DotInstruction {
  bool isFloat;
  /// Integer operands are signed, except as `takesUnsigned` says.
  unsigned operandBits;
  unsigned sumBits;
  int64_t depth;
  /// Gives the products, summed within each lane. If this is empty, portable
  /// vector ops do.
  StringRef intrinsic = {};
  /// Whether it also takes the sums, and adds to them.
  bool takesSums = false;
  /// Set if it gives only sums of pairs, saturated to 16 bits. This one then
  /// multiplies those by ones, and adds neighbours.
  StringRef widening = {};
  /// Whether its first operand is unsigned bytes.
  bool takesUnsigned = false;
  /// Whether it can repeat any one lane of its second operand at no cost.
  bool indexesLanes = false;
  /// With more than one, each register is a matrix. The inputs are
  /// `[rows][depth]`, the weights `[columns][depth]` and the sums
  /// `[rows][columns]`.
  int64_t rows = 1;

  bool isBytes() const { return operandBits == 8; }
  bool saturates() const { return !widening.empty(); }
};

/// Bits of `cpuid` leaf 7, and of the register that lists what the system
/// saves.
struct CPUIDBits {
  uint32_t ebx, ecx;
  /// That of subleaf 1.
  uint32_t eax;
  uint32_t savedState;
  uint32_t edx = 0;
};

/// Bits of `AT_HWCAP` and `AT_HWCAP2`, in which Linux describes an Arm CPU.
struct CapabilityBits {
  uint64_t first, second;
};

/// Settings that replace the GPU kernels' own choices, for tuning. They follow
/// a target's name, as in `sm_90:width=128:stages=3`.
struct KernelVariant {
  /// The columns of a layer's tile, and the stages of its ring.
  std::optional<int64_t> width, stages;
  /// In casts and pointwise loops, the threads of a block and the vectors that
  /// each thread takes.
  std::optional<int64_t> threads, vectors;
};

struct Target {
  StringRef name;
  /// What the kernels need beyond the architecture's baseline, in LLVM's
  /// spelling, and as the CPU reports it.
  StringRef features = {};
  CPUIDBits cpuid = {};
  /// Zero for plain scalar loops.
  int64_t vectorBits = 0;
  int64_t numVectorRegisters = 0;
  /// From the narrowest operands to the widest, and then any on matrices.
  ArrayRef<DotInstruction> instructions = {};
  /// The intrinsic that looks each byte of a register up in a table of 16, if
  /// there is one.
  StringRef byteShuffle = {};
  /// Whether the core adds bytes on other pipes than it multiplies them on, and
  /// so gains from paired products.
  bool hasSparePipes = false;
  /// For a GPU: ten times its major version plus its minor one, and LLVM's name
  /// for it.
  int computeCapability = 0;
  StringRef chip = {};
  /// The oldest CUDA whose driver reads the PTX, as `cuDriverGetVersion`
  /// counts.
  int cudaVersion = 0;
  /// Set for a CPU of another architecture than the host's.
  StringRef triple = {};
  CapabilityBits capabilities = {};
  KernelVariant variant = {};

  /// Resolves `host` to the best target that this CPU runs. A VNNI target with
  /// `-emulated` after its name spells out its dot products in portable ops.
  static llvm::Expected<Target> get(StringRef name);
  /// The same, reporting an unknown name as a diagnostic.
  static FailureOr<Target> get(StringRef name, MLIRContext *context);

  /// The targets of one library, from the fastest to the most portable. `names`
  /// are separated by commas, and `kAllX86Targets` stands for several.
  static llvm::Expected<SmallVector<std::string>> getList(StringRef names);

  bool isGPU() const { return computeCapability > 0; }
  bool isReference() const { return vectorBits == 0 && !isGPU(); }
  /// Whether FP8 converts and multiplies in hardware.
  bool hasFP8() const { return computeCapability >= 89; }
  bool hasWGMMA() const { return computeCapability == 90; }
  /// How many elements a loop handles at once: two registers of `f32`, which
  /// narrow to bytes more cheaply than one.
  int64_t getLoopLanes() const { return 2 * vectorBits / 32; }

  /// The best instruction for sums of `sumType`, whose integer operands need
  /// `operandBits` as signed numbers.
  DotInstruction selectInstruction(Type sumType, unsigned operandBits) const;
  /// These two are null if the target has none.
  const DotInstruction *getByteInstruction() const;
  const DotInstruction *getMatrixInstruction() const;
};

/// What a library is for by default: every x86 CPU, each with its best code.
inline constexpr StringLiteral kAllX86Targets = "x86-64";

struct Contraction;
/// Whether the fastest AVX2 kernel for `layer` in int8 sums its products in 16
/// bits, and so needs weights that leave headroom.
bool needsHeadroom(const Contraction &layer);
/// Whether `layer`, with narrow codes and so many output `columns`, would pair
/// its products on a target with spare pipes.
bool canPairProducts(const Contraction &layer, int64_t columns);

/// Any thread may call this, and any number of times.
void initializeLLVMTargets();

} // namespace mlir::quantopt

#endif // QUANTOPT_CODEGEN_TARGET_H
