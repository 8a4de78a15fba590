//===- Cores.h - The cores that this process may use ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_CPU_CORES_H
#define QUANTOPT_LIB_RUNTIME_CPU_CORES_H

#include <pthread.h>

/// The default number of threads: `OMP_NUM_THREADS`, or else the cores of the
/// affinity mask, as far as a container's CPU quota pays for them.
int countCores();

/// Under `OMP_PROC_BIND`, libgomp pins the main thread to one core, and new
/// threads inherit that. This lets `thread` run on all of OpenMP's places.
void unpinThread(pthread_t thread);

#endif // QUANTOPT_LIB_RUNTIME_CPU_CORES_H
