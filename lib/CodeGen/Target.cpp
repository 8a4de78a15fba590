//===- Target.cpp - What a CPU target offers ------------------------------===//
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

// `vpmaddubsw` would take bytes as they are, but it saturates.
static constexpr DotInstruction kAvx2Instructions[] = {
    {/*isFloat=*/false, 16, 32, 2, "llvm.x86.avx2.pmadd.wd"},
};

// LLVM finds SSE2's and NEON's widening multiplies in this form.
static constexpr DotInstruction kGenericInstructions[] = {
    {/*isFloat=*/false, 16, 32, 2},
};

/// The CPUs from fastest to most portable, and then the GPUs.
static const Target kTargets[] = {
    {"avx2", "+avx2,+fma,+f16c", "quantopt_has_avx2", 256, 16,
     kAvx2Instructions},
    {"generic", "", "", 128, 16, kGenericInstructions},
    {"reference"},
    {.name = "sm_80",
     .features = "+ptx71",
     .computeCapability = 80,
     .chip = "sm_80"},
    {.name = "sm_89",
     .features = "+ptx84",
     .computeCapability = 89,
     .chip = "sm_89"},
    {.name = "sm_90",
     .features = "+ptx84",
     .computeCapability = 90,
     .chip = "sm_90a"},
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
