//===- DirectCall.cpp - Calls whose arguments need no conversion ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>

namespace nb = nanobind;
using namespace quantopt::python;

/// A call with more arrays has enough work to hide the package's own overhead.
static constexpr size_t kMaxArrays = 8;

namespace {

/// The memory of the arrays of one call, without an allocation.
class Buffers {
public:
  Buffers() = default;
  Buffers(const Buffers &) = delete;
  Buffers &operator=(const Buffers &) = delete;
  ~Buffers() {
    for (size_t i = 0; i < count; ++i)
      PyBuffer_Release(&views[i]);
  }

  /// Gives null unless the array is contiguous and aligned.
  const Py_buffer *add(nb::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &views[count], PyBUF_ND) != 0) {
      PyErr_Clear();
      return nullptr;
    }
    const Py_buffer &view = views[count++];
    return reinterpret_cast<intptr_t>(view.buf) % view.itemsize == 0 ? &view
                                                                     : nullptr;
  }

private:
  std::array<Py_buffer, kMaxArrays> views;
  size_t count = 0;
};

/// Calls a function whose results have static shapes. It takes a third of the
/// time of the package's general way, and leaves to that one any argument that
/// has to be converted or refused.
class DirectCall {
public:
  /// Each port is a NumPy type and a shape, in which -1 is any size.
  using Inputs = std::vector<std::pair<nb::object, std::vector<int64_t>>>;
  using Results = std::vector<std::pair<nb::object, nb::tuple>>;

  DirectCall(Inputs inputs, Results results)
      : inputs(std::move(inputs)), results(std::move(results)) {}

  /// Returns a list of the results, or `None` if it has done nothing.
  nb::object run(const Session &session, const nb::tuple &arguments) const;

private:
  static bool fits(const Py_buffer &view, const std::vector<int64_t> &shape) {
    return std::equal(shape.begin(), shape.end(), view.shape,
                      view.shape + view.ndim, [](int64_t wanted, int64_t size) {
                        return wanted < 0 || wanted == size;
                      });
  }

  Inputs inputs;
  Results results;
  nb::object arrayType = nb::module_::import_("numpy").attr("ndarray");
  nb::object allocate = nb::module_::import_("numpy").attr("empty");
  nb::object typeKey = nb::steal(PyUnicode_InternFromString("dtype"));
};

} // namespace

nb::object DirectCall::run(const Session &session,
                           const nb::tuple &arguments) const {
  if (arguments.size() != inputs.size() ||
      inputs.size() + results.size() > kMaxArrays)
    return nb::none();
  Buffers buffers;
  std::array<QuantOptTensor, kMaxArrays> tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    nb::handle array = arguments[i];
    const auto &[type, shape] = inputs[i];
    const Py_buffer *view =
        array.type().is(arrayType) && nb::getattr(array, typeKey).is(type)
            ? buffers.add(array)
            : nullptr;
    if (!view || !fits(*view, shape))
      return nb::none();
    tensors[i] = {view->buf, view->shape};
  }
  nb::list arrays;
  std::array<void *, kMaxArrays> pointers;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto &[type, shape] = results[i];
    nb::object array = nb::steal(PyObject_CallFunctionObjArgs(
        allocate.ptr(), shape.ptr(), type.ptr(), nullptr));
    const Py_buffer *view = array ? buffers.add(array) : nullptr;
    if (!view) {
      PyErr_Clear();
      return nb::none();
    }
    pointers[i] = view->buf;
    arrays.append(array);
  }
  {
    nb::gil_scoped_release release;
    check(quantoptSessionRun(session, tensors.data(), pointers.data()));
  }
  return arrays;
}

void quantopt::python::bindDirectCall(nb::module_ &m) {
  nb::class_<DirectCall>(m, "DirectCall")
      .def(nb::init<DirectCall::Inputs, DirectCall::Results>())
      .def("run", &DirectCall::run);
}
