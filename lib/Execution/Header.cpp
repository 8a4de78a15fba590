//===- Header.cpp - Describing the interface of a library -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Export.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Execution/Samples.h"
#include "QuantOpt/Support/NumPy.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Takes the prefix, its capitals, and the statuses.
static constexpr const char *kPreamble = R"(
#ifndef {1}_QUANTOPT_H
#define {1}_QUANTOPT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* What the functions below return. */
enum {{
  {1}_OK = {2},
  {1}_INVALID_INPUT = {3},
  {1}_UNSUPPORTED_CPU = {4},
  {1}_OUT_OF_MEMORY = {5},
  {1}_UNSUPPORTED_GPU = {6},
  {1}_GPU_ERROR = {7},
  {1}_MISSING_WEIGHTS = {8}
};

/* Owns the scratch memory. A context serves one call at a time, and several
   contexts run concurrently. */
typedef struct {0}_context {0}_context;

/* With 0 threads, uses all cores. Returns NULL if memory runs out. */
{0}_context *{0}_create(int threads);
void {0}_destroy({0}_context *context);

/* Why the last call failed, or NULL. The text lasts until the next call. */
const char *{0}_error(const {0}_context *context);

/* The caller owns all buffers. They are row-major, and a result overlaps no
   other buffer. */
)";

/// Takes the prefix.
static constexpr const char *kGPUPart = R"(
/* A context runs on the GPU that is current at its first call, or else on the
   first GPU. Tensors may lie in the host's memory or in that GPU's. If all lie
   on the GPU, at multiples of 16 bytes, nothing is copied and a call may return
   before its kernels end. They run on this CUstream; by default, on stream 0.
   Let one stream finish before you set another. */
void {0}_set_stream({0}_context *context, void *stream);
)";

/// Takes the prefix.
static constexpr const char *kStatePart = R"(
/* Each context has its own state, which calls read and update. This puts it
   back to how it started, and empties the caches. */
void {0}_reset({0}_context *context);

/* Keeps the first `length` entries of each cache, and 0 resets. It fails, and
   changes nothing, if there are fewer or if other state would have to go back.
   Caches whose names start with "cross_", as an encoder's do, stay whole. */
int {0}_truncate({0}_context *context, int64_t length);

/* A new context with a copy of the state, and as many threads. Returns NULL if
   memory runs out. */
{0}_context *{0}_fork(const {0}_context *context);
)";

/// Takes the prefix.
static constexpr const char *kCopyPart = R"(
/* Gives `to` the state of `from`, as a beam search needs. Both sequences must
   start with the same `common` entries, which are not copied again. */
int {0}_copy_state({0}_context *to, const {0}_context *from, int64_t common);
)";

/// Takes the prefix, the entry point's symbol, and its parameters as fields.
static constexpr const char *kBatchPart = R"(
typedef struct {{
  {2};
  int status;
} {1}_call;

/* Makes `count` calls, each with a context of its own, on the threads of
   `context`, which may be one of those. Layers read their weights once for all
   calls, and each result is that of its call alone. If some fail, the others
   still take effect, and `context` gets the first error. */
int {1}_batch({0}_context *context, {1}_call *calls, int64_t count);
)";

static constexpr const char *kEnd = R"(
#ifdef __cplusplus
}
#endif

#endif
)";

static std::string getCType(const Port &port) {
  Type type = port.type.getElementType();
  if (type.isF32() || type.isF64())
    return type.isF32() ? "float" : "double";
  // Narrower floats are passed as their bits.
  bool isUnsigned =
      port.isUnsigned || type.isInteger(1) || isa<FloatType>(type);
  return llvm::formatv("{0}int{1}_t", isUnsigned ? "u" : "",
                       8 * getElementSize(type));
}

/// The parameters for the dynamic sizes of `port`.
static SmallVector<std::string> declareSizes(const Port &port, StringRef type,
                                             StringRef name) {
  SmallVector<std::string> parameters;
  for (int64_t dim = 0; dim < port.type.getRank(); ++dim)
    if (port.type.isDynamicDim(dim))
      parameters.push_back(llvm::formatv("{0}{1}_dim{2}", type, name, dim));
  return parameters;
}

