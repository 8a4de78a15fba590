//===- Blocks.h - Running a large function in parts -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_BLOCKS_H
#define QUANTOPT_EXECUTION_BLOCKS_H

#include "QuantOpt/Execution/Runner.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::quantopt {

/// A function, or one block of it, in a module of its own.
struct FunctionCopy {
  /// Has the function return `values` after its own results.
  void addResults(ValueRange values);

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  /// From the ops of the original function to their copies.
  IRMapping mapping;
};

FunctionCopy copyFunction(func::FuncOp original);

/// One call of a function, on its way through the function's blocks. Copies
/// share their tensors.
class BlockCall {
public:
  /// The data of the `inputs` must outlive the call.
  explicit BlockCall(ArrayRef<TensorRef> inputs) : inputs(inputs) {}

  /// The arguments for the next block.
  SmallVector<TensorRef> getArguments() const;
  /// Keeps a block's `results` for the next block, in `Storage`.
  void advance(MutableArrayRef<HostTensor> results);

private:
  SmallVector<TensorRef> inputs;
  SmallVector<std::pair<RankedTensorType, std::shared_ptr<const Storage>>, 1>
      carried;
};

/// Cuts a function into blocks, so that only one block's weights have to be
/// compiled, and so in memory, at a time. The cuts lie where the fewest tensors
/// cross, such as between the residual blocks of a transformer.
///
/// Each block takes the function's arguments, and then the results of the block
/// before it. The last block has the function's results. Each block computes
/// again whatever depends on no layer, such as sizes and masks.
class Blocks {
public:
  static constexpr int64_t kDefaultBytes = 128 << 20;

  /// A block ends at the first narrow cut after `bytes` of weights. A function
  /// whose state carries over from one call to the next stays whole.
  explicit Blocks(func::FuncOp function, int64_t bytes = kDefaultBytes);

  size_t size() const { return cuts.size() + 1; }
  bool isLast(size_t block) const { return block == cuts.size(); }
  FunctionCopy extract(size_t block) const;

  using ResultHandler =
      function_ref<LogicalResult(size_t call, ArrayRef<HostTensor> results)>;
  /// Compiles each block for the host and runs all `calls` through it, in
  /// order. Each call's results go to `handle`.
  LogicalResult run(MutableArrayRef<BlockCall> calls, KernelCache &cache,
                    ResultHandler handle) const;

private:
  struct Cut {
    /// How many of the `placed` ops come before the cut.
    size_t position;
    SmallVector<Value, 1> crossing;
  };

  func::FuncOp function;
  /// The ops that run in one block only, in order. The terminator is last.
  SetVector<Operation *> placed;
  std::vector<Cut> cuts;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_BLOCKS_H
