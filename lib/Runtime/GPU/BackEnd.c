//===- BackEnd.c - The GPU's half of the runtime --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver.h"
#include "Launches.h"

#include <stdio.h>
#include <stdlib.h>

/// `--quantopt-embed-ptx` defines this.
extern const char quantopt_ptx[];
/// The host defines this while it calibrates.
void quantopt_observe_table(const char *name, const uint64_t *table);

//===----------------------------------------------------------------------===//
// The life of a context
//===----------------------------------------------------------------------===//

BackEnd *createBackEnd(int) { return calloc(1, sizeof(BackEnd)); }

void model_set_stream(Context *context, void *stream) {
  context->backEnd->stream = stream;
}

/// An older driver would only say that it cannot compile the kernels.
static void checkDriver(Context *context, int target, int needed) {
  int version = 0;
  CALL_DRIVER(context, cuDriverGetVersion, &version);
  if (!context->error && version < needed)
    SET_ERROR(context,
              "target 'sm_%d' needs a driver for CUDA %d.%d or later, but this "
              "one is for %d.%d",
              target, needed / 1000, needed % 1000 / 10, version / 1000,
              version % 1000 / 10);
}

/// Takes the calling thread's device, or else the first, if its compute
/// capability lies in `[oldest, newest]`.
static void openDevice(Context *context, int oldest, int newest) {
  BackEnd *gpu = context->backEnd;
  void *current = NULL;
  CALL_DRIVER(context, cuInit, 0);
  CALL_DRIVER(context, cuCtxGetCurrent, &current);
  if (current)
    CALL_DRIVER(context, cuCtxGetDevice, &gpu->device);
  else
    CALL_DRIVER(context, cuDeviceGet, &gpu->device, 0);

  int major = 0, minor = 0;
  CALL_DRIVER(context, cuDeviceGetAttribute, &major,
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->device);
  CALL_DRIVER(context, cuDeviceGetAttribute, &minor,
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->device);
  int capability = 10 * major + minor;
  if (!context->error && (capability < oldest || capability > newest))
    SET_ERROR(context,
              "target 'sm_%d' cannot run on this GPU, which has compute "
              "capability %d.%d",
              oldest, major, minor);
  CALL_DRIVER(context, cuDeviceGetAttribute, &gpu->multiprocessors,
              CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device);
  CALL_DRIVER(context, cuDevicePrimaryCtxRetain, &gpu->primary, gpu->device);
}

static void pushPrimary(Context *context) {
  CALL_DRIVER(context, cuCtxPushCurrent_v2, context->backEnd->primary);
  context->backEnd->isPushed = !context->error;
}

static void popPrimary(Context *context) {
  void *popped;
  if (context->backEnd->isPushed)
    CALL_DRIVER(context, cuCtxPopCurrent_v2, &popped);
  context->backEnd->isPushed = false;
}

/// Starts a call. The first one opens the device and loads the kernels.
[[gnu::noinline]] void quantopt_enter(Context *context, int oldest, int newest,
                                      int cudaVersion) {
  BackEnd *gpu = context->backEnd;
  if (!gpu->primary) {
    loadDriver(context);
    checkDriver(context, oldest, cudaVersion);
    openDevice(context, oldest, newest);
  }
  pushPrimary(context);
  if (!gpu->kernels)
    CALL_DRIVER(context, cuModuleLoadData, &gpu->kernels, quantopt_ptx);
}

/// Waits for the stream if a copy may still be using the host's memory.
[[gnu::noinline]] void quantopt_wait(Context *context) {
  submitLaunches(context);
  if (context->backEnd->isCopying)
    CALL_DRIVER(context, cuStreamSynchronize, context->backEnd->stream);
  context->backEnd->isCopying = false;
}

/// Ends a call. Kernels that use only the device's memory run on.
[[gnu::noinline]] void quantopt_leave(Context *context) {
  quantopt_wait(context);
  if (!context->error)
    popPrimary(context);
}

/// An error keeps the driver from being called, so it is set aside meanwhile.
void abandonCall(Context *context) {
  const char *error = context->error;
  quantopt_clear_error(context);
  quantopt_wait(context);
  quantopt_clear_error(context);
  popPrimary(context);
  context->error = error;
}

/// The original's stream orders the copies after the original's kernels.
void beginFork(Context *copy, const Context *original) {
  BackEnd *gpu = copy->backEnd;
  gpu->stream = original->backEnd->stream;
  if (!original->backEnd->primary)
    return;
  gpu->driver = original->backEnd->driver;
  gpu->device = original->backEnd->device;
  gpu->multiprocessors = original->backEnd->multiprocessors;
  CALL_DRIVER(copy, cuDevicePrimaryCtxRetain, &gpu->primary, gpu->device);
  pushPrimary(copy);
}

