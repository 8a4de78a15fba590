//===- Target.cpp - What a target offers ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/CodeGen/Target.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kMultiplyWords = "llvm.x86.avx2.pmadd.wd";
static constexpr StringLiteral kShuffleBytes = "llvm.x86.avx2.pshuf.b";

static constexpr DotInstruction kAvx2Instructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx2.pmadd.ub.sw",
     /*takesSums=*/false, kMultiplyWords},
    {/*isFloat=*/false, 16, 32, 2, kMultiplyWords},
};

// LLVM has one name for both encodings, and fuses `vpmaddwd` with its addition
// by itself.
static constexpr DotInstruction kAvxVnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx512.vpdpbusd.256",
     /*takesSums=*/true},
    {/*isFloat=*/false, 16, 32, 2, kMultiplyWords},
};

static constexpr DotInstruction kAvx512VnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx512.vpdpbusd.512",
     /*takesSums=*/true},
    {/*isFloat=*/false, 16, 32, 2, "llvm.x86.avx512.pmaddw.d.512"},
};

static constexpr DotInstruction kEmulatedVnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4},
    {/*isFloat=*/false, 16, 32, 2},
};

// LLVM finds SSE2's and NEON's widening multiplies in this form.
static constexpr DotInstruction kGenericInstructions[] = {
    {/*isFloat=*/false, 16, 32, 2},
};

// AVX2 is bit 5 of ebx. The system must save xmm and ymm, bits 1 and 2.
static constexpr CPUIDBits kAvx2Bits = {0x20, 0, 0, 0x6};
static constexpr CPUIDBits kAvxVnniBits = {0x20, 0, 0x10, 0x6};
// AVX-512 F, DQ, BW and VL are bits 16, 17, 30 and 31, and VNNI is bit 11 of
// ecx. Their registers are bits 5 to 7.
static constexpr CPUIDBits kAvx512VnniBits = {0xC0030020, 0x800, 0, 0xE6};

/// The CPUs from fastest to most portable, and then the GPUs.
static const Target kTargets[] = {
    {"avx512-vnni",
     "+avx2,+fma,+f16c,+avx512f,+avx512dq,+avx512bw,+avx512vl,+avx512vnni",
     kAvx512VnniBits, 512, 32, kAvx512VnniInstructions,
     "llvm.x86.avx512.pshuf.b.512"},
    {"avx-vnni", "+avx2,+fma,+f16c,+avxvnni", kAvxVnniBits, 256, 16,
     kAvxVnniInstructions, kShuffleBytes},
    {"avx2", "+avx2,+fma,+f16c", kAvx2Bits, 256, 16, kAvx2Instructions,
     kShuffleBytes},
    {"generic", "", {}, 128, 16, kGenericInstructions},
    {"reference"},
    {.name = "aarch64",
     .vectorBits = 128,
     .numVectorRegisters = 32,
     .instructions = kGenericInstructions,
     .triple = "aarch64-linux-gnu"},
    {.name = "sm_80",
     .features = "+ptx71",
     .computeCapability = 80,
     .chip = "sm_80",
     .cudaVersion = 11010},
    {.name = "sm_89",
     .features = "+ptx84",
     .computeCapability = 89,
     .chip = "sm_89",
     .cudaVersion = 12040},
    {.name = "sm_90",
     .features = "+ptx84",
     .computeCapability = 90,
     .chip = "sm_90a",
     .cudaVersion = 12040},
};

static bool runsOnHost(const Target &target) {
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  return llvm::all_of(
      llvm::split(target.features, ','), [&](StringRef feature) {
        return feature.empty() || host.lookup(feature.drop_front());
      });
}

llvm::Expected<Target> Target::get(StringRef name) {
  std::string known = "host";
  for (const Target &target : kTargets) {
    if (name == "host" ? runsOnHost(target) : name == target.name)
      return target;
    if (target.name.ends_with("vnni") &&
        name == (target.name + "-emulated").str())
      return Target{target.name,
                    "",
                    {},
                    target.vectorBits,
                    target.numVectorRegisters,
                    kEmulatedVnniInstructions};
    known += ", " + target.name.str();
  }
  return llvm::createStringError("unknown target '" + name +
                                 "'; expected one of: " + known);
}

FailureOr<Target> Target::get(StringRef name, MLIRContext *context) {
  llvm::Expected<Target> target = get(name);
  if (!target)
    return emitError(UnknownLoc::get(context), toString(target.takeError()));
  return *target;
}

DotInstruction Target::selectInstruction(Type sumType,
                                         unsigned operandBits) const {
  bool isFloat = sumType.isF32();
  unsigned sumBits = sumType.getIntOrFloatBitWidth();
  for (const DotInstruction &instruction : instructions)
    if (instruction.isFloat == isFloat && instruction.sumBits == sumBits &&
        instruction.operandBits >= operandBits)
      return instruction;
  return {isFloat, sumBits, sumBits, /*depth=*/1};
}

const DotInstruction *Target::getByteInstruction() const {
  return !instructions.empty() && instructions[0].isBytes()
             ? instructions.data()
             : nullptr;
}
