// A program that calls `model_main` under the conditions that test_host.py
// names, and prints what the library's threads did to it.

// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _GNU_SOURCE

#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xmmintrin.h>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
void *model_create(int threads);
int model_main(void *context, const float *input, float *result);

/// The test's folder stands in for the root, and so for the control groups.
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode) {
  return __real_fopen(path + 1, mode);
}
/// The host has 16 cores.
int __wrap_omp_get_max_threads(void) { return 16; }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

enum { kElements = 1 << 22, kFlushToZero = 0x8040 };
static float input[kElements], first[kElements], result[kElements];

/// Prints one line for each worker: a field of its status.
static void printWorkers(const char *field) {
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *own; threads && (own = readdir(threads));) {
    char line[512];
    snprintf(line, sizeof line, "/proc/self/task/%s/status", own->d_name);
    long id = strtol(own->d_name, NULL, 10);
    FILE *status = id > 0 && id != getpid() ? __real_fopen(line, "r") : NULL;
    if (!status)
      continue;
    while (fgets(line, sizeof line, status))
      if (strncmp(line, field, strlen(field)) == 0)
        fputs(line + strlen(field) + 1, stdout);
    fclose(status);
  }
  if (threads)
    closedir(threads);
}

/// A new thread has all signals blocked until it first runs.
static void awaitWorkers(void) { usleep(200000); }

int main(int argc, char **argv) {
  for (int i = 0; i < kElements; ++i)
    input[i] = (float)(i % 1000) * (i % 2 ? 1e-41F : 0.1F);
  void *context = model_create(0);
  if (argc != 2 || model_main(context, input, first) != 0)
    return 1;

  _mm_setcsr(_mm_getcsr() | kFlushToZero);
  fesetround(FE_UPWARD);
  unsigned mode = _mm_getcsr();
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison)
  if (model_main(context, input, result) || memcmp(first, result, sizeof first))
    return 2;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  if (_mm_getcsr() != mode || sigismember(&blocked, SIGINT))
    return 3;
  awaitWorkers();
  printWorkers(argv[1]);
  return 0;
}
