//===- Driver.cpp - The part of the CUDA driver that models call ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Device memory faults outside of kernels and copies, and so does the page
// after each allocation.

#include "Emulator.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SHA256.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

using namespace emulator;

static constexpr size_t kPageBytes = 4096;
/// Few enough that a resident block takes several tiles of a small layer.
static constexpr int kMultiprocessors = 3;

namespace {

enum Result : uint16_t {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidImage = 200,
  InvalidContext = 201,
  NotFound = 500,
  LaunchFailed = 719,
  Unknown = 999
};

struct KernelNodeParams {
  Kernel *kernel;
  unsigned grid[3], block[3], sharedBytes;
  void **parameters, **extra;
};

/// A launch, with its own copy of the parameters.
struct Node {
  explicit Node(const KernelNodeParams &params) : params(params) {
    for (auto [number, bytes] :
         llvm::enumerate(params.kernel->parameterBytes)) {
      auto *value = static_cast<char *>(params.parameters[number]);
      values.emplace_back(value, value + bytes);
    }
  }

  KernelNodeParams params;
  std::vector<std::vector<char>> values;
};

/// Only chains are supported. The handle of a node is its number, from 1 on.
using Graph = std::vector<Node>;

struct Device {
  int capability = 90, version = 12040;
  /// The context that all memory is said to belong to.
  void *owner = this;
  /// What `cuModuleLoadData` loads in place of the PTX.
  std::shared_ptr<Module> next;
  std::multimap<Module *, std::shared_ptr<Module>> loaded;
  /// The pages of each allocation, by its address.
  std::map<char *, llvm::MutableArrayRef<char>> allocations;
  int references = 0, pushes = 0, graphs = 0;
  bool isCapturing = false;
  llvm::StringMap<int> calls;
  std::string failing;
};

} // namespace

// Never destroyed, since contexts may outlive the static destructors.
static Device &device = *new Device;

/// Runs `action` unless a test has asked the function called `name` to fail.
template <typename Action>
static int call(llvm::StringRef name, const Action &action) {
  ++device.calls[name];
  if (device.failing == name)
    return Unknown;
  if constexpr (std::is_void_v<decltype(action())>) {
    action();
    return Success;
  } else {
    return action();
  }
}

template <typename Action>
static int callInContext(llvm::StringRef name, const Action &action) {
  return device.pushes > 0 ? call(name, action) : InvalidContext;
}

static auto unlockMemory() {
  auto protect = [](int access) {
    for (auto [address, pages] : device.allocations)
      mprotect(pages.data(), pages.size(), access);
  };
  protect(PROT_READ | PROT_WRITE);
  return llvm::scope_exit([=] { protect(PROT_NONE); });
}

static Result report(llvm::Error error, Result failure) {
  if (!error)
    return Success;
  llvm::errs() << "emulator: " << toString(std::move(error)) << '\n';
  return failure;
}

static Result run(Node &node) {
  auto [kernel, grid, block, sharedBytes, _, extra] = node.params;
  if (grid[0] == 0 || grid[0] > INT32_MAX || block[0] != kernel->threads ||
      sharedBytes > kernel->maxSharedBytes)
    return InvalidValue;
  auto parameters =
      llvm::map_to_vector(node.values, [](std::vector<char> &value) -> void * {
        return value.data();
      });
  auto lock = unlockMemory();
  return report(launch(*kernel, grid[0], sharedBytes, parameters.data()),
                LaunchFailed);
}

static Graph *createGraph(const Graph &nodes) {
  ++device.graphs;
  return new Graph(nodes);
}

static void destroyGraph(Graph *graph) {
  --device.graphs;
  delete graph;
}

/// Serves a program that does not call `emulatorPrepare`. The folder has the
/// kernels for each PTX, in a file that is named by the SHA-256 of the PTX.
static llvm::Error prepareFromFolder(llvm::StringRef folder,
                                     llvm::StringRef ptx) {
  std::string path =
      folder.str() + "/" +
      llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(ptx)),
                  /*LowerCase=*/true);
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return llvm::createFileError(path, file.getError());
  return Module::compile((*file)->getBuffer()).moveInto(device.next);
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

