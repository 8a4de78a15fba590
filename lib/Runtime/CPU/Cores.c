//===- Cores.c - The cores that this process may use ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _GNU_SOURCE

#include "Cores.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(readability-identifier-naming): OpenMP's names.
int omp_get_max_threads();
int omp_get_num_places();
int omp_get_place_num_procs(int place);
void omp_get_place_proc_ids(int place, int *ids);
// NOLINTEND(readability-identifier-naming)

/// Reads the number at `position` in a file of a control group. Gives 0 if the
/// file is missing, or says "max".
[[gnu::noinline]] static long readSetting(const char *mount, const char *group,
                                          const char *name, int position) {
  char text[PATH_MAX];
  snprintf(text, sizeof text, "/sys/fs/cgroup%s%s/%s", mount, group, name);
  FILE *file = fopen(text, "re");
  if (!file)
    return 0;
  long number = 0;
  char *rest = fgets(text, sizeof text, file);
  for (int i = 0; rest && i <= position; ++i)
    number = strtol(rest, &rest, 10);
  fclose(file);
  return number;
}

static int limitToQuota(int cores, long quota, long period) {
  return quota > 0 && period > 0 && quota / period < cores
             ? (int)((quota + period - 1) / period)
             : cores;
}

/// The quota of each enclosing group holds too. Version 2 of control groups has
/// one file for it, and version 1 has two.
static int limitToGroup(int cores, char *group) {
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    *end = '\0';
    cores = limitToQuota(cores, readSetting("", group, "cpu.max", 0),
                         readSetting("", group, "cpu.max", 1));
    cores =
        limitToQuota(cores, readSetting("/cpu", group, "cpu.cfs_quota_us", 0),
                     readSetting("/cpu", group, "cpu.cfs_period_us", 0));
  }
  return cores;
}

[[gnu::noinline]] int countCores() {
  int cores = omp_get_max_threads();
  FILE *groups =
      getenv("OMP_NUM_THREADS") ? NULL : fopen("/proc/self/cgroup", "re");
  if (!groups)
    return cores;
  // Each line is "number:controllers:path". Version 2 names no controllers.
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = '\0';
    if (strstr(line, "::/") || strstr(line, "cpu,") || strstr(line, "cpu:"))
      cores = limitToGroup(cores, line + strcspn(line, "/"));
  }
  fclose(groups);
  return cores;
}

[[gnu::noinline]] void unpinThread(pthread_t thread) {
  cpu_set_t cores = {};
  int numPlaces = omp_get_num_places();
  for (int place = 0; place < numPlaces; ++place) {
    int ids[CPU_SETSIZE], count = omp_get_place_num_procs(place);
    if (count > CPU_SETSIZE)
      return;
    omp_get_place_proc_ids(place, ids);
    for (int i = 0; i < count; ++i)
      CPU_SET(ids[i], &cores);
  }
  if (numPlaces > 0)
    pthread_setaffinity_np(thread, sizeof cores, &cores);
}
