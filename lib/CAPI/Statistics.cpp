//===- Statistics.cpp - Histograms and statistics in the C API ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include "QuantOpt/Analysis/Statistics.h"
#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Support/Files.h"

using namespace mlir;
using namespace mlir::quantopt;

static QuantOptStatistics *wrapHistogram(Histogram histogram) {
  auto *statistics = new QuantOptStatistics;
  statistics->value.tensors[""] = std::move(histogram);
  return statistics;
}

QuantOptStatistics *quantoptStatisticsCreateSingle() {
  return wrapHistogram({});
}

QuantOptError *quantoptStatisticsFromCounts(float min, float max,
                                            const int64_t *counts,
                                            size_t numBins,
                                            QuantOptStatistics **result) {
  std::optional<Histogram> histogram =
      Histogram::fromEqualBins(min, max, {counts, numBins});
  if (!histogram)
    return new QuantOptError{
        "expected finite bounds with min <= max, and no negative count"};
  *result = wrapHistogram(std::move(*histogram));
  return nullptr;
}

QuantOptError *quantoptStatisticsParse(const char *text, size_t size,
                                       const char *source,
                                       QuantOptStatistics **result) {
  llvm::Expected<Statistics> parsed = Statistics::parse({text, size}, source);
  if (!parsed)
    return wrapError(parsed.takeError());
  *result = new QuantOptStatistics{std::move(*parsed)};
  return nullptr;
}

void quantoptStatisticsDestroy(QuantOptStatistics *statistics) {
  delete statistics;
}

void quantoptStatisticsPrint(const QuantOptStatistics *statistics,
                             QuantOptTextCallback callback, void *userData) {
  std::string text = statistics->value.toJSON();
  callback(text.data(), text.size(), userData);
}

QuantOptError *quantoptStatisticsSave(const QuantOptStatistics *statistics,
                                      const char *path) {
  return wrapError(writeFiles(OutputFile{path, statistics->value.toJSON()}));
}

QuantOptError *quantoptStatisticsMerge(QuantOptStatistics *statistics,
                                       const QuantOptStatistics *other,
                                       const char *source) {
  return wrapError(statistics->value.merge(other->value, source));
}

void quantoptStatisticsForEachName(const QuantOptStatistics *statistics,
                                   QuantOptTextCallback callback,
                                   void *userData) {
  for (const auto &[name, histogram] : statistics->value.tensors)
    callback(name.data(), name.size(), userData);
}

QuantOptStatistics *
quantoptStatisticsGetSingle(const QuantOptStatistics *statistics,
                            const char *name) {
  auto found = statistics->value.tensors.find(name);
  return found == statistics->value.tensors.end()
             ? nullptr
             : wrapHistogram(found->second);
}

void quantoptStatisticsAdd(QuantOptStatistics *single, const float *values,
                           size_t size) {
  single->value.tensors.at("").add({values, size});
}

QuantOptSummary quantoptStatisticsSummarize(const QuantOptStatistics *single) {
  const Histogram &histogram = single->value.tensors.at("");
  return {histogram.getCount(), histogram.getMin(), histogram.getMax()};
}

QuantOptError *quantoptStatisticsChoose(const QuantOptStatistics *single,
                                        QuantOptRangeOptions given,
                                        double *scale, int64_t *zeroPoint) {
  RangeOptions options{.type = {given.bits, given.isSigned},
                       .symmetric = given.symmetric,
                       .powerOfTwo = given.powerOfTwo,
                       .minScale = given.minScale,
                       .percentile = given.percentile};
  if (llvm::Error error =
          parseRangeMethod(given.method).moveInto(options.method))
    return wrapError(std::move(error));
  if (llvm::Error error = options.check())
    return wrapError(std::move(error));
  Grid grid = chooseGrid(single->value.tensors.at(""), options);
  *scale = grid.scale;
  *zeroPoint = grid.zeroPoint;
  return nullptr;
}

QuantOptStatistics *
quantoptModuleCreateStatistics(const QuantOptModule *module) {
  std::scoped_lock lock(module->workspace->mutex);
  return new QuantOptStatistics{makeEmptyStatistics(module->get())};
}

QuantOptError *
quantoptModuleAttachStatistics(const QuantOptModule *module,
                               const QuantOptStatistics *statistics,
                               QuantOptModule **result) {
  auto attach = [&]() -> OwningOpRef<ModuleOp> {
    OwningOpRef<ModuleOp> copy = module->get().clone();
    if (failed(diagnose(attachStatistics(*copy, statistics->value),
                        copy->getContext())))
      return {};
    return copy;
  };
  return QuantOptModule::create(module->workspace, attach, result);
}
