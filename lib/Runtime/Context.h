//===- Context.h - What a compiled model keeps between calls --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CONTEXT_H
#define QUANTOPT_LIB_RUNTIME_CONTEXT_H

// The runtime joins every compiled module, which makes the JIT, object files
// and libraries the same code. It is compiled once, to IR without a target, so
// it may use only what x86-64 and AArch64 lay out alike.
//
// Generated code calls the functions whose names start with `quantopt_`. Those
// that start with `model_` are exported, under the model's own name, and so
// nothing in the runtime may call them.

#include "StateKind.h"

#include <stdbool.h>
#include <stdint.h>

/// The compiler defines this, once it has assigned all slots.
extern const int64_t quantopt_num_slots;

/// State lies in rows, and the first `filled` entries of each row hold values.
/// A cache has a row for each index of the axes before the one that grows. Any
/// other state is one row of one entry.
typedef struct {
  int64_t filled;
  StateKind kind;
  int64_t numRows, rowBytes, entryBytes;
} State;

/// A pointer that generated code finds by its number.
typedef struct {
  void *pointer;
  /// The bytes there, if the slot owns them, and otherwise 0.
  uint64_t capacity;
  /// All zeros, unless a call has opened the slot as state.
  State state;
} Slot;

/// The state of the CPU's or the GPU's half of the runtime.
typedef struct BackEnd BackEnd;

typedef struct {
  /// The first error of the current call, or null.
  const char *_Atomic error;
  BackEnd *backEnd;
  Slot slots[];
} Context;

Context *createContext(int threads);
void destroyContext(Context *context);
bool quantopt_is_ok(Context *context);
void quantopt_clear_error(Context *context);
/// Gives at least `bytes` in a slot, or null if memory runs out. A slot only
/// grows, so calls allocate nothing once their sizes have been seen.
void *quantopt_scratch(Context *context, int64_t slot, uint64_t bytes);
void releaseSlot(Context *context, Slot *slot);
void releaseAllSlots(Context *context);
void resetState(Context *context);
/// Gives `to` the state of `from`, whose sequence starts with the same `common`
/// entries. Returns false if memory runs out.
bool copyState(Context *to, const Context *from, int64_t common);

// Each back end defines these.

/// Returns null if memory runs out. Otherwise `free` releases the result.
BackEnd *createBackEnd(int threads);
void stopBackEnd(Context *context);
/// Memory that kernels can use.
void *allocateMemory(Context *context, uint64_t bytes);
void releaseMemory(Context *context, void *memory);
/// Gives the new context `copy` the threads or the device of `original`. Until
/// `endFork`, it can allocate memory and copy to that from the original's.
void beginFork(Context *copy, const Context *original);
void copyMemory(Context *context, void *to, const void *from, uint64_t bytes);
void endFork(Context *copy);
/// Cleans up after a call that has failed.
void abandonCall(Context *context);

#endif // QUANTOPT_LIB_RUNTIME_CONTEXT_H
