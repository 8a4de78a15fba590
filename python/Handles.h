//===- Handles.h - Owners for the handles of the C API --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PYTHON_HANDLES_H
#define QUANTOPT_PYTHON_HANDLES_H

#include "QuantOpt/CAPI/QuantOpt.h"

#include <nanobind/nanobind.h>

#include <memory>
#include <stdexcept>
#include <utility>

namespace quantopt::python {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename T, void (*Destroy)(T *)>
struct Handle {
  explicit Handle(T *raw) : owner(raw, Destroy) {}
  operator T *() const { return owner.get(); }
  std::shared_ptr<T> owner;
};

using Module = Handle<QuantOptModule, quantoptModuleDestroy>;
using Function = Handle<QuantOptFunction, quantoptFunctionDestroy>;
using Session = Handle<QuantOptSession, quantoptSessionDestroy>;
using Calibrator = Handle<QuantOptCalibrator, quantoptCalibratorDestroy>;
using Planner = Handle<QuantOptPlanner, quantoptPlannerDestroy>;
using Samples = Handle<QuantOptSamples, quantoptSamplesDestroy>;
using Statistics = Handle<QuantOptStatistics, quantoptStatisticsDestroy>;

/// What the progress callback has raised, such as `KeyboardInterrupt`. It stops
/// the call that is under way, and is raised in place of that call's error.
inline thread_local std::exception_ptr interruption;

inline void check(QuantOptError *error) {
  Handle<QuantOptError, quantoptErrorDestroy> owner(error);
  if (interruption)
    std::rethrow_exception(std::exchange(interruption, nullptr));
  if (error)
    throw Error(quantoptErrorGetMessage(error));
}

void bindDirectCall(nanobind::module_ &m);

} // namespace quantopt::python

#endif // QUANTOPT_PYTHON_HANDLES_H