//===----------------------------------------------------------------------===//
// For the tests
//===----------------------------------------------------------------------===//

int emulatorPrepare(const char *kernels, int capability) {
  device.capability = capability;
  return report(Module::compile(kernels).moveInto(device.next), InvalidImage);
}

void emulatorFail(const char *function) { device.failing = function; }

void emulatorSetVersion(int version) { device.version = version; }

void emulatorDisownMemory(bool disowns) {
  device.owner = disowns ? static_cast<void *>(&device.next) : &device;
}

void emulatorSetCapturing(bool isCapturing) {
  device.isCapturing = isCapturing;
}

int emulatorCountCalls(const char *function) { return device.calls[function]; }

int emulatorCountResources() {
  return device.references + device.pushes + device.graphs +
         static_cast<int>(device.loaded.size() + device.allocations.size());
}

//===----------------------------------------------------------------------===//
// The driver's API
//===----------------------------------------------------------------------===//

int cuGetErrorString(int, const char **text) {
  *text = "emulated failure";
  return Success;
}

int cuInit(unsigned) {
  return call(__func__, [] {});
}

int cuDriverGetVersion(int *result) {
  return call(__func__, [&] { *result = device.version; });
}

int cuDeviceGet(int *result, int) {
  return call(__func__, [&] { *result = 0; });
}

int cuDeviceGetAttribute(int *result, int key, int) {
  return call(__func__, [&] {
    const std::map<int, int> attributes = {{16, kMultiprocessors},
                                           {75, device.capability / 10},
                                           {76, device.capability % 10}};
    *result = attributes.at(key);
  });
}

int cuDevicePrimaryCtxRetain(void **context, int) {
  return call(__func__, [&] {
    ++device.references;
    *context = &device;
  });
}

int cuDevicePrimaryCtxRelease_v2(int) {
  return call(__func__, [] { --device.references; });
}

int cuCtxGetCurrent(void **context) {
  return call(__func__, [&] { *context = device.pushes ? &device : nullptr; });
}

int cuCtxGetDevice(int *result) {
  return callInContext(__func__, [&] { *result = 0; });
}

int cuCtxPushCurrent_v2(void *) {
  return call(__func__, [] { ++device.pushes; });
}

int cuCtxPopCurrent_v2(void **) {
  return callInContext(__func__, [] { --device.pushes; });
}

int cuModuleLoadData(Module **module, const char *ptx) {
  return callInContext(__func__, [&] {
    if (const char *folder = std::getenv("EMULATOR_KERNELS"))
      if (llvm::Error error = prepareFromFolder(folder, ptx))
        return report(std::move(error), InvalidImage);
    *module = device.loaded.emplace(device.next.get(), device.next)->first;
    return Success;
  });
}

int cuModuleUnload(Module *module) {
  return callInContext(
      __func__, [&] { device.loaded.erase(device.loaded.find(module)); });
}

int cuModuleGetFunction(Kernel **kernel, Module *module, const char *name) {
  return callInContext(__func__, [&] {
    auto found = module->kernels.find(name);
    if (found == module->kernels.end())
      return NotFound;
    *kernel = &found->second;
    return Success;
  });
}

int cuFuncSetAttribute(Kernel *kernel, int, int sharedBytes) {
  return callInContext(__func__, [&] {
    // The CUDA C++ Programming Guide's limits for one block.
    const std::map<int, int> kilobytes = {{80, 163}, {89, 99}, {90, 227}};
    kernel->maxSharedBytes = sharedBytes;
    return sharedBytes <= kilobytes.at(device.capability) << 10 ? Success
                                                                : InvalidValue;
  });
}

