//===- Batch.c - Calls that read the weights together ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackEnd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/// Eight times the stack that a call is promised to need at most, and a guard
/// of the largest page on either architecture.
static constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 64 << 10;
/// A call with more rows spends little of a layer's time on reading weights.
static constexpr int64_t kMaxPooledRows = 64;

/// Calls an entry point with the arguments in `words`.
typedef int32_t (*Caller)(const int64_t *words);

struct Batch {
  Caller call;
  /// A row of words for each call. It starts with the context.
  int64_t *words, numCalls, numWords;
  /// Owns the pool.
  Member *host;
  Coroutine scheduler;
};

static Context *getContext(const Batch *batch, int64_t call) {
  return *(Context **)&batch->words[call * batch->numWords];
}

static Member *getMember(const Batch *batch, int64_t call) {
  return &getContext(batch, call)->backEnd->member;
}

void releaseMember(Member *member) {
  if (member->stack)
    munmap(member->stack, kStackBytes);
  free(member->pool);
}

//===----------------------------------------------------------------------===//
// Scheduling
//===----------------------------------------------------------------------===//

/// A coroutine takes only integers of 32 bits.
static void runMember(uint32_t high, uint32_t low) {
  Member *member = (Member *)((uintptr_t)high << 32 | low);
  Batch *batch = member->batch;
  *(int32_t *)&member->words[batch->numWords - 1] = batch->call(member->words);
  member->progress = kDone;
}

static bool reserveStack(Member *member) {
  if (member->stack)
    return true;
  char *stack = mmap(NULL, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED)
    return false;
  mprotect(stack, kGuardBytes, PROT_NONE);
  member->stack = stack;
  return true;
}

[[gnu::noinline]] static void join(Batch *batch, int64_t call) {
  Member *member = getMember(batch, call);
  member->batch = batch;
  member->words = &batch->words[call * batch->numWords];
  member->progress = kReady;
  ucontext_t *registers = &member->coroutine.registers;
  getcontext(registers);
  registers->uc_link = &batch->scheduler.registers;
  registers->uc_stack.ss_sp = member->stack;
  registers->uc_stack.ss_size = kStackBytes;
  makecontext(registers, (void (*)())runMember, 2,
              (uint32_t)((uintptr_t)member >> 32), (uint32_t)(uintptr_t)member);
}

/// A call that can go on, or else one that waits at the earliest layer. Calls
/// skip the layers for which they have no rows, so they may wait at several.
static Member *chooseNext(const Batch *batch) {
  Member *earliest = NULL;
  for (int64_t call = 0; call < batch->numCalls; ++call) {
    Member *member = getMember(batch, call);
    if (member->progress == kReady)
      return member;
    if (member->progress == kWaiting &&
        (!earliest || member->layer < earliest->layer))
      earliest = member;
  }
  return earliest;
}

static int32_t refuse(Context *host, int32_t status, const char *message) {
  host->error = message;
  return status;
}

/// Runs `numCalls` calls on the threads of `host`, and returns the first status
/// that is a failure.
[[gnu::noinline]] int32_t quantopt_run_batch(Context *host, int64_t *words,
                                             int64_t numCalls, int64_t numWords,
                                             Caller call) {
  Batch batch = {call, words, numCalls, numWords, &host->backEnd->member, {}};
  for (int64_t i = 0; i < numCalls; ++i) {
    if (!reserveStack(getMember(&batch, i)))
      return refuse(host, kStatusOutOfMemory, "out of memory");
    for (int64_t other = 0; other < i; ++other)
      if (getContext(&batch, other) == getContext(&batch, i))
        return refuse(host, kStatusInvalidInput,
                      "two calls of the batch have the same context");
  }
  for (int64_t i = 0; i < numCalls; ++i) {
    join(&batch, i);
    getContext(&batch, i)->backEnd->team = host->backEnd->team;
  }
  for (Member *next; (next = chooseNext(&batch));)
    swapcontext(&batch.scheduler.registers, &next->coroutine.registers);

  int32_t first = kStatusOk;
  const char *message = NULL;
  for (int64_t i = 0; i < numCalls; ++i) {
    Context *context = getContext(&batch, i);
    context->backEnd->team = &context->backEnd->ownTeam;
    context->backEnd->member.batch = NULL;
    if (first == kStatusOk) {
      first = *(int32_t *)&words[(i + 1) * numWords - 1];
      message = context->error;
    }
  }
  return refuse(host, first, message);
}

//===----------------------------------------------------------------------===//
// Pooling rows
//===----------------------------------------------------------------------===//

