//===- Context.c - Contexts, their errors and their memory ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <stdatomic.h>
#include <stdlib.h>

Context *createContext(int threads) {
  Context *context =
      calloc(1, sizeof(Context) + quantopt_num_slots * sizeof(Slot));
  if (context && (context->backEnd = createBackEnd(threads)))
    return context;
  free(context);
  return NULL;
}

void destroyContext(Context *context) {
  if (!context)
    return;
  stopBackEnd(context);
  free(context->backEnd);
  free(context);
}

Context *model_create(int threads) { return createContext(threads); }

void model_destroy(Context *context) { destroyContext(context); }

const char *model_error(Context *context) { return context->error; }

bool quantopt_is_ok(Context *context) { return !context->error; }

void quantopt_clear_error(Context *context) {
  atomic_store_explicit(&context->error, NULL, memory_order_relaxed);
}

/// Precedes each early return. Keeps the first message, from whichever thread.
[[gnu::noinline]] void quantopt_fail(Context *context, const char *message) {
  const char *none = NULL;
  atomic_compare_exchange_strong(&context->error, &none, message);
  abandonCall(context);
}

void releaseSlot(Context *context, Slot *slot) {
  if (slot->capacity > 0)
    releaseMemory(context, slot->pointer);
  *slot = (Slot){};
}

void releaseAllSlots(Context *context) {
  for (int64_t i = 0; i < quantopt_num_slots; ++i)
    releaseSlot(context, &context->slots[i]);
}

[[gnu::noinline]] void *quantopt_scratch(Context *context, int64_t number,
                                         uint64_t bytes) {
  constexpr uint64_t cacheLine = 64;
  Slot *slot = &context->slots[number];
  if (bytes < slot->capacity)
    return slot->pointer;
  releaseSlot(context, slot);
  if (bytes > INT64_MAX)
    return NULL;
  // Even an empty buffer gets an address.
  uint64_t capacity = (bytes / cacheLine + 1) * cacheLine;
  slot->pointer = allocateMemory(context, capacity);
  slot->capacity = slot->pointer ? capacity : 0;
  return slot->pointer;
}
