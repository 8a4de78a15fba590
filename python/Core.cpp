//===- Core.cpp - The C API, bound for Python -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This layer only manages handles and the GIL. The package checks its
// arguments.

#include "Handles.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace quantopt::python;

namespace {

using Inputs = std::vector<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;
using Results = std::vector<nb::ndarray<nb::c_contig, nb::device::cpu>>;
/// The parts of `QuantOptBytes`, with empty strings for null.
using Constant =
    std::tuple<Inputs::value_type, std::string, std::string, size_t>;
using Shape = std::vector<int64_t>;
using Ports =
    std::vector<std::tuple<std::string, std::string, Shape, double, int64_t>>;
using WithoutGIL = nb::call_guard<nb::gil_scoped_release>;

} // namespace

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

static std::vector<void *> toPointers(const Results &results) {
  std::vector<void *> pointers;
  for (const auto &array : results)
    pointers.push_back(array.data());
  return pointers;
}

static std::tuple<Ports, Ports> toPorts(QuantOptSignature signature) {
  auto convert = [](const QuantOptPort *ports, size_t count) {
    Ports result;
    for (const QuantOptPort *port = ports; port != ports + count; ++port)
      result.emplace_back(port->name, port->elementType,
                          Shape(port->shape, port->shape + port->rank),
                          port->scale, port->zeroPoint);
    return result;
  };
  return {convert(signature.inputs, signature.numInputs),
          convert(signature.results, signature.numResults)};
}

static void append(const char *data, size_t size, void *text) {
  static_cast<std::string *>(text)->append(data, size);
}

static std::string serialize(const Module &module, bool asBytecode) {
  nb::gil_scoped_release release;
  std::string contents;
  check(quantoptModulePrint(module, asBytecode, append, &contents));
  return contents;
}

/// Each field is a tuple in the order of `QuantOptPlanField`.
template <auto Read>
static nb::list readPlan(const Module &module, const char *function) {
  struct Field {
    bool isLayer;
    std::string owner, name, elementType;
    Shape shape;
    std::string data;
  };
  std::vector<Field> fields;
  auto keep = [](const QuantOptPlanField *field, void *all) {
    static_cast<std::vector<Field> *>(all)->push_back(
        {field->isLayer, field->owner, field->name, field->elementType,
         Shape(field->shape, field->shape + field->rank),
         std::string(static_cast<const char *>(field->data), field->size)});
  };
  {
    nb::gil_scoped_release release;
    check(Read(module, function, keep, &fields));
  }
  nb::list result;
  for (Field &field : fields) {
    std::string data = std::move(field.data);
    result.append(nb::make_tuple(field.isLayer, field.owner, field.name,
                                 field.elementType, field.shape,
                                 nb::bytes(data.data(), data.size())));
  }
  return result;
}

/// The shape and the bytes of each tensor that `read` passes to its callback.
template <typename Reader>
static nb::list collectTensors(const Reader &read) {
  std::vector<std::tuple<Shape, std::string>> tensors;
  auto keep = [](QuantOptTensor tensor, size_t rank, size_t size, void *all) {
    static_cast<decltype(tensors) *>(all)->emplace_back(
        Shape(tensor.shape, tensor.shape + rank),
        std::string(static_cast<const char *>(tensor.data), size));
  };
  {
    nb::gil_scoped_release release;
    read(keep, &tensors);
  }
  nb::list result;
  for (const auto &[shape, data] : tensors)
    result.append(
        nb::make_tuple(shape, nb::bytearray(data.data(), data.size())));
  return result;
}

static nb::list readSamples(const Module &module) {
  return collectTensors([&](QuantOptTensorCallback keep, void *tensors) {
    quantoptModuleReadSamples(module, keep, tensors);
  });
}

static nb::list runInBlocks(const Module &module, const char *function,
                            size_t numCalls, const Inputs &inputs) {
  return collectTensors([&](QuantOptTensorCallback keep, void *tensors) {
    check(quantoptModuleRunInBlocks(module, function, numCalls,
                                    toTensors(inputs).data(), keep, tensors));
  });
}

