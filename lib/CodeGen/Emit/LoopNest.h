//===- LoopNest.h - A structured op as loops over strided pointers --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_LOOPNEST_H
#define QUANTOPT_LIB_CODEGEN_EMIT_LOOPNEST_H

// Each operand is a pointer with one stride per loop, so elementwise ops,
// broadcasts, transposes, pooling and reductions are all the same loop nest.
// The back ends choose who runs which iterations.

#include "Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::quantopt {

/// How the partial results of a reduction start and combine.
struct Combiner {
  /// Set if `op` has one result, whose reduction may be reordered.
  static std::optional<Combiner> match(linalg::LinalgOp op);
  /// Combines all lanes of `partial` with the scalar `result`.
  Value reduce(Emitter &e, Value partial, Value result) const;

  TypedAttr neutral;
  vector::CombiningKind kind;
};

class LoopNest {
public:
  using Values = Emitter::Values;
  /// Runs the innermost reduction, given the other indices and the result so
  /// far.
  using ReduceFn = function_ref<Value(Values indices, Value result)>;

  LoopNest(Emitter &e, linalg::LinalgOp op) : e(e), op(op) {}

  /// Fails if some access is not linear in the loops, if the body stores by
  /// itself, or if the results are not indexed by the same plain loops.
  LogicalResult plan();

  /// Set if the innermost reduction reads at least `minSize` consecutive
  /// elements, and may be reordered.
  std::optional<Combiner> getCombiner(int64_t minSize);

  Values getSizes(ArrayRef<size_t> loops) const;
  static void scatter(Values &indices, ArrayRef<size_t> loops,
                      ArrayRef<Value> positions);

  /// Runs the body once, given the values of the results so far.
  Values step(ArrayRef<Value> indices, ValueRange results, Lanes lanes);
  /// Computes the results at one position of the parallel loops.
  Values compute(ArrayRef<Value> indices, Lanes lanes,
                 ReduceFn reduceInnermost = nullptr);
  void store(ValueRange results, ArrayRef<Value> indices, Lanes lanes);

  Values sizes;
  /// One for each operand. A scalar's has no pointer.
  SmallVector<View> views;
  /// Both from outermost to innermost.
  SmallVector<size_t> parallel, reductions;

private:
  /// Drops loops of one iteration, and merges those that run on in memory.
  void simplify(SmallVector<size_t> &loops);
  ArrayRef<View> getOutputs() {
    return ArrayRef(views).take_back(op.getNumDpsInits());
  }

  Emitter &e;
  linalg::LinalgOp op;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_LOOPNEST_H
