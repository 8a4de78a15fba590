//===- Team.h - A context's own threads -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_TEAM_H
#define QUANTOPT_LIB_RUNTIME_CPU_TEAM_H

// The caller works on the tasks too, and waits only for those that a worker has
// claimed, never for a worker itself. So a worker that is asleep, has lost its
// core or did not survive a fork costs speed and nothing else. OpenMP's barrier
// would wait for each of them.

#include "Context.h"

#include <pthread.h>
#include <semaphore.h>

/// One kernel, of which `index` chooses a part. The `workspace` is the thread's
/// own, for buffers that are too large for its stack.
typedef int32_t (*Task)(Context *context, int64_t index, void *closure,
                        char *workspace);

enum { kMaxThreads = 256, kCacheLine = 64 };

/// Neighbouring tasks, which read neighbouring memory. One thread starts on
/// them, and others help when they have finished their own.
typedef struct {
  /// Claims are cheap while no other thread uses their cache line.
  char padding[kCacheLine];
  _Atomic int64_t unclaimed;
  int64_t end;
} Share;

/// The tasks that are being shared out.
typedef struct {
  Share shares[kMaxThreads];
  char padding[kCacheLine];
  /// The tasks that no worker has reported, which includes the caller's.
  _Atomic int64_t unfinished;
  Task task;
  Context *context;
  void *closure;
  /// The workspaces of all threads, one after another.
  char *workspaces;
  uint64_t workspaceBytes;
} Job;

typedef struct {
  Job job;
  /// With the caller's.
  int numThreads;
  /// The process that started the workers, which a fork does not copy, or 0.
  pid_t owner;
  int numWorkers;
  pthread_t workers[kMaxThreads];
  sem_t wakeUp;
  /// Workers number themselves from 1 as they start. The caller is 0.
  _Atomic int numStarted;
  _Atomic int numSleepers;
  _Atomic bool isStopping;
  /// The nanoseconds of shared work in this call, and in the last.
  int64_t work, lastWork;
} Team;

void beginTeamCall(Team *team);
/// Grows each thread's workspace to `bytes`, a multiple of 64. Returns false if
/// memory runs out.
bool reserveWorkspaces(Team *team, uint64_t bytes);
/// Runs `task` for each index below `count`.
void runOnTeam(Team *team, Task task, Context *context, void *closure,
               int64_t count);
void stopTeam(Team *team);

#endif // QUANTOPT_LIB_RUNTIME_CPU_TEAM_H