static void bindModule(nb::module_ &m) {
  m.def("parse", [](const nb::bytes &data) {
    std::string_view view(data.c_str(), data.size());
    nb::gil_scoped_release release;
    return create<Module>(quantoptModuleParse, view.data(), view.size());
  });
  m.def(
      "assemble",
      [](const std::string &text, const std::vector<Constant> &given) {
        auto orNull = [](const std::string &name) {
          return name.empty() ? nullptr : name.c_str();
        };
        std::vector<QuantOptBytes> constants;
        constants.reserve(given.size());
        for (const auto &[array, storedType, file, offset] : given)
          constants.push_back({array.data(), array.nbytes(), orNull(storedType),
                               orNull(file), offset});
        return create<Module>(quantoptModuleAssemble, text.data(), text.size(),
                              constants.data(), constants.size());
      },
      WithoutGIL());
  m.def(
      "load",
      [](const char *path) { return create<Module>(quantoptModuleLoad, path); },
      WithoutGIL());
  m.def("write_file", [](const char *path, const std::string &text) {
    check(quantoptWriteFile(path, text.data(), text.size()));
  });
  nb::class_<Module>(m, "Module")
      .def(
          "transform",
          [](const Module &self, const char *pipeline) {
            return create<Module>(quantoptModuleTransform, self, pipeline);
          },
          WithoutGIL())
      .def("warnings",
           [](const Module &self) { return quantoptModuleGetWarnings(self); })
      .def("sqnr",
           [](const Module &self) { return quantoptModuleGetSQNR(self); })
      .def("plan", readPlan<quantoptModuleReadPlan>)
      .def("plan_equalization", readPlan<quantoptModulePlanEqualization>)
      .def("samples", readSamples)
      .def("run_in_blocks", runInBlocks)
      .def(
          "copy_plan",
          [](const Module &self, const Module &planned) {
            return create<Module>(quantoptModuleCopyPlan, self, planned);
          },
          WithoutGIL())
      .def("text", [](const Module &self) { return serialize(self, false); })
      .def("bytecode",
           [](const Module &self) {
             std::string contents = serialize(self, true);
             return nb::bytes(contents.data(), contents.size());
           })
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
          [](const Module &self, const char *function, const char *target,
             int threads) {
            return create<Calibrator>(quantoptCalibratorCreate, self, function,
                                      target, threads);
          },
          WithoutGIL())
      .def(
          "report",
          [](const Module &self, const Module &annotated, const char *function,
             const char *target) {
            std::string text;
            check(quantoptModuleReport(self, annotated, function, target,
                                       append, &text));
            return text;
          },
          WithoutGIL())
      .def(
          "empty_statistics",
          [](const Module &self) {
            return Statistics(quantoptModuleCreateStatistics(self));
          },
          WithoutGIL())
      .def(
          "attach",
          [](const Module &self, const Statistics &statistics) {
            return create<Module>(quantoptModuleAttachStatistics, self,
                                  statistics);
          },
          WithoutGIL());
}

static void bindExecution(nb::module_ &m) {
  m.def(
      "measure_sqnr",
      [](const Inputs &exact, const Inputs &actual, bool areLabels) {
        return quantoptMeasureSQNR(toTensors(exact).data(),
                                   toTensors(actual).data(), exact.size(),
                                   exact.at(0).ndim(), areLabels);
      },
      WithoutGIL());
  nb::class_<Function>(m, "Function")
      .def("signature",
           [](const Function &self) {
             return toPorts(quantoptFunctionGetSignature(self));
           })
      .def("has_state",
           [](const Function &self) { return quantoptFunctionHasState(self); })
      .def("session", [](const Function &self, int threads) {
        return Session(quantoptSessionCreate(self, threads));
      });
  nb::class_<Session>(m, "Session")
      .def("reset", [](const Session &self) { quantoptSessionReset(self); })
      .def("truncate",
           [](const Session &self, int64_t length) {
             check(quantoptSessionTruncate(self, length));
           })
      .def(
          "fork",
          [](const Session &self) {
            return create<Session>(quantoptSessionFork, self);
          },
          WithoutGIL())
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
            check(quantoptSessionRun(self, toTensors(inputs).data(),
                                     toPointers(results).data()));
          },
          WithoutGIL())
      .def(
          "copy_state",
          [](const Session &self, const Session &other, int64_t common) {
            check(quantoptSessionCopyState(self, other, common));
          },
          WithoutGIL());
  m.def(
      "run_batch",
      [](const std::vector<Session> &sessions, const Inputs &inputs,
         const Results &results) {
        std::vector<QuantOptSession *> all(sessions.begin(), sessions.end());
        check(quantoptSessionRunBatch(all.data(), all.size(),
                                      toTensors(inputs).data(),
                                      toPointers(results).data()));
      },
      WithoutGIL());
  nb::class_<Calibrator>(m, "Calibrator")
      .def("counts_values",
           [](const Calibrator &self) {
             return quantoptCalibratorCountsValues(self);
           })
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
          "keep",
          [](const Calibrator &self, const Inputs &inputs) {
            quantoptCalibratorKeep(self, toTensors(inputs).data());
          },
          WithoutGIL())
      .def(
          "attach_samples",
          [](const Calibrator &self, const Module &module) {
            return create<Module>(quantoptCalibratorAttachSamples, self,
                                  module);
          },
          WithoutGIL())
      .def("take_statistics", [](const Calibrator &self) {
        return Statistics(quantoptCalibratorTakeStatistics(self));
      });
}

