//===- BlockCasts.cpp - GPU kernels for scaled blocks ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A team of threads takes each block. It holds the block in registers while it
// agrees on the largest magnitude, so memory is read once.
//
// There are no bounds checks. A thread that would fall outside the tensor moves
// back to the last vector of its block, and repeats another thread's work.

#include "Emit/BlockFrame.h"
#include "Kernels.h"
#include "Team.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;

using gpu_kernels::Team;
using Values = Emitter::Values;

/// Enough to hide the memory's latency, and to share the cost of the scale.
static constexpr int64_t kMinVectorsPerThread = 2;
/// More would not fit in registers, so a larger block is read twice.
static constexpr int64_t kMaxVectorsPerThread = 16;

namespace {

class BlockKernel : BlockFrame {
public:
  BlockKernel(KernelEmitter &e, BlockCastOpInterface op, const Target &target)
      : BlockFrame(e, op), e(e), variant(target.variant),
        convertsNatively(target.hasFP8() && !op.getParams().isInteger()) {}
  void emit();

private:
  void launch();
  /// The indices of a vector of the block, given its number there.
  Values locate(Value number);
  /// Folds `visit` over the numbers of this thread's vectors.
  Values sweep(ValueRange carried,
               function_ref<Values(Value, ValueRange)> visit);
  /// Returns a function that gives this thread's vectors of `view`. They are
  /// loaded now, and so all at once, if they fit in registers.
  std::function<Value(Value)> read(const View &view);
  Type getFP8Type();
  Value encode(Value values);
  Value decode(Value bytes);
  void quantize();
  void dequantize();

  KernelEmitter &e;
  KernelVariant variant;
  bool convertsNatively;
  Lanes lanes;
  Team *team = nullptr;
  /// The size of a block in vectors.
  Values extents;
  /// The team's block.
  Values position;
  /// The numbers of the thread's vectors; empty if there are too many.
  Values numbers;
};

} // namespace

Values BlockKernel::locate(Value number) {
  Values indices = e.delinearize(number, extents);
  indices.back() = e.mul(indices.back(), lanes.count);
  for (auto [dim, index] : llvm::enumerate(indices)) {
    index = e.add(index, e.mul(position[dim], block[dim]));
    if (!isZeroInteger(e.rem(sizes[dim], block[dim])))
      index = e.min(index,
                    e.add(sizes[dim], dim == lanes.loop ? -lanes.count : -1));
  }
  return indices;
}

Values BlockKernel::sweep(ValueRange carried,
                          function_ref<Values(Value, ValueRange)> visit) {
  if (numbers.empty())
    return e.loop(team->member, e.product(extents), team->size, carried, visit);
  Values values = carried;
  for (Value number : numbers)
    values = visit(number, values);
  return values;
}

std::function<Value(Value)> BlockKernel::read(const View &view) {
  DenseMap<Value, Value> held;
  for (Value number : numbers)
    held[number] = e.load(view, locate(number), lanes);
  return [this, &view, held](Value number) {
    return held.empty() ? e.load(view, locate(number), lanes)
                        : held.lookup(number);
  };
}

Type BlockKernel::getFP8Type() {
  if (op.getParams().getKind() == ElementKind::E4M3)
    return e.getType<Float8E4M3FNType>();
  return e.getType<Float8E5M2Type>();
}

Value BlockKernel::encode(Value values) {
  if (!convertsNatively || lanes.count == 1)
    return codec.encode(values);
  Values pairs;
  for (int64_t lane = 0; lane < lanes.count; lane += 2) {
    Value low = vector::ExtractOp::create(e, values, lane);
    Value high = vector::ExtractOp::create(e, values, lane + 1);
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        e, e.getI16Type(), high, low, NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE, /*relu=*/false, getFP8Type()));
  }
  Value words = vector::FromElementsOp::create(
      e, VectorType::get(lanes.count / 2, e.getI16Type()), pairs);
  return vector::BitCastOp::create(
      e, VectorType::get(lanes.count, e.getI8Type()), words);
}

