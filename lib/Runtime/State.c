//===- State.c - Resetting, truncating and copying a context's state ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <stddef.h>

/// Records the layout of the state in a slot, and returns how much is filled.
[[gnu::noinline]] int64_t quantopt_open_state(Context *context, int64_t slot,
                                              int64_t kind, int64_t numRows,
                                              int64_t rowBytes,
                                              int64_t entryBytes) {
  State *state = &context->slots[slot].state;
  *state = (State){state->filled, kind, numRows, rowBytes, entryBytes};
  return state->filled;
}

void quantopt_set_filled(Context *context, int64_t slot, int64_t filled) {
  context->slots[slot].state.filled = filled;
}

void resetState(Context *context) {
  for (int64_t i = 0; i < quantopt_num_slots; ++i)
    context->slots[i].state.filled = 0;
}

void model_reset(Context *context) { resetState(context); }

/// Returns why the state cannot go back to `length`, or null if it can.
static const char *checkTruncation(const Context *context, int64_t length) {
  int64_t held = -1;
  bool hasOverwritten = false;
  for (int64_t i = 0; i < quantopt_num_slots; ++i) {
    State state = context->slots[i].state;
    hasOverwritten |= state.kind == kOverwrittenState && state.filled > 0;
    if (state.kind != kSequenceState)
      continue;
    if (held >= 0 && held != state.filled)
      return "cannot truncate: the caches have different lengths";
    held = state.filled;
  }
  if (hasOverwritten && length != held)
    return "cannot truncate: state of a fixed shape cannot go back; reset, or "
           "go on from a fork that was made earlier";
  if (length < 0 || length > held)
    return "cannot truncate: the length is negative, or more than the caches "
           "hold";
  return NULL;
}

int model_truncate(Context *context, int64_t length) {
  context->error = length == 0 ? NULL : checkTruncation(context, length);
  if (context->error)
    return kStatusInvalidInput;
  if (length == 0)
    resetState(context);
  for (int64_t i = 0; i < quantopt_num_slots; ++i)
    if (context->slots[i].state.kind == kSequenceState)
      context->slots[i].state.filled = length;
  return kStatusOk;
}

/// Copies only what is filled, so that the rest of a cache stays untouched.
static bool copySlot(Context *to, int64_t number, const Slot *source,
                     int64_t first) {
  State state = source->state;
  if (state.filled > first) {
    char *memory = quantopt_scratch(to, number, state.numRows * state.rowBytes);
    if (!memory)
      return false;
    for (int64_t row = 0; row < state.numRows; ++row) {
      int64_t offset = row * state.rowBytes + first * state.entryBytes;
      copyMemory(to, memory + offset, (const char *)source->pointer + offset,
                 (state.filled - first) * state.entryBytes);
    }
  }
  to->slots[number].state = state;
  return true;
}

bool copyState(Context *to, const Context *from, int64_t common) {
  for (int64_t i = 0; i < quantopt_num_slots; ++i) {
    StateKind kind = from->slots[i].state.kind;
    if (!(kind == kKeptState && common > 0) &&
        !copySlot(to, i, &from->slots[i], kind == kSequenceState ? common : 0))
      return false;
  }
  return true;
}

Context *model_fork(const Context *context) {
  Context *copy = createContext(/*threads=*/1);
  if (!copy)
    return NULL;
  beginFork(copy, context);
  bool isCopied = copyState(copy, context, /*common=*/0);
  endFork(copy);
  if (isCopied && quantopt_is_ok(copy))
    return copy;
  destroyContext(copy);
  return NULL;
}