static bool waitsWith(const Member *member, const Member *leader) {
  return member->progress == kWaiting && member->layer == leader->layer;
}

/// Gives each tensor of the `leader` room for `numRows` in the batch's pool.
static bool reservePool(Member *leader, int64_t numRows) {
  int64_t offsets[kMaxPooledTensors], bytes = 0;
  for (int64_t i = 0; i < leader->numTensors; ++i) {
    offsets[i] = bytes;
    bytes +=
        (numRows * leader->tensors[i].rowBytes / kCacheLine + 1) * kCacheLine;
  }
  Member *host = leader->batch->host;
  if (bytes > host->poolBytes) {
    free(host->pool);
    host->pool = aligned_alloc(kCacheLine, bytes);
    host->poolBytes = host->pool ? bytes : 0;
  }
  for (int64_t i = 0; host->pool && i < leader->numTensors; ++i)
    leader->tensors[i].pooled = host->pool + offsets[i];
  return host->pool;
}

/// Copies the inputs of all calls that wait with the `leader` into the pool, or
/// their results out of it, which lets those calls go on.
static void exchangeRows(Member *leader, bool areResults) {
  int64_t begin = areResults ? leader->numInputs : 0;
  int64_t end = areResults ? leader->numTensors : leader->numInputs;
  for (int64_t call = 0, row = 0; call < leader->batch->numCalls; ++call) {
    Member *member = getMember(leader->batch, call);
    if (!waitsWith(member, leader))
      continue;
    for (int64_t i = begin; i < end; ++i) {
      Rows rows = member->tensors[i];
      char *pooled = leader->tensors[i].pooled + row * rows.rowBytes;
      memcpy(areResults ? rows.own : pooled, areResults ? pooled : rows.own,
             member->numRows * rows.rowBytes);
    }
    row += member->numRows;
    member->progress = areResults ? kReady : kWaiting;
  }
}

/// The inputs have the first numbers, and the results the rest.
[[gnu::noinline]] void quantopt_offer_rows(Context *context, int64_t number,
                                           char *own, int64_t rowBytes) {
  context->backEnd->member.tensors[number] = (Rows){own, NULL, rowBytes};
}

/// Returns how many rows the layer is to run on: none if another call has run
/// it. A leader that fails leaves the others waiting, and one of them leads.
[[gnu::noinline]] int64_t quantopt_meet(Context *context, int64_t layer,
                                        int64_t numRows, int64_t numInputs,
                                        int64_t numTensors) {
  Member *member = &context->backEnd->member;
  Batch *batch = member->batch;
  member->isLeader = false;
  if (!batch || numRows == 0 || numRows > kMaxPooledRows)
    return numRows;
  member->layer = layer;
  member->numRows = numRows;
  member->numInputs = numInputs;
  member->numTensors = numTensors;
  member->progress = kWaiting;
  swapcontext(&member->coroutine.registers, &batch->scheduler.registers);
  if (member->progress == kReady)
    return 0;

  int64_t total = 0;
  for (int64_t call = 0; call < batch->numCalls; ++call)
    if (waitsWith(getMember(batch, call), member))
      total += getMember(batch, call)->numRows;
  if (total == numRows || !reservePool(member, total)) {
    member->progress = kReady;
    return numRows;
  }
  member->isLeader = true;
  exchangeRows(member, /*areResults=*/false);
  return total;
}

/// Passing `own` again shows the compiler that the result may point there.
[[gnu::noinline]] char *quantopt_get_rows(Context *context, int64_t number,
                                          char *own) {
  Member *member = &context->backEnd->member;
  return member->isLeader ? member->tensors[number].pooled : own;
}

[[gnu::noinline]] void quantopt_part(Context *context) {
  if (context->backEnd->member.isLeader)
    exchangeRows(&context->backEnd->member, /*areResults=*/true);
}

//===----------------------------------------------------------------------===//
// Following another context
//===----------------------------------------------------------------------===//

int model_copy_state(Context *to, const Context *from, int64_t common) {
  for (int64_t i = 0; i < quantopt_num_slots; ++i) {
    State source = from->slots[i].state, target = to->slots[i].state;
    if (common < 0 ||
        ((source.kind == kSequenceState || target.kind == kSequenceState) &&
         (common > source.filled || common > target.filled)))
      return refuse(to, kStatusInvalidInput,
                    "cannot copy the state: the common length is negative, or "
                    "more than a cache holds");
  }
  to->error = NULL;
  if (to == from || copyState(to, from, common))
    return kStatusOk;
  resetState(to);
  return refuse(to, kStatusOutOfMemory, "out of memory");
}
