//===- Statistics.cpp - The statistics file -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Numerics/Statistics.h"

#include "llvm/Support/JSON.h"

using namespace llvm;
using namespace mlir::quantopt;

static constexpr StringLiteral kFormat = "quantopt-statistics";

namespace mlir::quantopt {

/// `json::ObjectMapper` finds this by the type of its argument.
static bool fromJSON(const json::Value &value, Histogram &histogram,
                     json::Path path) {
  double min = 0, max = 0;
  std::vector<int64_t> keys, counts;
  json::ObjectMapper mapper(value, path);
  if (!mapper || !mapper.map("min", min) || !mapper.map("max", max) ||
      !mapper.map("keys", keys) || !mapper.map("counts", counts))
    return false;
  SmallVector<Histogram::Bin> bins;
  for (auto [key, count] : zip(keys, counts))
    if (Histogram::isValidBin(key, count, static_cast<float>(min),
                              static_cast<float>(max)))
      bins.push_back(
          {static_cast<uint32_t>(key), static_cast<uint64_t>(count)});
  if (bins.size() != keys.size() || bins.size() != counts.size()) {
    path.report("expected a positive count for each key between min and max");
    return false;
  }
  histogram = Histogram(bins, static_cast<float>(min), static_cast<float>(max));
  return true;
}

} // namespace mlir::quantopt

Expected<Statistics> Statistics::parse(StringRef text, StringRef source) {
  auto reject = [&](const Twine &reason) {
    return createStringError("'" + source + "' " + reason);
  };
  // Windows editors add a byte order mark.
  text.consume_front("\xEF\xBB\xBF");
  Expected<json::Value> value = json::parse(text);
  if (!value)
    return reject("is truncated, or no statistics file: " +
                  toString(value.takeError()));
  const json::Object *object = value->getAsObject();
  if (!object || object->getString("format") != kFormat)
    return reject("is no statistics file");
  int64_t version = object->getInteger("version").value_or(0);
  if (version != kVersion)
    return reject("has format version " + Twine(version) +
                  ", but this QuantOpt reads version " + Twine(kVersion));

  Statistics statistics;
  json::Path::Root root;
  json::ObjectMapper mapper(*value, root);
  if (!mapper.map("fingerprint", statistics.fingerprint) ||
      !mapper.map("tensors", statistics.tensors))
    return reject("is damaged: " + toString(root.getError()));
  return statistics;
}

static void write(json::OStream &out, const Histogram &histogram) {
  SmallVector<Histogram::Bin> bins = histogram.getBins();
  out.attribute("min", histogram.getMin());
  out.attribute("max", histogram.getMax());
  out.attributeArray("keys", [&] {
    for (Histogram::Bin bin : bins)
      out.value(bin.key);
  });
  out.attributeArray("counts", [&] {
    for (Histogram::Bin bin : bins)
      out.value(bin.count);
  });
}

std::string Statistics::toJSON() const {
  std::string text;
  raw_string_ostream os(text);
  json::OStream out(os);
  out.object([&] {
    out.attribute("format", kFormat);
    out.attribute("version", kVersion);
    out.attribute("fingerprint", fingerprint);
    out.attributeObject("tensors", [&] {
      for (const auto &tensor : tensors)
        out.attributeObject(tensor.first, [&] { write(out, tensor.second); });
    });
  });
  return text;
}

Error Statistics::merge(const Statistics &other, StringRef source) {
  if (fingerprint != other.fingerprint)
    return createStringError("'" + source +
                             "' holds the statistics of another model");
  if (!equal(make_first_range(tensors), make_first_range(other.tensors)))
    return createStringError(
        "'" + source +
        "' holds the statistics of another model, or for another scheme");
  for (auto &[name, histogram] : tensors)
    histogram.merge(other.tensors.at(name));
  return Error::success();
}
