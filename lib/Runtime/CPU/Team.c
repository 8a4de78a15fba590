//===- Team.c - A context's own threads -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Team.h"
#include "Cores.h"

#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/// About what waking a thread takes, in nanoseconds. Less work is not worth it,
/// and a shorter wait is not worth sleeping.
static constexpr int64_t kPatience = 100000;

[[gnu::noinline]] static int64_t readClock() {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static bool isOverdue(int64_t since) { return readClock() - since > kPatience; }

static bool hasTasks(Share *share) {
  return atomic_load_explicit(&share->unclaimed, memory_order_relaxed) > 0;
}

/// Runs the next task of a share, if there is one. The job cannot end before
/// the task is reported, so its fields stay as they are after the claim.
[[gnu::noinline]] static bool runNextTask(Job *job, Share *share, int thread) {
  if (!hasTasks(share))
    return false;
  int64_t left =
      atomic_fetch_sub_explicit(&share->unclaimed, 1, memory_order_acquire);
  if (left <= 0)
    return false;
  job->task(job->context, share->end - left, job->closure,
            job->workspaces + thread * job->workspaceBytes);
  return true;
}

/// Runs what is left of the thread's own share, and then of the others.
static int64_t runTasks(Team *team, int thread) {
  int64_t taken = 0;
  for (int i = 0; i < team->numThreads; ++i) {
    Share *share = &team->job.shares[(thread + i) % team->numThreads];
    while (runNextTask(&team->job, share, thread))
      ++taken;
  }
  return taken;
}

/// Watches for tasks for a moment, which bridges the gap between two kernels.
static bool awaitTasks(Share *share) {
  for (int64_t start = readClock(); !isOverdue(start);)
    if (hasTasks(share))
      return true;
  return false;
}

static void *serveTeam(void *argument) {
  Team *team = argument;
  int thread = ++team->numStarted;
  fesetenv(FE_DFL_ENV);
  while (!team->isStopping) {
    do
      atomic_fetch_sub_explicit(&team->job.unfinished, runTasks(team, thread),
                                memory_order_release);
    while (awaitTasks(&team->job.shares[thread]));
    ++team->numSleepers;
    sem_wait(&team->wakeUp);
  }
  return NULL;
}

static bool hasWorkers(Team *team) { return team->owner == getpid(); }

/// Blocks the signals that are meant for the program's own threads. Those of
/// crash handlers and profilers concern whichever thread is running.
static void blockSignals(sigset_t *previous) {
  sigset_t blocked;
  sigfillset(&blocked);
  int kept[] = {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
  for (size_t i = 0; i < sizeof kept / sizeof *kept; ++i)
    sigdelset(&blocked, kept[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, previous);
}

/// Starts as many as the system allows. They inherit the signal mask.
[[gnu::noinline]] static void startWorkers(Team *team) {
  team->owner = getpid();
  team->numStarted = team->numSleepers = team->numWorkers = 0;
  sem_init(&team->wakeUp, 0, 0);
  sigset_t callerSignals;
  blockSignals(&callerSignals);
  for (int i = 1; i < team->numThreads; ++i)
    if (pthread_create(&team->workers[team->numWorkers], NULL, serveTeam,
                       team) == 0)
      unpinThread(team->workers[team->numWorkers++]);
  pthread_sigmask(SIG_SETMASK, &callerSignals, NULL);
}

static void wakeWorkers(Team *team) {
  if (!team->owner)
    return startWorkers(team);
  for (int count = atomic_exchange(&team->numSleepers, 0); count > 0; --count)
    sem_post(&team->wakeUp);
}

void stopTeam(Team *team) {
  free(team->job.workspaces);
  if (!hasWorkers(team))
    return;
  team->isStopping = true;
  for (int i = 0; i < team->numWorkers; ++i)
    sem_post(&team->wakeUp);
  for (int i = 0; i < team->numWorkers; ++i)
    pthread_join(team->workers[i], NULL);
}

/// A call that shared no tasks, as that for the results' sizes does, says
/// nothing of the next.
void beginTeamCall(Team *team) {
  if (team->owner && !hasWorkers(team))
    team->owner = 0;
  if (team->work != 0)
    team->lastWork = team->work;
  team->work = 0;
}

bool reserveWorkspaces(Team *team, uint64_t bytes) {
  Job *job = &team->job;
  if (bytes <= job->workspaceBytes)
    return true;
  char *larger = aligned_alloc(64, bytes * team->numThreads);
  if (!larger)
    return false;
  free(job->workspaces);
  job->workspaces = larger;
  job->workspaceBytes = bytes;
  return true;
}

/// Wakes the workers only once this call has had enough work to be worth that,
/// or if the last one had.
static void shareJob(Team *team, int64_t count) {
  Job *job = &team->job;
  int64_t start = readClock();
  int64_t credit = team->work > team->lastWork ? team->work : team->lastWork;
  atomic_store_explicit(&job->unfinished, count, memory_order_relaxed);
  int numShares = count < team->numThreads ? (int)count : team->numThreads;
  for (int i = 0; i < numShares; ++i) {
    Share *share = &job->shares[i];
    share->end = count * (i + 1) / numShares;
    atomic_store_explicit(&share->unclaimed, share->end - count * i / numShares,
                          memory_order_release);
  }

  int64_t taken = 0;
  for (int i = 0; i < numShares;) {
    if (isOverdue(start - credit)) {
      wakeWorkers(team);
      break;
    }
    if (runNextTask(job, &job->shares[i], 0))
      ++taken;
    else
      ++i;
  }
  taken += runTasks(team, 0);
  // The caller's own tasks show what all of them would take on one thread.
  int64_t end = readClock();
  team->work += (end - start) / (taken > 0 ? taken : 1) * count;

  // The worker that has the last task may be waiting for this very core.
  while (atomic_load_explicit(&job->unfinished, memory_order_acquire) != taken)
    if (isOverdue(end))
      sched_yield();
}

[[gnu::noinline]] void runOnTeam(Team *team, Task task, Context *context,
                                 void *closure, int64_t count) {
  if (team->numThreads < 2 || count < 2) {
    for (int64_t index = 0; index < count; ++index)
      task(context, index, closure, team->job.workspaces);
    return;
  }
  team->job.task = task;
  team->job.context = context;
  team->job.closure = closure;
  shareJob(team, count);
}
