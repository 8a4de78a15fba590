//===- Emulator.h - Runs GPU kernels on the CPU, for tests ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TEST_EMULATOR_EMULATOR_H
#define QUANTOPT_TEST_EMULATOR_EMULATOR_H

// The emulator stands in for `libcuda.so.1`. It compiles the kernels' LLVM IR
// for the host, and supplies each NVVM instruction as the PTX manual describes
// it. That tests indexing, synchronization and the host code, but neither the
// PTX back end nor the hardware.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <deque>
#include <functional>
#include <map>
#include <vector>

namespace emulator {

/// Fills memory that nothing has written. Repeated, it is NaN as FP8 and `f32`.
inline constexpr int kPoison = 0xFF;

/// An asynchronous copy that has started. Zeros follow the `size` bytes that it
/// reads.
struct Copy {
  char *target;
  const char *source;
  uint64_t size, targetSize;
};

/// The `wgmma`s of four warps.
struct WarpGroup {
  using Registers = std::vector<std::vector<uint64_t>>;
  using Product = std::function<void(Registers &)>;

  /// The sums of each thread as the tensor cores have them, and as the threads
  /// last saw them. While they are being summed, threads see poison.
  Registers sums, seen;
  bool isFenced = false;
  std::vector<Product> uncommitted;
  std::deque<std::vector<Product>> committed;
};

/// An `mbarrier`. The copies that it tracks land only as its phase completes.
struct Barrier {
  uint64_t expected = 0, arrived = 0, phase = 0;
  int64_t pendingBytes = 0;
  std::vector<Copy> copies;
};

/// What the threads of a block share.
struct BlockState {
  uint32_t number = 0, numBlocks = 0;
  std::map<uint64_t, Barrier> barriers;
  std::map<uint32_t, WarpGroup> groups;
  /// The first thing that a thread did which the manual leaves undefined.
  const char *fault = nullptr;
};

struct Thread {
  uint32_t id = 0;
  BlockState *block = nullptr;
  /// Those of the current instruction, each in 64 bits.
  const uint64_t *operands = nullptr;
  uint64_t *results = nullptr;
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> committed;
};

struct Instruction {
  static constexpr int kWholeBlock = 0;
  static constexpr int kExit = -1;

  /// How many neighbouring threads must reach it, and then run it together.
  int width = 1;
  std::function<void(llvm::MutableArrayRef<Thread>)> run = nullptr;
  /// If this is set, a thread does nothing but wait until it holds.
  bool (*isReady)(const Thread &) = nullptr;
};

/// Finds the instruction for an intrinsic's name or for inline PTX.
llvm::Expected<Instruction> decode(llvm::StringRef text, size_t numOperands);

/// The part of that for `mma.sync` and `wgmma`.
std::optional<Instruction> decodeProduct(llvm::StringRef text,
                                         size_t numOperands);

/// What kernels call for each instruction.
void execute(const Instruction *instruction, const uint64_t *operands,
             uint64_t *results);

/// Starts at a multiple of its size, so that its offsets are its low bits.
inline constexpr size_t kSharedWindow = 1 << 18;
char *getSharedMemory();

struct Kernel {
  void (*entry)(void **parameters) = nullptr;
  std::vector<size_t> parameterBytes;
  unsigned threads = 0;
  unsigned maxSharedBytes = 48 << 10;
};

/// Runs the blocks one after another.
llvm::Error launch(const Kernel &kernel, unsigned blocks, unsigned sharedBytes,
                   void **parameters);

struct Module {
  /// Takes the text that `--quantopt-lower-to-gpu=ptx=false` gives.
  static llvm::Expected<std::shared_ptr<Module>> compile(llvm::StringRef text);

  std::deque<Instruction> instructions;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  llvm::StringMap<Kernel> kernels;
};

} // namespace emulator

#endif // QUANTOPT_TEST_EMULATOR_EMULATOR_H
