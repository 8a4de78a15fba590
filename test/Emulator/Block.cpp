//===- Block.cpp - The threads of a block, as fibers ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A warp runs for as long as it can before the next one starts, which is the
// schedule that shows a missing barrier.

#include "Emulator.h"

#include <cstring>
#include <sys/mman.h>
#include <ucontext.h>

using namespace emulator;

static constexpr size_t kStackBytes = 256 << 10;
static constexpr size_t kMaxThreads = 1024;

namespace {

struct Fiber {
  ucontext_t context;
  /// Null if it can run.
  const Instruction *waitsAt = nullptr;
};

struct Block {
  bool release(unsigned thread);
  llvm::Error run(BlockState &state);
  /// Runs each thread that can, and tells whether there was one.
  bool sweep();

  const Kernel &kernel;
  void **parameters;
  std::vector<Thread> threads;
  std::vector<Fiber> fibers;
  ucontext_t scheduler = {};
  unsigned current = 0;
};

} // namespace

static Block *running;
static const Instruction kEnd = {Instruction::kExit};

static char *reserve(size_t bytes) {
  return static_cast<char *>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

char *emulator::getSharedMemory() {
  static char *const memory = reserve(2 * kSharedWindow);
  return memory + llvm::offsetToAlignedAddr(memory, llvm::Align(kSharedWindow));
}

void emulator::execute(const Instruction *instruction, const uint64_t *operands,
                       uint64_t *results) {
  Thread &thread = running->threads[running->current];
  thread.operands = operands;
  thread.results = results;
  if (instruction->width == 1 && !instruction->isReady)
    return instruction->run(thread);
  Fiber &fiber = running->fibers[running->current];
  fiber.waitsAt = instruction;
  swapcontext(&fiber.context, &running->scheduler);
}

/// Runs the instruction that `thread` waits at, if it is the last to arrive,
/// and goes back to the first thread that this sets free.
bool Block::release(unsigned thread) {
  const Instruction *instruction = fibers[thread].waitsAt;
  if (instruction->width == Instruction::kExit || instruction->isReady)
    return false;
  size_t width = instruction->width == Instruction::kWholeBlock
                     ? fibers.size()
                     : instruction->width;
  size_t first = thread / width * width;
  if (first + width > fibers.size())
    return false;
  auto group = llvm::MutableArrayRef(fibers).slice(first, width);
  for (const Fiber &fiber : llvm::reverse(group))
    if (fiber.waitsAt != instruction)
      return false;
  instruction->run(llvm::MutableArrayRef(threads).slice(first, width));
  for (Fiber &fiber : group)
    fiber.waitsAt = nullptr;
  current = first;
  return true;
}

bool Block::sweep() {
  bool hasRun = false;
  for (current = 0; current < fibers.size();) {
    const Instruction *&waitsAt = fibers[current].waitsAt;
    if (waitsAt && waitsAt->isReady && waitsAt->isReady(threads[current]))
      waitsAt = nullptr;
    if (!waitsAt) {
      hasRun = true;
      swapcontext(&scheduler, &fibers[current].context);
      if (release(current))
        continue;
    }
    ++current;
  }
  return hasRun;
}

llvm::Error Block::run(BlockState &state) {
  static char *const stacks = reserve(kMaxThreads * kStackBytes);
  for (unsigned id = 0; id < threads.size(); ++id) {
    threads[id] = {};
    threads[id].id = id;
    threads[id].block = &state;
    fibers[id].waitsAt = nullptr;
    ucontext_t &context = fibers[id].context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + id * kStackBytes;
    context.uc_stack.ss_size = kStackBytes;
    makecontext(
        &context,
        [] {
          running->kernel.entry(running->parameters);
          execute(&kEnd, nullptr, nullptr);
        },
        0);
  }
  while (sweep())
    if (state.fault)
      return llvm::createStringError(state.fault);
  for (const Fiber &fiber : fibers)
    if (fiber.waitsAt->width != Instruction::kExit)
      return llvm::createStringError("threads wait at different instructions");
  return llvm::Error::success();
}

llvm::Error emulator::launch(const Kernel &kernel, unsigned blocks,
                             unsigned sharedBytes, void **parameters) {
  // What lies past the requested size faults, to the nearest page.
  char *shared = getSharedMemory();
  mprotect(shared, kSharedWindow, PROT_NONE);
  mprotect(shared, sharedBytes, PROT_READ | PROT_WRITE);
  Block block{kernel, parameters, std::vector<Thread>(kernel.threads),
              std::vector<Fiber>(kernel.threads)};
  running = &block;
  llvm::scope_exit forget([] { running = nullptr; });
  for (unsigned number = 0; number < blocks; ++number) {
    std::memset(shared, kPoison, sharedBytes);
    BlockState state;
    state.number = number;
    state.numBlocks = blocks;
    if (llvm::Error error = block.run(state))
      return error;
  }
  return llvm::Error::success();
}
