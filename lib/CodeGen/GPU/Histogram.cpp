//===- Histogram.cpp - Counting a tensor's values on the GPU --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelEmitter.h"
#include "Kernels.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

/// Enough that the warps' own totals are a small part of the atomic updates.
static constexpr int64_t kValuesPerBlock = 32 * kBlockThreads;

namespace {

/// Zeros and the extremes would be one address for many threads, so each warp
/// gathers its own first.
enum Total : uint8_t { Zeros, Highest, NegatedLowest, NumTotals };

class HistogramKernel {
public:
  HistogramKernel(Operation *before, Value table) : e(before), table(table) {}
  void emit(Value values, Value size);

private:
  Value combine(int total, Value lhs, Value rhs);
  void update(LLVM::AtomicBinOp kind, Value slot, Value amount);
  Values count(Value value, ValueRange totals);

  KernelEmitter e;
  Value table;
};

} // namespace

Value HistogramKernel::combine(int total, Value lhs, Value rhs) {
  return total == Zeros ? e.add(lhs, rhs) : arith::MaxUIOp::create(e, lhs, rhs);
}

void HistogramKernel::update(LLVM::AtomicBinOp kind, Value slot, Value amount) {
  Type i64 = e.getI64Type();
  Value address = e.advance(table, i64, arith::ExtUIOp::create(e, i64, slot));
  LLVM::AtomicRMWOp::create(e, kind, address,
                            arith::ExtUIOp::create(e, i64, amount),
                            LLVM::AtomicOrdering::monotonic);
}

Values HistogramKernel::count(Value value, ValueRange totals) {
  Value bits = arith::BitcastOp::create(e, e.getI32Type(), value);
  Value size = arith::AndIOp::create(e, bits, e.word(INT32_MAX));
  Value isFinite = e.less(size, e.word(llvm::bit_cast<uint32_t>(INFINITY)));
  Value isZero = e.less(size, e.word(1u << Histogram::kKeyShift));
  e.branch(arith::XOrIOp::create(e, isFinite, isZero), [&] {
    Value key = arith::ShRUIOp::create(e, bits, e.word(Histogram::kKeyShift));
    update(LLVM::AtomicBinOp::add, key, e.word(1));
  });

  // `Histogram::addTable` describes the ranks.
  Value flips = arith::ShRSIOp::create(e, bits, e.word(31));
  flips = arith::OrIOp::create(e, flips, e.word(1u << 31));
  Value rank = arith::XOrIOp::create(e, bits, flips);
  Values parts = {arith::ExtUIOp::create(e, e.getI32Type(), isZero), rank,
                  arith::XOrIOp::create(e, rank, e.word(UINT32_MAX))};
  for (int total = 0; total < NumTotals; ++total)
    parts[total] =
        combine(total, totals[total],
                arith::SelectOp::create(e, isFinite, parts[total], e.word(0)));
  return parts;
}

void HistogramKernel::emit(Value values, Value size) {
  e.launch(e.ceilDiv(size, kValuesPerBlock), kBlockThreads, /*sharedBytes=*/0,
           [&](Value block, Value thread) {
             Value begin = e.mul(block, kValuesPerBlock);
             Value end = e.min(e.add(begin, kValuesPerBlock), size);
             Values totals =
                 e.loop(e.add(begin, thread), end, kBlockThreads,
                        Values(NumTotals, e.word(0)),
                        [&](Value position, ValueRange current) {
                          Type f32 = e.getF32Type();
                          return count(
                              e.load(e.advance(values, f32, position), f32, 1),
                              current);
                        });
             for (int total = 0; total < NumTotals; ++total)
               totals[total] = e.reduceInWarp(totals[total], kWarpSize,
                                              [&](Value lhs, Value rhs) {
                                                return combine(total, lhs, rhs);
                                              });
             e.branch(e.less(e.rem(thread, kWarpSize), e.index(1)), [&] {
               update(LLVM::AtomicBinOp::add, e.word(0), totals[Zeros]);
               update(LLVM::AtomicBinOp::umax, e.word(Histogram::kNumKeys),
                      totals[Highest]);
               update(LLVM::AtomicBinOp::umax, e.word(Histogram::kNumKeys + 1),
                      totals[NegatedLowest]);
             });
           });
}

void gpu_kernels::emitHistogram(Operation *before, Value values, Value size,
                                Value table) {
  HistogramKernel(before, table).emit(values, size);
}