Value BlockKernel::decode(Value bytes) {
  if (!convertsNatively || lanes.count == 1)
    return codec.decode(bytes);
  Values elements;
  for (int64_t lane = 0; lane < lanes.count; lane += 2) {
    Value pair = vector::ExtractStridedSliceOp::create(e, bytes, lane, 2, 1);
    pair = NVVM::ConvertF8x2ToF16x2Op::create(
        e, VectorType::get(2, e.getF16Type()), pair, /*relu=*/false,
        getFP8Type());
    llvm::append_range(elements, vector::ToElementsOp::create(
                                     e, codec.convert(pair, e.getF32Type()))
                                     .getResults());
  }
  return vector::FromElementsOp::create(
      e, VectorType::get(lanes.count, e.getF32Type()), elements);
}

void BlockKernel::quantize() {
  Type f32 = e.getF32Type();
  std::function<Value(Value)> get = read(floats);
  Value floor = codec.getFloor();
  Value largest = sweep(floor, [&](Value number, ValueRange current) -> Values {
    Value size = codec.getMagnitude(codec.convert(get(number), f32));
    return {codec.merge(current[0], codec.reduce(size))};
  })[0];
  largest = team->reduce(
      largest, [&](Value lhs, Value rhs) { return codec.merge(lhs, rhs); });

  Value factor = e.splat(codec.getFactor(largest), lanes.count);
  sweep({}, [&](Value number, ValueRange) {
    Value values =
        arith::MulFOp::create(e, codec.convert(get(number), f32), factor);
    e.store(encode(values), codes, locate(number), lanes);
    return Values();
  });
  team->runOnce(
      [&] { e.store(codec.getScale(largest), scales, position, {}); });
}

void BlockKernel::dequantize() {
  std::function<Value(Value)> get = read(codes);
  Value scale = e.splat(e.load(scales, position, {}), lanes.count);
  sweep({}, [&](Value number, ValueRange) {
    Value values = arith::MulFOp::create(e, decode(get(number)), scale);
    // `arith.truncf` would be expanded for CPUs without bf16.
    if (!floats.elementType.isF32())
      values = LLVM::FPTruncOp::create(
          e, Emitter::withLanes(floats.elementType, lanes.count), values);
    e.store(values, floats, locate(number), lanes);
    return Values();
  });
}

void BlockKernel::launch() {
  int64_t vectors = llvm::product_of(block) / lanes.count;
  int64_t maxThreads = variant.threads.value_or(kBlockThreads);
  int64_t teamSize = std::min<int64_t>(
      maxThreads,
      llvm::PowerOf2Ceil(llvm::divideCeilSigned(
          vectors, variant.vectors.value_or(kMinVectorsPerThread))));
  bool fitsRegisters = vectors <= teamSize * kMaxVectorsPerThread;
  extents.clear();
  for (auto [extent, size] : llvm::zip_equal(block, sizes))
    extents.push_back(fitsRegisters ? e.index(extent) : e.min(size, extent));
  extents.back() = e.div(extents.back(), lanes.count);

  auto emitJob = [&](Team &own) {
    team = &own;
    position = e.delinearize(own.job, numBlocks);
    numbers.clear();
    for (int64_t first = 0; fitsRegisters && first < vectors; first += teamSize)
      numbers.push_back(e.min(e.add(own.member, first), vectors - 1));
    quantizes ? quantize() : dequantize();
  };
  Team::launch(e, e.product(numBlocks), teamSize, /*bytes=*/0, emitJob,
               maxThreads);
}

void BlockKernel::emit() {
  auto elementSize = static_cast<int64_t>(getElementSize(floats.elementType));
  e.withAlignedLanes(kAccessBytes / elementSize,
                     {sizes.back(), e.index(block.back())}, [&](int64_t count) {
                       lanes = {sizes.size() - 1, count};
                       launch();
                     });
  replaceOp();
}

void gpu_kernels::emitBlockCast(BlockCastOpInterface op, const Target &target) {
  KernelEmitter e(op);
  BlockKernel(e, op, target).emit();
}
