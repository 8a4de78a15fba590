//===- Executable.h - Running a module in this process --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_EXECUTABLE_H
#define QUANTOPT_EXECUTION_EXECUTABLE_H

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/Execution/KernelCache.h"
#include "QuantOpt/Numerics/Histogram.h"
#include "QuantOpt/Support/Storage.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>

#include <deque>

namespace mlir::quantopt {

/// Borrowed row-major elements, of the type of the port that they are for.
struct TensorRef {
  const void *data;
  ArrayRef<int64_t> shape;
};

StringRef getBytes(TensorRef tensor, const Port &port);

/// Reports an input whose shape does not fit its port.
llvm::Error checkShapes(const EntryPoint &entry, ArrayRef<TensorRef> inputs);

/// A row-major tensor in the host's memory.
struct HostTensor {
  /// Static.
  RankedTensorType type;
  std::unique_ptr<llvm::WritableMemoryBuffer> buffer;

  /// The elements are not initialized.
  static llvm::Expected<HostTensor> allocate(RankedTensorType type);
  MutableArrayRef<char> getBytes() const { return buffer->getBuffer(); }
  TensorRef getRef() const { return {getBytes().data(), type.getShape()}; }
};

/// Emits `error`, if it is one, as a diagnostic without a location.
LogicalResult diagnose(llvm::Error error, MLIRContext *context);

/// Gives the histogram for the tensor that a `quantopt.calibrate` names.
using Observer = function_ref<Histogram &(StringRef name)>;

/// What compiled code reports as it runs: the tensors of calibrate ops to a
/// session's observer, or its kernels to a `Profile`.
enum class Hooks : uint8_t { None, Observe, Profile };

/// A JIT-compiled module. It reads the module's resources in place, and borrows
/// their `Storage`. The MLIR context, which owns the types of its ports,
/// must outlive it.
class Executable {
public:
  /// Takes float, fake-quantized and integer modules, and leaves them as they
  /// are. A `cache` must outlive the result.
  static FailureOr<Executable> compile(ModuleOp module, StringRef target,
                                       Hooks hooks = Hooks::None,
                                       KernelCache *cache = nullptr);
  /// `name` must be that of an entry point.
  const EntryPoint &getEntryPoint(StringRef name) const;
  bool hasState() const { return interface.hasState; }
  bool carriesState() const { return interface.carriesState(); }

private:
  friend class Session;
  Executable() = default;
  Interface interface;
  std::shared_ptr<JIT> code;
  std::vector<std::shared_ptr<const void>> weights;
};

/// The state, the scratch memory and the threads for calls to an executable. A
/// session serves one call at a time, and several sessions run concurrently.
class Session {
public:
  /// With 0 threads, uses all cores.
  Session(const Executable &executable, int threads);
  /// Has a copy of the state of `original`, and as many threads. The executable
  /// must have state.
  explicit Session(const Session &original);
  Session &operator=(const Session &) = delete;
  ~Session();

  using Shapes = SmallVector<SmallVector<int64_t>, 1>;
  llvm::Expected<Shapes> getResultShapes(const EntryPoint &entry,
                                         ArrayRef<TensorRef> inputs);
  /// Writes the results to memory of those shapes.
  llvm::Error runInto(const EntryPoint &entry, ArrayRef<TensorRef> inputs,
                      ArrayRef<void *> results, Observer observer = nullptr);
  /// One call of a batch, with the operands of `runInto`.
  struct Call {
    Session *session;
    SmallVector<TensorRef> inputs;
    ArrayRef<void *> results;
  };
  /// Makes the `calls` on this session's threads, and reads the weights once
  /// for all. The executable must have caches, and be for a CPU.
  llvm::Error runBatch(const EntryPoint &entry, ArrayRef<Call> calls);
  /// Allocates the results too. Unlike the above, this uses the MLIR context.
  llvm::Expected<SmallVector<HostTensor>> run(const EntryPoint &entry,
                                              ArrayRef<TensorRef> inputs,
                                              Observer observer = nullptr);
  /// Gives the last results of a call back, for the next `run` to write into.
  void recycle(MutableArrayRef<HostTensor> spent);

  /// Puts the state back to how it started.
  void reset();
  /// Keeps the first `length` entries of each cache. The executable must have
  /// state.
  llvm::Error truncate(int64_t length);
  /// Takes the state of `other`, whose sequence starts with the same `common`
  /// entries. The executable must have state, and be for a CPU.
  llvm::Error copyState(const Session &other, int64_t common);
  /// False if memory ran out when the session was made.
  bool isValid() const { return context; }
  /// Runs one of a series of samples. State that carries over is reset only if
  /// the call fails on it.
  llvm::Expected<SmallVector<HostTensor>>
  runSample(const EntryPoint &entry, ArrayRef<TensorRef> inputs,
            Observer observer = nullptr);

private:
  /// Each argument points to the value to pass.
  llvm::Error call(StringRef symbol, SmallVector<void *> arguments);

  const Executable &executable;
  void *context = nullptr;
  std::deque<HostTensor> spare;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_EXECUTABLE_H
