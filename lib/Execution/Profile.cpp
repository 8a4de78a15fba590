//===- Profile.cpp - The time that each kernel takes ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Profile.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <chrono>

using namespace mlir;
using namespace mlir::quantopt;

using Clock = std::chrono::steady_clock;

static constexpr auto kDuration = std::chrono::seconds(1);
static constexpr int kMinCalls = 3, kMaxCalls = 1000;

namespace {

struct Event {
  const char *label;
  int64_t operations;
  Clock::time_point time;
};

} // namespace

static thread_local std::vector<Event> *currentEvents = nullptr;

void Profile::enterKernel(const char *label, int64_t operations) {
  if (currentEvents)
    currentEvents->push_back({label, operations, Clock::now()});
}

llvm::Expected<Profile> Profile::measure(Session &session,
                                         const EntryPoint &entry,
                                         ArrayRef<TensorRef> inputs) {
  // The first call also allocates.
  session.reset();
  llvm::Expected<SmallVector<HostTensor>> results = session.run(entry, inputs);
  if (!results)
    return results.takeError();
  auto buffers =
      llvm::map_to_vector(*results, [](HostTensor &result) -> void * {
        return result.getBytes().data();
      });

  Profile profile;
  std::vector<Event> events;
  llvm::SaveAndRestore restore(currentEvents, &events);
  Clock::time_point end = Clock::now() + kDuration;
  for (int call = 0;
       call < kMinCalls || (call < kMaxCalls && Clock::now() < end); ++call) {
    events.clear();
    session.reset();
    if (llvm::Error error = session.runInto(entry, inputs, buffers))
      return error;
    enterKernel("", 0);
    for (size_t i = 0; i + 1 < events.size(); ++i) {
      if (i == profile.kernels.size())
        profile.kernels.push_back({events[i].label, events[i].operations, {}});
      profile.kernels[i].seconds.push_back(
          std::chrono::duration<double>(events[i + 1].time - events[i].time)
              .count());
    }
  }
  if (profile.kernels.empty())
    return llvm::createStringError(
        "there is no CPU kernel to profile; for a GPU, use its own profiler");
  for (Kernel &kernel : profile.kernels)
    llvm::sort(kernel.seconds);
  return profile;
}

void Profile::print(raw_ostream &os) const {
  auto printRow = [&](double seconds, int64_t operations, StringRef label) {
    auto [layer, kernel] = label.rsplit('\t');
    std::string rate;
    if (operations > 0)
      rate = llvm::formatv("{0:F0}",
                           static_cast<double>(operations) / seconds / 1e9);
    os << llvm::formatv("{0,9:F3} {1,6}  {2,-40} {3}\n", seconds * 1e3, rate,
                        kernel, layer);
  };
  os << llvm::formatv("{0,9} {1,6}  {2,-40} layer\n", "ms", "GOP/s", "kernel");
  // The time and the number of the kernels of each kind.
  llvm::MapVector<StringRef, std::pair<double, int>> kinds;
  double seconds = 0;
  int64_t operations = 0;
  for (const Kernel &kernel : kernels) {
    double median = kernel.seconds[kernel.seconds.size() / 2];
    printRow(median, kernel.operations, kernel.label);
    StringRef kind =
        StringRef(kernel.label).rsplit('\t').second.split(" [").first;
    kinds[kind].first += median;
    ++kinds[kind].second;
    seconds += median;
    operations += kernel.operations;
  }
  printRow(seconds, operations, "\ttotal");

  os << llvm::formatv("\n{0,9} {1,6} {2,6}  kind\n", "ms", "share", "count");
  auto ranked = kinds.takeVector();
  llvm::sort(ranked, [](const auto &lhs, const auto &rhs) {
    return lhs.second > rhs.second;
  });
  for (const auto &[kind, own] : ranked)
    os << llvm::formatv("{0,9:F3} {1,6:P0} {2,6}  {3}\n", own.first * 1e3,
                        own.first / seconds, own.second, kind);
}
