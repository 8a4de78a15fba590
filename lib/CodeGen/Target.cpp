//===- Target.cpp - What a target offers ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/CodeGen/Target.h"

#include "GPU/Kernels.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <map>
#include <mutex>

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kMultiplyWords = "llvm.x86.avx2.pmadd.wd";
static constexpr StringLiteral kShuffleBytes = "llvm.x86.avx2.pshuf.b";

static constexpr DotInstruction kAvx2Instructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx2.pmadd.ub.sw",
     /*takesSums=*/false, kMultiplyWords, /*takesUnsigned=*/true},
    {/*isFloat=*/false, 16, 32, 2, kMultiplyWords},
};

// LLVM has one name for both encodings, and fuses `vpmaddwd` with its addition.
static constexpr DotInstruction kAvxVnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx512.vpdpbusd.256",
     /*takesSums=*/true, /*widening=*/{}, /*takesUnsigned=*/true},
    {/*isFloat=*/false, 16, 32, 2, kMultiplyWords},
};

static constexpr DotInstruction kAvx512VnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4, "llvm.x86.avx512.vpdpbusd.512",
     /*takesSums=*/true, /*widening=*/{}, /*takesUnsigned=*/true},
    {/*isFloat=*/false, 16, 32, 2, "llvm.x86.avx512.pmaddw.d.512"},
};

static constexpr DotInstruction kEmulatedVnniInstructions[] = {
    {/*isFloat=*/false, 8, 32, 4, /*intrinsic=*/{}, /*takesSums=*/false,
     /*widening=*/{}, /*takesUnsigned=*/true},
    {/*isFloat=*/false, 16, 32, 2},
};

// LLVM finds SSE2's and NEON's widening multiplies in this form.
static constexpr DotInstruction kGenericInstructions[] = {
    {/*isFloat=*/false, 16, 32, 2},
};

// Only the signed forms are in both of Arm's extensions. The last of these is
// the one that `i8mm` adds.
static constexpr DotInstruction kArmInstructions[] = {
    {.isFloat = false,
     .operandBits = 8,
     .sumBits = 32,
     .depth = 4,
     .intrinsic = "llvm.aarch64.neon.sdot",
     .takesSums = true,
     .indexesLanes = true},
    {/*isFloat=*/false, 16, 32, 2},
    {.isFloat = false,
     .operandBits = 8,
     .sumBits = 32,
     .depth = 8,
     .intrinsic = "llvm.aarch64.neon.smmla",
     .takesSums = true,
     .rows = 2},
};
static constexpr StringLiteral kArmTriple = "aarch64-linux-gnu";
static constexpr StringLiteral kArmShuffleBytes = "llvm.aarch64.neon.tbl1";
// `HWCAP_ASIMDDP` and `HWCAP2_I8MM`.
static constexpr uint64_t kDotProductBit = 1 << 20, kMatrixBit = 1 << 13;

// AVX2 is bit 5 of ebx. The system must save xmm and ymm, bits 1 and 2.
static constexpr CPUIDBits kAvx2Bits = {0x20, 0, 0, 0x6};
static constexpr CPUIDBits kAvxVnniBits = {0x20, 0, 0x10, 0x6};
// AVX-512 F, DQ, BW and VL are bits 16, 17, 30 and 31, and VNNI is bit 11 of
// ecx. Their registers are bits 5 to 7.
static constexpr CPUIDBits kAvx512VnniBits = {0xC0030020, 0x800, 0, 0xE6};
// No earlier core has both AVX-VNNI and VP2INTERSECT, which is bit 8 of edx.
static constexpr CPUIDBits kZen5Bits = {0xC0030020, 0x800, 0x10, 0xE6, 0x100};

/// The x86 targets from fastest to most portable, which `host` and `getList`
/// rely on. Then come `reference`, Arm and the GPUs.
static const Target kTargets[] = {
    {"zen5",
     "+avx2,+fma,+f16c,+avx512f,+avx512dq,+avx512bw,+avx512vl,+avx512vnni,"
     "+avxvnni,+avx512vp2intersect",
     kZen5Bits, 512, 32, kAvx512VnniInstructions, "llvm.x86.avx512.pshuf.b.512",
     /*hasSparePipes=*/true},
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
     .triple = kArmTriple},
    {.name = "aarch64-dotprod",
     .features = "+neon,+dotprod",
     .vectorBits = 128,
     .numVectorRegisters = 32,
     .instructions = ArrayRef(kArmInstructions).drop_back(),
     .byteShuffle = kArmShuffleBytes,
     .triple = kArmTriple,
     .capabilities = {kDotProductBit, 0}},
    {.name = "aarch64-i8mm",
     .features = "+neon,+dotprod,+i8mm",
     .vectorBits = 128,
     .numVectorRegisters = 32,
     .instructions = kArmInstructions,
     .byteShuffle = kArmShuffleBytes,
     .triple = kArmTriple,
     .capabilities = {kDotProductBit, kMatrixBit}},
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

void quantopt::initializeLLVMTargets() {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
}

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
    if (StringRef settings = name;
        target.isGPU() && settings.consume_front((target.name + ":").str()))
      return gpu_kernels::applyVariant(target, settings);
    if (target.features.contains("vnni") &&
        name == (target.name + "-emulated").str())
      return Target{target.name,
                    "",
                    {},
                    target.vectorBits,
                    target.numVectorRegisters,
                    kEmulatedVnniInstructions,
                    /*byteShuffle=*/{},
                    target.hasSparePipes};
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

llvm::Expected<SmallVector<std::string>> Target::getList(StringRef names) {
  if (names == kAllX86Targets)
    names = "zen5,avx512-vnni,avx-vnni,avx2,generic";
  // By their place in the table, which also drops any that are named twice.
  std::map<const Target *, std::string> sorted;
  for (StringRef name : llvm::split(names, ',')) {
    llvm::Expected<Target> target = get(name);
    if (!target)
      return llvm::createStringError(toString(target.takeError()) + ", or " +
                                     kAllX86Targets + " alone");
    if (names.contains(',') &&
        (target->vectorBits == 0 || !target->triple.empty()))
      return llvm::createStringError(
          "only x86 targets can share a library, but got '" + name + "'");
    auto isSame = [&](const Target &own) { return own.name == target->name; };
    sorted.try_emplace(llvm::find_if(kTargets, isSame), name);
  }
  return llvm::to_vector(llvm::make_second_range(sorted));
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

const DotInstruction *Target::getMatrixInstruction() const {
  return !instructions.empty() && instructions.back().rows > 1
             ? &instructions.back()
             : nullptr;
}
