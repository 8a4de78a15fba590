//===- Core.cpp - The C API, bound for Python -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This layer only manages handles and the GIL. The package checks its
// arguments.

#include "QuantOpt/CAPI/QuantOpt.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <stdexcept>

namespace nb = nanobind;

namespace {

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

using Inputs = std::vector<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;
using Results = std::vector<nb::ndarray<nb::c_contig, nb::device::cpu>>;
using Shape = std::vector<int64_t>;
using Ports = std::vector<std::tuple<std::string, std::string, Shape>>;
using WithoutGIL = nb::call_guard<nb::gil_scoped_release>;

} // namespace

static void check(QuantOptError *error) {
  Handle<QuantOptError, quantoptErrorDestroy> owner(error);
  if (error)
    throw Error(quantoptErrorGetMessage(error));
}

/// Calls a function whose last parameter receives a new handle.
template <typename T, typename Callee, typename... Args>
static T create(Callee callee, const Args &...args) {
  typename decltype(T::owner)::element_type *raw = nullptr;
  check(callee(args..., &raw));
  return T(raw);
}

static std::vector<QuantOptTensor> toTensors(const Inputs &inputs) {
  std::vector<QuantOptTensor> tensors;
  for (const auto &array : inputs)
    tensors.push_back({array.data(), array.shape_ptr()});
  return tensors;
}

static std::tuple<Ports, Ports> toPorts(QuantOptSignature signature) {
  auto convert = [](const QuantOptPort *ports, size_t count) {
    Ports result;
    for (const QuantOptPort *port = ports; port != ports + count; ++port)
      result.emplace_back(port->name, port->elementType,
                          Shape(port->shape, port->shape + port->rank));
    return result;
  };
  return {convert(signature.inputs, signature.numInputs),
          convert(signature.results, signature.numResults)};
}

static void bindModule(nb::module_ &m) {
  m.def(
      "parse",
      [](const std::string &text) {
        return create<Module>(quantoptModuleParse, text.data(), text.size());
      },
      WithoutGIL());
  m.def(
      "load",
      [](const char *path) { return create<Module>(quantoptModuleLoad, path); },
      WithoutGIL());
  nb::class_<Module>(m, "Module")
      .def(
          "transform",
          [](const Module &self, const char *pipeline) {
            return create<Module>(quantoptModuleTransform, self, pipeline);
          },
          WithoutGIL())
      .def("warnings",
           [](const Module &self) { return quantoptModuleGetWarnings(self); })
      .def(
          "text",
          [](const Module &self) {
            std::string text;
            quantoptModulePrint(
                self,
                [](const char *data, size_t size, void *target) {
                  static_cast<std::string *>(target)->append(data, size);
                },
                &text);
            return text;
          },
          WithoutGIL())
      .def(
          "save",
          [](const Module &self, const char *path, bool asBytecode) {
            check(quantoptModuleSave(self, path, asBytecode));
          },
          WithoutGIL())
      .def(
          "export",
          [](const Module &self, const char *path, const char *target) {
            check(quantoptModuleExport(self, path, target));
          },
          WithoutGIL())
      .def(
          "compile",
          [](const Module &self, const char *function, const char *target) {
            return create<Function>(quantoptFunctionCompile, self, function,
                                    target);
          },
          WithoutGIL())
      .def(
          "calibrator",
          [](const Module &self, const char *function) {
            auto calibrator =
                create<Calibrator>(quantoptCalibratorCreate, self, function);
            return calibrator.owner ? std::optional(calibrator) : std::nullopt;
          },
          WithoutGIL());
}

static void bindExecution(nb::module_ &m) {
  nb::class_<Function>(m, "Function")
      .def("signature",
           [](const Function &self) {
             return toPorts(quantoptFunctionGetSignature(self));
           })
      .def("session", [](const Function &self, int threads) {
        return Session(quantoptSessionCreate(self, threads));
      });
  nb::class_<Session>(m, "Session")
      .def("resolve",
           [](const Session &self, const Inputs &inputs,
              std::vector<Shape> shapes) {
             std::vector<int64_t *> pointers;
             pointers.reserve(shapes.size());
             for (Shape &shape : shapes)
               pointers.push_back(shape.data());
             check(quantoptSessionGetResultShapes(
                 self, toTensors(inputs).data(), pointers.data()));
             return shapes;
           })
      .def(
          "run",
          [](const Session &self, const Inputs &inputs,
             const Results &results) {
            std::vector<void *> pointers;
            for (const auto &array : results)
              pointers.push_back(array.data());
            check(quantoptSessionRun(self, toTensors(inputs).data(),
                                     pointers.data()));
          },
          WithoutGIL());
  nb::class_<Calibrator>(m, "Calibrator")
      .def("signature",
           [](const Calibrator &self) {
             return toPorts(quantoptCalibratorGetSignature(self));
           })
      .def(
          "add",
          [](const Calibrator &self, const Inputs &inputs) {
            check(quantoptCalibratorAdd(self, toTensors(inputs).data()));
          },
          WithoutGIL())
      .def(
          "add_file",
          [](const Calibrator &self, const char *path) {
            check(quantoptCalibratorAddFiles(self, 1, &path));
          },
          WithoutGIL())
      .def(
          "module",
          [](const Calibrator &self) {
            return create<Module>(quantoptCalibratorGetModule, self);
          },
          WithoutGIL());
}

NB_MODULE(_core, m) {
  nb::exception<Error> error(m, "Error");
  error.attr("__module__") = "quantopt";
  bindModule(m);
  bindExecution(m);
}
