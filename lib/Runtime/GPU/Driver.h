//===- Driver.h - Calling a CUDA driver that is loaded late ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_GPU_DRIVER_H
#define QUANTOPT_LIB_RUNTIME_GPU_DRIVER_H

#include "Context.h"

typedef struct Launch Launch;

struct BackEnd {
  void *driver;
  /// The device, its primary context, and the module of kernels in that.
  int device, multiprocessors;
  void *primary, *kernels;
  void *stream;
  /// The latest of all launches to have been set up, and the ends of the queue.
  Launch *newest, *firstQueued, *lastQueued;
  /// Whether the queue so far is the one that its first launch last started.
  bool isRepeating;
  bool isPushed;
  /// Whether a copy may still be using the caller's memory.
  bool isCopying;
  char errorText[256];
};

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
typedef struct {
  void *function;
  unsigned grid[3], block[3], sharedBytes;
  void **parameters, **extra;
} KernelNode;

// The driver's functions, with `void *` for each of its handles and pointers.
// They are never linked against: `CALL_DRIVER` takes only their types.
int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuGetErrorString(int error, const char **text);
int cuCtxGetCurrent(void **context);
int cuCtxGetDevice(int *device);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuModuleLoadData(void **module, const void *image);
int cuModuleUnload(void *module);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuFuncSetAttribute(void *function, int attribute, int value);
int cuLaunchKernel(void *function, unsigned gridX, unsigned gridY,
                   unsigned gridZ, unsigned blockX, unsigned blockY,
                   unsigned blockZ, unsigned sharedBytes, void *stream,
                   void **parameters, void **extra);
int cuGraphCreate(void **graph, unsigned flags);
int cuGraphAddKernelNode(void **node, void *graph, void *const *dependencies,
                         uint64_t numDependencies, const KernelNode *kernel);
int cuGraphInstantiate_v2(void **executable, void *graph, void **errorNode,
                          char *log, uint64_t logBytes);
int cuGraphExecKernelNodeSetParams(void *executable, void *node,
                                   const KernelNode *kernel);
int cuGraphLaunch(void *executable, void *stream);
int cuGraphExecDestroy(void *executable);
int cuGraphDestroy(void *graph);
int cuMemAlloc_v2(void **memory, uint64_t bytes);
int cuMemFree_v2(void *memory);
int cuMemcpyAsync(void *to, const void *from, uint64_t bytes, void *stream);
int cuMemsetD8Async(void *memory, unsigned char value, uint64_t bytes,
                    void *stream);
int cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                           const void *pointer);
int cuStreamIsCapturing(void *stream, int *status);
int cuStreamSynchronize(void *stream);

enum {
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_MEMORYTYPE_DEVICE = 2,
  CU_POINTER_ATTRIBUTE_CONTEXT = 1,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
};

/// The driver is never unloaded.
void loadDriver(Context *context);
/// Returns null if the function is missing, or if there has been an error.
void *findInDriver(Context *context, const char *name);
void checkDriverResult(Context *context, const char *name, int result);

/// Calls a function of the driver, and records its failure. After an error it
/// does nothing, so a sequence of calls needs only one test at its end.
#define CALL_DRIVER(context, function, ...)                                    \
  do {                                                                         \
    typeof(function) *found = findInDriver(context, #function);                \
    if (found)                                                                 \
      checkDriverResult(context, #function, found(__VA_ARGS__));               \
  } while (false)

/// Formats the error of the current call.
#define SET_ERROR(context, ...)                                                \
  do {                                                                         \
    char *text = (context)->backEnd->errorText;                                \
    snprintf(text, sizeof((context)->backEnd->errorText), __VA_ARGS__);        \
    (context)->error = text;                                                   \
  } while (false)

#endif // QUANTOPT_LIB_RUNTIME_GPU_DRIVER_H
