//===- TensorCores.cpp - The instructions that multiply tiles -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorCores.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using NVVM::WGMMATypes;

static constexpr TensorCoreInstruction kInstructions[] = {
    {WGMMATypes::s8, WGMMATypes::s8, "llvm.nvvm.mma.m16n8k32.row.col.s8"},
    {WGMMATypes::s8, WGMMATypes::u8, "llvm.nvvm.mma.m16n8k32.row.col.s8.u8"},
    {WGMMATypes::u8, WGMMATypes::s8, "llvm.nvvm.mma.m16n8k32.row.col.u8.s8"},
    {WGMMATypes::e4m3, WGMMATypes::e4m3,
     "llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e4m3.f32"},
    {WGMMATypes::tf32, WGMMATypes::tf32, "llvm.nvvm.mma.m16n8k8.row.col.tf32"},
};

const TensorCoreInstruction &TensorCoreInstruction::get(WGMMATypes input,
                                                        WGMMATypes weight) {
  return *llvm::find_if(kInstructions, [&](const auto &instruction) {
    return instruction.input == input && instruction.weight == weight;
  });
}

Emitter::Values TensorCoreInstruction::multiply(Emitter &e, ValueRange inputs,
                                                ValueRange weights,
                                                ValueRange sums) const {
  auto operands = llvm::to_vector(llvm::concat<Value>(inputs, weights, sums));
  Type fields = e.getStructType(sums[0].getType(), Fragment::kSumsPerLane);
  return e.getFields(e.callIntrinsic(intrinsic, fields, operands));
}

static Emitter::Values roundToTF32(Emitter &e, ValueRange floats) {
  return llvm::map_to_vector(floats, [&](Value value) {
    return e.callIntrinsic("llvm.nvvm.f2tf32.rna", e.getI32Type(), value);
  });
}

/// What rounding has taken off each of the `floats`, itself rounded.
static Emitter::Values getRests(Emitter &e, ValueRange floats,
                                ValueRange rounded) {
  Emitter::Values rests;
  for (auto [value, bits] : llvm::zip_equal(floats, rounded))
    rests.push_back(arith::SubFOp::create(
        e, value, arith::BitcastOp::create(e, e.getF32Type(), bits)));
  return roundToTF32(e, rests);
}

Emitter::Values gpu_kernels::multiplyFloats(Emitter &e, ValueRange inputs,
                                            ValueRange weights, ValueRange sums,
                                            bool mayRound) {
  const auto &tf32 =
      TensorCoreInstruction::get(WGMMATypes::tf32, WGMMATypes::tf32);
  Emitter::Values lhs = roundToTF32(e, inputs), rhs = roundToTF32(e, weights);
  if (mayRound)
    return tf32.multiply(e, lhs, rhs, sums);
  Emitter::Values products(sums.size(),
                           arith::ConstantOp::create(e, e.getF32FloatAttr(0)));
  products = tf32.multiply(e, getRests(e, inputs, lhs), rhs, products);
  products = tf32.multiply(e, lhs, getRests(e, weights, rhs), products);
  products = tf32.multiply(e, lhs, rhs, products);
  // The tensor cores round towards zero, which a long sum would show.
  for (auto [product, sum] : llvm::zip_equal(products, sums))
    product = arith::AddFOp::create(e, sum, product);
  return products;
}
