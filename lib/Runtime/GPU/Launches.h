//===- Launches.h - Queueing kernels, and replaying them as graphs --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_GPU_LAUNCHES_H
#define QUANTOPT_LIB_RUNTIME_GPU_LAUNCHES_H

#include "Context.h"

/// Hands the queued kernels to the stream. This must precede any other use of
/// the stream, and the release of any memory. After an error the queue stays.
void submitLaunches(Context *context);
void releaseLaunches(Context *context);

#endif // QUANTOPT_LIB_RUNTIME_GPU_LAUNCHES_H