int cuLaunchKernel(Kernel *kernel, unsigned blocks, unsigned, unsigned,
                   unsigned threads, unsigned, unsigned, unsigned sharedBytes,
                   void *, void **parameters, void **) {
  return callInContext(__func__, [&] {
    Node node({kernel,
               {blocks, 1, 1},
               {threads, 1, 1},
               sharedBytes,
               parameters,
               nullptr});
    return run(node);
  });
}

int cuGraphCreate(Graph **graph, unsigned) {
  return callInContext(__func__, [&] { *graph = createGraph({}); });
}

int cuGraphAddKernelNode(size_t *node, Graph *graph, const size_t *dependencies,
                         size_t numDependencies,
                         const KernelNodeParams *params) {
  return callInContext(__func__, [&] {
    if ((numDependencies == 1 ? dependencies[0] : 0) != graph->size())
      return InvalidValue;
    graph->emplace_back(*params);
    *node = graph->size();
    return Success;
  });
}

int cuGraphInstantiate_v2(Graph **executable, Graph *graph, void **, char *,
                          size_t) {
  return callInContext(__func__, [&] { *executable = createGraph(*graph); });
}

int cuGraphExecKernelNodeSetParams(Graph *executable, size_t node,
                                   const KernelNodeParams *params) {
  return callInContext(__func__,
                       [&] { executable->at(node - 1) = Node(*params); });
}

int cuGraphLaunch(Graph *executable, void *) {
  return callInContext(__func__, [&] {
    for (Node &node : *executable)
      if (Result result = run(node))
        return result;
    return Success;
  });
}

int cuGraphExecDestroy(Graph *executable) {
  return callInContext(__func__, [&] { destroyGraph(executable); });
}

int cuGraphDestroy(Graph *graph) {
  return callInContext(__func__, [&] { destroyGraph(graph); });
}

int cuMemAlloc_v2(char **address, size_t bytes) {
  return callInContext(__func__, [&] {
    size_t size = llvm::alignTo(bytes, kPageBytes);
    void *memory = mmap(nullptr, size + kPageBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
      return OutOfMemory;
    std::memset(memory, kPoison, size);
    mprotect(memory, size + kPageBytes, PROT_NONE);
    *address = static_cast<char *>(memory) + size - llvm::alignTo(bytes, 16);
    device.allocations[*address] = {static_cast<char *>(memory), size};
    return Success;
  });
}

int cuMemFree_v2(char *address) {
  return callInContext(__func__, [&] {
    auto allocation = device.allocations.extract(address);
    if (!allocation)
      return InvalidValue;
    munmap(allocation.mapped().data(), allocation.mapped().size() + kPageBytes);
    return Success;
  });
}

int cuMemcpyAsync(void *target, const void *source, size_t bytes, void *) {
  return callInContext(__func__, [&] {
    auto lock = unlockMemory();
    std::memcpy(target, source, bytes);
  });
}

int cuMemsetD8Async(void *target, unsigned char value, size_t bytes, void *) {
  return callInContext(__func__, [&] {
    auto lock = unlockMemory();
    std::memset(target, value, bytes);
  });
}

int cuPointerGetAttributes(unsigned count, const int *keys, void **results,
                           char *address) {
  return call(__func__, [&] {
    auto after = device.allocations.upper_bound(address);
    bool isOnDevice = after != device.allocations.begin() &&
                      address < std::prev(after)->second.end();
    // The context, the type of memory, or else the number of the device.
    for (unsigned i = 0; i < count; ++i)
      if (keys[i] == 1)
        *static_cast<void **>(results[i]) = isOnDevice ? device.owner : nullptr;
      else
        *static_cast<int *>(results[i]) = keys[i] == 2 && isOnDevice ? 2 : 0;
  });
}

int cuStreamIsCapturing(void *, int *status) {
  return callInContext(__func__, [&] { *status = device.isCapturing; });
}

int cuStreamSynchronize(void *) {
  return callInContext(__func__, [] {});
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
