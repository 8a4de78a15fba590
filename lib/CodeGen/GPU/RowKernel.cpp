//===- RowKernel.cpp - A team of threads for each row ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The kept rows lie in shared memory. A thread has the same columns in every
// loop, so the threads wait for each other only to reduce and to rotate.

#include "Emit/Hadamard.h"
#include "Emit/RowFrame.h"
#include "Kernels.h"
#include "Team.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::quantopt;

using gpu_kernels::Team;
using Values = Emitter::Values;

static constexpr int64_t kMaxLanes = kAccessBytes / sizeof(float);

/// Each member gets a pair of vectors, if there are enough threads.
static int64_t chooseTeamSize(int64_t columns,
                              const KernelVariant &variant = {}) {
  int64_t perMember = variant.vectors.value_or(2) * kMaxLanes;
  return std::min<int64_t>(
      variant.threads.value_or(kBlockThreads),
      llvm::PowerOf2Ceil(llvm::divideCeilSigned(columns, perMember)));
}

/// Rotates the vectors that `read` gives, and leaves them in `floats`.
static void rotateInTeam(Team &team, Value floats, int64_t columns,
                         int64_t block, int64_t lanes,
                         function_ref<Value(Value)> read) {
  KernelEmitter &e = team.e;
  Type f32 = e.getF32Type();
  team.sweep(columns, lanes, [&](Value column) {
    e.store(rotateBlocks(e, read(column), std::min(block, lanes)),
            e.advance(floats, f32, column));
  });
  team.synchronize();
  for (int64_t half = lanes; half < block; half *= 2) {
    team.sweep(columns / 2, lanes, [&](Value pair) {
      Value first =
          e.advance(floats, f32, e.add(pair, e.mul(e.div(pair, half), half)));
      Value second = e.advance(first, f32, e.index(half));
      Value lhs = e.load(first, f32, lanes), rhs = e.load(second, f32, lanes);
      e.store(arith::AddFOp::create(e, lhs, rhs), first);
      e.store(arith::SubFOp::create(e, lhs, rhs), second);
    });
    team.synchronize();
  }
}

namespace {

class RowKernel : public RowFrame {
public:
  RowKernel(KernelEmitter &e, RowsOp rows) : RowFrame(e, rows), e(e) {}
  void emit(const KernelVariant &variant);

private:
  Values sweep(int64_t columns, int64_t lanes, ValueRange carried,
               function_ref<Values(Value, ValueRange)> step) override {
    return team->sweep(columns, lanes, carried, step);
  }
  Value reduce(const Combiner &combiner, Value partial, Value init) override;
  Value findLargest(ByteCodec &codec, Value magnitudes) override {
    return team->reduce(codec.reduce(magnitudes), [&](Value lhs, Value rhs) {
      return codec.merge(lhs, rhs);
    });
  }
  void runOnce(function_ref<void()> step) override { team->runOnce(step); }
  void prepareRotation(RotateOp op, const View &floats) override;

  Values listOffsets();
  /// Lays the kept rows out from `memory` on, if there is any yet, and returns
  /// their bytes.
  int64_t layOutRows(Value memory);

  KernelEmitter &e;
  Team *team = nullptr;
};

} // namespace

Value RowKernel::reduce(const Combiner &combiner, Value partial, Value init) {
  auto combine = [&](Value lhs, Value rhs) {
    return makeArithReduction(e, e.getLoc(), combiner.kind, lhs, rhs);
  };
  if (isa<VectorType>(partial.getType()))
    partial = combiner.reduce(e, partial,
                              arith::ConstantOp::create(e, combiner.neutral));
  return combine(team->reduce(partial, combine), init);
}

void RowKernel::prepareRotation(RotateOp op, const View &floats) {
  rotateInTeam(*team, floats.pointer, op.getType().getShape().back(),
               op.getBlockAttr().getInt(), maxLanes, [&](Value column) {
                 return read(op.getInput(), locate(column), maxLanes);
               });
  views[op] = floats;
}

/// The offsets that can keep a vector from being aligned. Rows themselves are
/// whole vectors long, but what they are sliced from or written into may not
/// be.
Values RowKernel::listOffsets() {
  Values offsets;
  for (auto slice : body.getOps<tensor::ExtractSliceOp>())
    offsets.push_back(shapes.at(slice.getSource()).back());
  for (Value buffer : buffers) {
    if (cast<MemRefType>(buffer.getType()).getLayout().isIdentity())
      continue;
    View view = e.getView(buffer);
    offsets.push_back(view.offset);
    llvm::append_range(offsets, ArrayRef(view.strides).drop_back());
  }
  return offsets;
}

int64_t RowKernel::layOutRows(Value memory) {
  int64_t bytes = 0;
  reserveRows([&](Type elementType, int64_t count) {
    Value row =
        memory ? e.advance(memory, e.getI8Type(), e.index(bytes)) : memory;
    bytes += llvm::alignTo(count * getElementSize(elementType), kAccessBytes);
    return row;
  });
  return bytes;
}

void RowKernel::emit(const KernelVariant &variant) {
  int64_t columns = 1;
  for (auto &[tensor, sizes] : shapes)
    if (tensor.getParentBlock() == &body && !sizes.empty())
      columns =
          std::max(columns, getConstantIntValue(sizes.back()).value_or(1));
  e.withAlignedLanes(kMaxLanes, listOffsets(), [&](int64_t lanes) {
    auto emitJob = [&](Team &own) {
      // Otherwise the assembler may spill, to fit one more block.
      e.shareRegisters(1);
      team = &own;
      layOutRows(own.memory);
      emitRow(own.job, lanes);
    };
    Team::launch(e, numRows, chooseTeamSize(columns, variant), layOutRows({}),
                 emitJob, variant.threads.value_or(kBlockThreads));
  });
  replaceOp();
}

void gpu_kernels::emitRows(RowsOp op, const Target &target) {
  KernelEmitter e(op);
  RowKernel(e, op).emit(target.variant);
}

void gpu_kernels::emitRotation(RotateOp op) {
  KernelEmitter e(op);
  Type f32 = e.getF32Type();
  int64_t block = op.getBlockAttr().getInt();
  int64_t lanes = std::min(block, kMaxLanes);
  Value result = e.allocate(
      op.getType(), tensor::getMixedSizes(e, e.getLoc(), op.getInput()));
  Value source = e.getView(e.getBuffer(op.getInput())).pointer;
  Value target = e.getView(result).pointer;
  auto emitJob = [&](Team &team) {
    auto locate = [&](Value tensor, Value column) {
      return e.advance(tensor, f32, e.add(e.mul(team.job, block), column));
    };
    rotateInTeam(team, team.memory, block, block, lanes, [&](Value column) {
      return e.load(locate(source, column), f32, lanes);
    });
    team.sweep(block, lanes, [&](Value column) {
      e.store(e.load(e.advance(team.memory, f32, column), f32, lanes),
              locate(target, column));
    });
  };
  Team::launch(e, e.div(e.product(e.getSizes(result)), block),
               chooseTeamSize(block),
               block * static_cast<int64_t>(sizeof(float)), emitJob);
  IRRewriter(op).replaceOp(op, e.getTensor(result));
}