void endFork(Context *copy) {
  quantopt_leave(copy);
  if (copy->error)
    abandonCall(copy);
}

void stopBackEnd(Context *context) {
  BackEnd *gpu = context->backEnd;
  if (!gpu->primary)
    return;
  quantopt_clear_error(context);
  pushPrimary(context);
  releaseLaunches(context);
  releaseAllSlots(context);
  if (gpu->kernels)
    CALL_DRIVER(context, cuModuleUnload, gpu->kernels);
  quantopt_clear_error(context);
  popPrimary(context);
  CALL_DRIVER(context, cuDevicePrimaryCtxRelease_v2, gpu->device);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

void *allocateMemory(Context *context, uint64_t bytes) {
  void *memory = NULL;
  CALL_DRIVER(context, cuMemAlloc_v2, &memory, bytes);
  return context->error ? NULL : memory;
}

void releaseMemory(Context *context, void *memory) {
  submitLaunches(context);
  CALL_DRIVER(context, cuMemFree_v2, memory);
}

/// Copies in any direction, in the order of the stream.
[[gnu::noinline]] void quantopt_copy(Context *context, void *to,
                                     const void *from, uint64_t bytes) {
  if (bytes == 0 || to == from)
    return;
  submitLaunches(context);
  CALL_DRIVER(context, cuMemcpyAsync, to, from, bytes,
              context->backEnd->stream);
  context->backEnd->isCopying = true;
}

void copyMemory(Context *context, void *to, const void *from, uint64_t bytes) {
  quantopt_copy(context, to, from, bytes);
}

/// Whether `pointer` is in the memory of the kernels' own device.
static bool isOnDevice(Context *context, const void *pointer) {
  int type = 0, device = 0;
  void *owner = NULL;
  int attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                      CU_POINTER_ATTRIBUTE_CONTEXT};
  void *values[] = {&type, &device, &owner};
  // Unlike `cuPointerGetAttribute`, this accepts memory that the driver does
  // not know.
  CALL_DRIVER(context, cuPointerGetAttributes, 3, attributes, values, pointer);
  if (type != CU_MEMORYTYPE_DEVICE || device != context->backEnd->device)
    return false;
  // Memory from a pool, or mapped by hand, belongs to no context.
  if (owner && owner != context->backEnd->primary)
    context->error = "a buffer belongs to another CUDA context; allocate it in "
                     "the device's primary context, as the CUDA runtime does";
  return true;
}

/// Kernels use a caller's buffer in place if it is on their device and aligned
/// to 16 bytes. Otherwise this gives them a slot.
[[gnu::noinline]] void *quantopt_map(Context *context, int64_t slot,
                                     void *pointer, uint64_t bytes) {
  if (pointer && isOnDevice(context, pointer) && (uintptr_t)pointer % 16 == 0)
    return pointer;
  return quantopt_scratch(context, slot, bytes);
}

/// Copies a constant to its slot, once.
[[gnu::noinline]] void *quantopt_upload(Context *context, int64_t number,
                                        const void *constant, uint64_t bytes) {
  Slot *slot = &context->slots[number];
  if (slot->pointer)
    return slot->pointer;
  quantopt_copy(context, quantopt_scratch(context, number, bytes), constant,
                bytes);
  const char *error = context->error;
  if (error) {
    // The next call must not take the slot for filled.
    quantopt_clear_error(context);
    releaseSlot(context, slot);
    context->error = error;
  }
  return slot->pointer;
}

[[gnu::noinline]] void *quantopt_zeros(Context *context, int64_t slot,
                                       uint64_t bytes) {
  void *memory = quantopt_scratch(context, slot, bytes);
  submitLaunches(context);
  CALL_DRIVER(context, cuMemsetD8Async, memory, 0, bytes,
              context->backEnd->stream);
  return memory;
}

/// Shows the host's observer a table of counts.
[[gnu::noinline]] void quantopt_report(Context *context, const char *name,
                                       const void *table, uint64_t bytes) {
  uint64_t *copy = malloc(bytes);
  if (!copy)
    context->error = "out of memory";
  quantopt_copy(context, copy, table, bytes);
  quantopt_wait(context);
  if (!context->error)
    quantopt_observe_table(name, copy);
  free(copy);
}