/// Each array is its name, NumPy's letter for its type, the size of an element,
/// its shape and its bytes.
using Arrays =
    std::vector<std::tuple<std::string, char, size_t, Shape,
                           nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>>;

static void bindSamples(nb::module_ &m) {
  m.def(
      "open_samples",
      [](const Calibrator &calibrator, const char *path) {
        return create<Samples>(quantoptSamplesOpen, calibrator, path);
      },
      WithoutGIL());
  m.def(
      "bind_samples",
      [](const Calibrator &calibrator, const Arrays &given, bool byName,
         const char *origin) {
        std::vector<QuantOptArray> arrays;
        for (const auto &[name, kind, size, shape, bytes] : given)
          arrays.push_back({name.c_str(), kind, size, shape.size(),
                            shape.data(), bytes.data()});
        return create<Samples>(quantoptSamplesFromArrays, calibrator,
                               arrays.size(), arrays.data(), byName, origin);
      },
      WithoutGIL());

  // Takes the rank and the size of an element for each input, and gives the
  // shape and a copy of the bytes.
  using Layouts = std::vector<std::tuple<size_t, size_t>>;
  nb::class_<Samples>(m, "Samples")
      .def("next",
           [](const Samples &self, const Layouts &layouts) -> nb::object {
             std::vector<QuantOptTensor> batch(layouts.size());
             bool hasBatch = false;
             {
               nb::gil_scoped_release release;
               check(quantoptSamplesNext(self, batch.data(), &hasBatch));
             }
             if (!hasBatch)
               return nb::none();
             nb::list tensors;
             for (size_t i = 0; i < batch.size(); ++i) {
               auto [rank, size] = layouts[i];
               Shape shape(batch[i].shape, batch[i].shape + rank);
               for (int64_t extent : shape)
                 size *= extent;
               tensors.append(
                   nb::make_tuple(shape, nb::bytearray(batch[i].data, size)));
             }
             return tensors;
           });
}

static bool forwardProgress(const char *step, size_t done, size_t total,
                            void *callback) {
  nb::gil_scoped_acquire acquire;
  try {
    nb::handle(static_cast<PyObject *>(callback))(step, done, total);
  } catch (const nb::python_error &) {
    interruption = std::current_exception();
  }
  return !interruption;
}

/// The caller keeps the callback alive until it sets `None`.
static void bindProgress(nb::module_ &m) {
  m.def(
      "set_progress",
      [](nb::handle callback) {
        quantoptSetProgressCallback(
            callback.is_none() ? nullptr : forwardProgress, callback.ptr());
      },
      nb::arg().none());
}

static void bindPlanner(nb::module_ &m) {
  m.def(
      "create_planner",
      [](const Module &module, const char *options) {
        return create<Planner>(quantoptPlannerCreate, module, options);
      },
      WithoutGIL());
  m.def("run_job",
        [](const Module &block, const char *options, const nb::bytes &state) {
          std::string result;
          {
            nb::gil_scoped_release release;
            check(quantoptRunJob(block, options, state.c_str(), state.size(),
                                 append, &result));
          }
          return nb::bytes(result.data(), result.size());
        });
  nb::class_<Planner>(m, "Planner")
      .def(
          "convert",
          [](const Planner &self, double sqnr) {
            return create<Module>(quantoptPlannerConvert, self, sqnr);
          },
          WithoutGIL())
      .def("cut_job",
           [](const Planner &self) -> nb::object {
             QuantOptModule *block = nullptr;
             std::string state;
             {
               nb::gil_scoped_release release;
               check(quantoptPlannerCutJob(self, &block, append, &state));
             }
             if (!block)
               return nb::none();
             return nb::make_tuple(Module(block),
                                   nb::bytes(state.data(), state.size()));
           })
      .def("add_job_result", [](const Planner &self, const nb::bytes &result) {
        check(quantoptPlannerAddJobResult(self, result.c_str(), result.size()));
      });
}

