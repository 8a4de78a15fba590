//===- Variant.cpp - Reading the suffix of a GPU target's name ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "TileFrame.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

namespace {

struct Setting {
  StringRef name;
  std::optional<int64_t> KernelVariant::*field;
  int64_t least, most;
  bool isPowerOfTwo;
};

} // namespace

static llvm::Error readSetting(StringRef text, Target &target) {
  const Setting settings[] = {
      {"width", &KernelVariant::width, kMinWidth, getMaxWidth(target), true},
      {"stages", &KernelVariant::stages, 2, 8, false},
      {"threads", &KernelVariant::threads, kWarpSize, 1024, true},
      {"vectors", &KernelVariant::vectors, 1, 16, true}};
  auto [name, digits] = text.split('=');
  const Setting *setting = llvm::find_if(
      settings, [&](const Setting &own) { return own.name == name; });
  if (setting == std::end(settings) || target.variant.*setting->field)
    return llvm::createStringError(
        "expected each of width, stages, threads and vectors at most once "
        "after a GPU target, but got '" +
        text + "'");
  int64_t value = 0;
  if (!llvm::to_integer(digits, value, 10) || value < setting->least ||
      value > setting->most ||
      (setting->isPowerOfTwo && !llvm::isPowerOf2_64(value)))
    return llvm::createStringError(
        "expected '" + name + "' to be a " +
        (setting->isPowerOfTwo ? "power of two" : "number") + " from " +
        Twine(setting->least) + " to " + Twine(setting->most) + ", but got '" +
        digits + "'");
  target.variant.*setting->field = value;
  return llvm::Error::success();
}

llvm::Expected<Target> gpu_kernels::applyVariant(Target target,
                                                 StringRef settings) {
  for (StringRef text : llvm::split(settings, ':'))
    if (llvm::Error error = readSetting(text, target))
      return error;
  int64_t width = getMaxWidth(target);
  int64_t fitting = Stage::countFitting(target, width);
  if (target.variant.stages > fitting)
    return llvm::createStringError(
        "the shared memory of '" + target.name + "' holds " + Twine(fitting) +
        " stages of width " + Twine(width) + "; lower 'stages' or 'width'");
  return target;
}
