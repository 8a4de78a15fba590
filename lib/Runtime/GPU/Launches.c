//===- Launches.c - Queueing kernels, and replaying them as graphs --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Launching a small kernel takes longer than running it. So launches wait in a
// queue until the stream is needed for something else. If the same kernels come
// in the same order a second time, they become a CUDA graph, which is one
// launch. The nodes whose sizes or buffers have changed are updated in place.

#include "Launches.h"
#include "Driver.h"

#include <stdlib.h>
#include <string.h>

/// One place in the generated code that launches a kernel.
struct Launch {
  KernelNode kernel;
  /// The first launch of the queue that this one was last in, and the one after
  /// this one.
  Launch *first, *next;
  Launch *older;
  bool isQueued;
  /// Whether `node` has other values than `kernel`.
  bool isStale;
  void *node;
  /// Only the first launch of a queue has these.
  void *graph, *executable;
  /// The addresses of the parameters, and then their values.
  void *parameters[];
};

int64_t quantopt_count_multiprocessors(Context *context) {
  return context->backEnd->multiprocessors;
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

static void dropGraph(Context *context, Launch *first) {
  if (first->executable)
    CALL_DRIVER(context, cuGraphExecDestroy, first->executable);
  if (first->graph)
    CALL_DRIVER(context, cuGraphDestroy, first->graph);
  first->graph = first->executable = NULL;
}

static void buildGraph(Context *context, Launch *first) {
  // An earlier attempt may have failed halfway.
  dropGraph(context, first);
  CALL_DRIVER(context, cuGraphCreate, &first->graph, 0);
  void *previous = NULL;
  for (Launch *launch = first; launch; launch = launch->next) {
    CALL_DRIVER(context, cuGraphAddKernelNode, &launch->node, first->graph,
                previous ? &previous : NULL, previous != NULL, &launch->kernel);
    previous = launch->node;
    launch->isStale = false;
  }
  CALL_DRIVER(context, cuGraphInstantiate_v2, &first->executable, first->graph,
              NULL, NULL, 0);
}

static void replay(Context *context, Launch *first) {
  if (!first->executable)
    buildGraph(context, first);
  for (Launch *launch = first; launch; launch = launch->next) {
    if (!launch->isStale)
      continue;
    CALL_DRIVER(context, cuGraphExecKernelNodeSetParams, first->executable,
                launch->node, &launch->kernel);
    launch->isStale = context->error != NULL;
  }
  CALL_DRIVER(context, cuGraphLaunch, first->executable,
              context->backEnd->stream);
}

//===----------------------------------------------------------------------===//
// The queue
//===----------------------------------------------------------------------===//

/// A caller that captures the stream is building a graph of its own.
static bool isCapturing(Context *context) {
  int status = 0;
  CALL_DRIVER(context, cuStreamIsCapturing, context->backEnd->stream, &status);
  return status != 0;
}

void submitLaunches(Context *context) {
  BackEnd *gpu = context->backEnd;
  Launch *first = gpu->firstQueued;
  if (!first || context->error)
    return;
  bool repeats = gpu->isRepeating && !gpu->lastQueued->next;
  gpu->lastQueued->next = NULL;
  gpu->firstQueued = gpu->lastQueued = NULL;
  for (Launch *launch = first; launch; launch = launch->next)
    launch->isQueued = false;

  if (!repeats)
    dropGraph(context, first);
  else if (first->next && !isCapturing(context))
    return replay(context, first);
  for (Launch *launch = first; launch; launch = launch->next) {
    KernelNode *kernel = &launch->kernel;
    CALL_DRIVER(context, cuLaunchKernel, kernel->function, kernel->grid[0], 1,
                1, kernel->block[0], 1, 1, kernel->sharedBytes, gpu->stream,
                kernel->parameters, NULL);
  }
}

static void enqueue(BackEnd *gpu, Launch *launch) {
  if (gpu->firstQueued) {
    gpu->isRepeating &= gpu->lastQueued->next == launch;
    gpu->lastQueued->next = launch;
  } else {
    gpu->firstQueued = launch;
    gpu->isRepeating = true;
  }
  gpu->isRepeating &= launch->first == gpu->firstQueued;
  launch->first = gpu->firstQueued;
  launch->isQueued = true;
  gpu->lastQueued = launch;
}

static Launch *createLaunch(Context *context, const char *name,
                            unsigned numThreads, int sharedBytes,
                            char **parameters, int64_t numParameters) {
  void *function = NULL;
  CALL_DRIVER(context, cuModuleGetFunction, &function,
              context->backEnd->kernels, name);
  // The limit starts at 48 KB.
  CALL_DRIVER(context, cuFuncSetAttribute, function,
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes);
  if (context->error)
    return NULL;
  Launch *launch = calloc(1, sizeof(Launch) + numParameters * sizeof(void *) +
                                 (parameters[numParameters] - parameters[0]));
  if (!launch) {
    context->error = "out of memory";
    return NULL;
  }
  char *values = (char *)(launch->parameters + numParameters);
  for (int64_t i = 0; i < numParameters; ++i)
    launch->parameters[i] = values + (parameters[i] - parameters[0]);
  launch->kernel =
      (KernelNode){function,    {0, 1, 1},          {numThreads, 1, 1},
                   sharedBytes, launch->parameters, NULL};
  launch->older = context->backEnd->newest;
  return context->backEnd->newest = launch;
}

/// The parameters are the fields of one struct, whose end follows their
/// addresses. The slot keeps the `Launch`.
[[gnu::noinline]] void quantopt_launch(Context *context, int64_t slot,
                                       const char *name, uint64_t numBlocks,
                                       uint64_t numThreads, int sharedBytes,
                                       char **parameters,
                                       int64_t numParameters) {
  Launch *launch = context->slots[slot].pointer;
  if (!launch)
    context->slots[slot].pointer = launch = createLaunch(
        context, name, numThreads, sharedBytes, parameters, numParameters);
  // A loop on the host has come round.
  if (launch && launch->isQueued)
    submitLaunches(context);
  if (!launch || context->error || numBlocks == 0)
    return;

  // Too many blocks stay too many, so that the driver refuses them.
  unsigned blocks = numBlocks < UINT32_MAX ? numBlocks : UINT32_MAX;
  void *values = launch->parameters + numParameters;
  size_t bytes = parameters[numParameters] - parameters[0];
  launch->isStale |= launch->kernel.grid[0] != blocks ||
                     memcmp(values, parameters[0], bytes) != 0;
  launch->kernel.grid[0] = blocks;
  memcpy(values, parameters[0], bytes);
  enqueue(context->backEnd, launch);
}

void releaseLaunches(Context *context) {
  for (Launch *launch; (launch = context->backEnd->newest);) {
    context->backEnd->newest = launch->older;
    dropGraph(context, launch);
    free(launch);
  }
}