static void bindOptions(nb::module_ &m) {
  m.def("describe_options", [] {
    std::string text;
    quantoptDescribeOptions(append, &text);
    return text;
  });
  nb::enum_<QuantOptSampleUse>(m, "SampleUse")
      .value("NEVER", QuantOptSamplesNever)
      .value("OPTIONAL", QuantOptSamplesOptional)
      .value("REQUIRED", QuantOptSamplesRequired);
  m.def("check_targets",
        [](const char *targets) { check(quantoptCheckTargets(targets)); });
  m.def("get_sample_use", [](const char *options) {
    QuantOptSampleUse use = QuantOptSamplesRequired;
    check(quantoptGetSampleUse(options, &use));
    return use;
  });
}

/// Statistics have no lock of their own, so these keep the GIL.
static void bindStatistics(nb::module_ &m) {
  m.def("single_statistics",
        [] { return Statistics(quantoptStatisticsCreateSingle()); });
  m.def("parse_statistics", [](const std::string &text, const char *source) {
    return create<Statistics>(quantoptStatisticsParse, text.data(), text.size(),
                              source);
  });
  m.def("statistics_from_counts",
        [](float min, float max, const std::vector<int64_t> &counts) {
          return create<Statistics>(quantoptStatisticsFromCounts, min, max,
                                    counts.data(), counts.size());
        });
  using Self = const Statistics &;
  using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
  nb::class_<Statistics>(m, "Statistics")
      .def("text",
           [](Self self) {
             std::string text;
             quantoptStatisticsPrint(self, append, &text);
             return text;
           })
      .def("names",
           [](Self self) {
             nb::list names;
             auto collect = [](const char *name, size_t size, void *list) {
               static_cast<nb::list *>(list)->append(nb::str(name, size));
             };
             quantoptStatisticsForEachName(self, collect, &names);
             return names;
           })
      .def("single",
           [](Self self, const char *name) {
             Statistics single(quantoptStatisticsGetSingle(self, name));
             return single.owner ? std::optional(single) : std::nullopt;
           })
      .def("save",
           [](Self self, const char *path) {
             check(quantoptStatisticsSave(self, path));
           })
      .def("merge",
           [](Self self, Self other, const char *source) {
             check(quantoptStatisticsMerge(self, other, source));
           })
      .def("add",
           [](Self self, const Floats &values) {
             quantoptStatisticsAdd(self, values.data(), values.size());
           })
      .def("summarize",
           [](Self self) {
             QuantOptSummary summary = quantoptStatisticsSummarize(self);
             return std::tuple(summary.count, summary.min, summary.max);
           })
      .def("choose", [](Self self, const char *method, unsigned bits,
                        bool isSigned, bool symmetric, bool powerOfTwo,
                        double minScale, double percentile) {
        double scale = 0;
        int64_t zeroPoint = 0;
        check(quantoptStatisticsChoose(self,
                                       {method, bits, isSigned, symmetric,
                                        powerOfTwo, minScale, percentile},
                                       &scale, &zeroPoint));
        return std::tuple(scale, zeroPoint);
      });
}

NB_MODULE(_core, m) {
  // A traceback or a cycle may well keep a model until the process ends.
  nb::set_leak_warnings(false);
  // The type is Python's, as a process that only runs libraries needs it too.
  nb::object errorType = nb::module_::import_("quantopt._error").attr("Error");
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error &error) {
          // A message may quote a damaged file, and so not be UTF-8.
          nb::object message =
              nb::bytes(error.what()).attr("decode")("utf-8", "replace");
          PyErr_SetObject(static_cast<PyObject *>(type), message.ptr());
        } catch (const std::bad_alloc &) {
          PyErr_SetString(static_cast<PyObject *>(type), "out of memory");
        }
      },
      errorType.release().ptr());
  bindModule(m);
  bindExecution(m);
  bindDirectCall(m);
  bindSamples(m);
  bindProgress(m);
  bindPlanner(m);
  bindOptions(m);
  bindStatistics(m);
}