static void declareEntryPoint(raw_ostream &os, StringRef prefix,
                              const EntryPoint &entry, bool isForCPU) {
  SmallVector<std::string> parameters = {(prefix + "_context *context").str()};
  SmallVector<std::string> sizeParameters = parameters;
  os << "\n/*";
  auto describe = [&](StringRef name, const Port &port) {
    os << "\n   " << name << ": " << port.type.getElementType() << ' '
       << formatShape(port.type.getShape());
    if (port.scale > 0)
      os << llvm::formatv(", scale {0:e8}, zero point {1}", port.scale,
                          port.zeroPoint);
    // Only as an identifier is a user's name sure not to end the comment.
    if (port.name != name)
      os << ", " << toIdentifier(port.name);
  };
  for (auto [index, port] : llvm::enumerate(entry.inputs)) {
    std::string name = "arg" + std::to_string(index);
    describe(name, port);
    parameters.push_back("const " + getCType(port) + " *" + name);
    llvm::append_range(parameters, declareSizes(port, "int64_t ", name));
    llvm::append_range(sizeParameters, declareSizes(port, "int64_t ", name));
  }
  for (auto [index, port] : llvm::enumerate(entry.results)) {
    std::string name = "result" + std::to_string(index);
    describe(name, port);
    parameters.push_back(getCType(port) + " *" + name);
    llvm::append_range(sizeParameters, declareSizes(port, "int64_t *", name));
  }
  os << "\n*/\nint " << entry.symbol << '(' << llvm::join(parameters, ", ")
     << ");\n";
  if (!entry.sizesSymbol.empty())
    os << "\n/* Gives the dynamic sizes of that function's results. */\nint "
       << entry.sizesSymbol << '(' << llvm::join(sizeParameters, ", ")
       << ");\n";
  if (isForCPU && !entry.batchSymbol.empty())
    os << llvm::formatv(kBatchPart, prefix, entry.symbol,
                        llvm::join(parameters, ";\n  "));
}

std::string quantopt::makeHeader(const Interface &interface,
                                 const Target &target) {
  std::string header;
  llvm::raw_string_ostream os(header);
  os << kHeaderMark
     << llvm::formatv(kPreamble, interface.prefix,
                      StringRef(interface.prefix).upper(),
                      static_cast<int>(Status::Ok),
                      static_cast<int>(Status::InvalidInput),
                      static_cast<int>(Status::UnsupportedCPU),
                      static_cast<int>(Status::OutOfMemory),
                      static_cast<int>(Status::UnsupportedGPU),
                      static_cast<int>(Status::GPUError),
                      static_cast<int>(Status::MissingWeights));
  if (interface.hasState)
    os << llvm::formatv(kStatePart, interface.prefix);
  if (interface.hasState && !target.isGPU())
    os << llvm::formatv(kCopyPart, interface.prefix);
  if (target.isGPU())
    os << llvm::formatv(kGPUPart, interface.prefix);
  for (const EntryPoint &entry : interface.entryPoints)
    declareEntryPoint(os, interface.prefix, entry, !target.isGPU());
  os << kEnd;
  return header;
}

static std::string toUTF8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

static llvm::json::Array describePorts(ArrayRef<Port> ports) {
  llvm::json::Array all;
  for (const Port &port : ports)
    all.push_back(llvm::json::Array{toUTF8(port.name), getTypeName(port),
                                    llvm::json::Array(port.type.getShape()),
                                    port.scale, port.zeroPoint});
  return all;
}

std::string quantopt::describe(const Interface &interface) {
  llvm::json::Object functions;
  for (const EntryPoint &entry : interface.entryPoints)
    functions[toUTF8(entry.name)] =
        llvm::json::Object{{"symbol", entry.symbol},
                           {"sizes_symbol", entry.sizesSymbol},
                           {"batch_symbol", entry.batchSymbol},
                           {"inputs", describePorts(entry.inputs)},
                           {"results", describePorts(entry.results)}};
  llvm::json::Value all =
      llvm::json::Object{{"version", 1},
                         {"prefix", interface.prefix},
                         {"has_state", interface.hasState},
                         // Earlier libraries lack `truncate` and `fork`.
                         {"can_rewind", true},
                         {"functions", std::move(functions)}};
  return llvm::formatv("{0}", all);
}
