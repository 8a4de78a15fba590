//===- Batch.h - Calls that read the weights together -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_BATCH_H
#define QUANTOPT_LIB_RUNTIME_CPU_BATCH_H

// Each call of a batch is a coroutine, with the state and the scratch memory of
// its own context. It runs alone up to a layer, and waits there. Once all calls
// wait, one of them leads: it runs the layer on the rows of all that wait at
// the same layer, and hands each its rows of the result. Generated code does
// this:
//
//   quantopt_offer_rows for each input and result that has rows
//   rows = quantopt_meet
//   quantopt_get_rows for each of those tensors
//   the layer's kernel, on so many rows
//   quantopt_part
//
// Outside of a batch, those calls give back what they are given.

#include "Context.h"

#include <ucontext.h>

/// `ucontext_t` is larger on AArch64 than on x86-64, but starts alike.
typedef union {
  ucontext_t registers;
  alignas(16) char bytes[4608];
} Coroutine;

/// One tensor of the layer that a call has reached.
typedef struct {
  char *own;
  /// In the leader, the rows of all calls.
  char *pooled;
  int64_t rowBytes;
} Rows;

typedef enum { kReady, kWaiting, kDone } Progress;

typedef struct Batch Batch;

/// A context's part in a batch.
typedef struct {
  /// Null outside of a batch.
  Batch *batch;
  /// The arguments of the call, which end with its status.
  int64_t *words;
  Progress progress;
  bool isLeader;
  /// The layers are numbered in the order in which they run.
  int64_t layer, numRows, numInputs, numTensors;
  Rows tensors[kMaxPooledTensors];
  Coroutine coroutine;
  /// The context keeps these for its next batch.
  char *stack, *pool;
  int64_t poolBytes;
} Member;

void releaseMember(Member *member);

#endif // QUANTOPT_LIB_RUNTIME_CPU_BATCH_H
