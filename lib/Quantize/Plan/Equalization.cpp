//===- Equalization.cpp - Evening out the channels of images --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/Equalization.h"

#include "Plan/Streams.h"
#include "QuantOpt/Execution/KernelCache.h"
#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "Repair/Measure.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

/// The power of a channel's excess that is taken off. At 1, the readers'
/// weights would become as uneven as the channels were.
static constexpr float kStrength = 0.75F;

/// Builds the largest magnitude in each channel of `tensor`.
static Value buildPeaks(Value tensor, ArrayRef<int64_t> axes) {
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  TensorBuilder b(builder, tensor.getLoc());
  AffineMap identity = b.getIdentity(tensor);
  AffineMap channels = identity.getSubMap(llvm::to_vector_of<unsigned>(axes));
  Value zeros =
      b.fill(applyPermutationMap<OpFoldResult>(channels, b.getSizes(tensor)),
             b.zero(builder.getF32Type()));
  return b.generic({{tensor, identity}}, {zeros, channels},
                   [&](ValueRange args) {
                     Value negated = b.create<arith::NegFOp>(args[0]);
                     Value size = b.create<arith::MaxNumFOp>(args[0], negated);
                     return b.create<arith::MaxNumFOp>(args[1], size);
                   });
}

/// For each stream, the largest magnitude in each channel of its marks.
static FailureOr<std::vector<std::vector<float>>>
measurePeaks(func::FuncOp function, ArrayRef<Stream> streams) {
  FunctionCopy copy = copyFunction(function);
  SmallVector<size_t> owners;
  for (auto [number, stream] : llvm::enumerate(streams))
    for (const auto &[tensor, axes] : stream.marks) {
      copy.addResults(buildPeaks(copy.mapping.lookup(tensor), axes));
      owners.push_back(number);
    }
  eraseMarks(*copy.module);
  KernelCache cache;
  std::unique_ptr<Runner> runner = Runner::create(copy.function, cache);
  if (!runner)
    return failure();
  FailureOr<std::vector<Sample>> samples = KeptSamples::read(
      function->getParentOfType<ModuleOp>(), runner->getEntryPoint().inputs);
  if (failed(samples))
    return failure();

  std::vector<std::vector<float>> peaks(streams.size());
  for (const Sample &sample : *samples) {
    FailureOr<Results> results = runner->run(sample);
    if (failed(results))
      return failure();
    for (auto [owner, result] :
         llvm::zip_equal(owners, ArrayRef(*results).take_back(owners.size()))) {
      peaks[owner].resize(getFloats(result).size());
      for (auto [peak, size] : llvm::zip_equal(peaks[owner], getFloats(result)))
        peak = std::max(peak, size);
    }
  }
  return peaks;
}

FailureOr<std::vector<ChannelFactors>>
quantopt::planEqualization(func::FuncOp function) {
  std::vector<ChannelFactors> changes;
  std::vector<Stream> streams = findStreams(function);
  if (streams.empty())
    return changes;
  FailureOr<std::vector<std::vector<float>>> peaks =
      measurePeaks(function, streams);
  if (failed(peaks))
    return failure();
  for (auto [stream, factors] : llvm::zip_equal(streams, *peaks)) {
    std::vector<float> active = factors;
    std::erase(active, 0.0F);
    if (active.empty() || std::isinf(*llvm::max_element(active)))
      continue;
    // A small channel may only have been idle in these samples, so none is
    // enlarged.
    float median = getQuantile(active, 0.5);
    for (float &factor : factors)
      factor = std::pow(std::max(factor / median, 1.0F), kStrength);
    for (StringRef reader : stream.readers)
      changes.push_back({reader.str(), /*areForInput=*/true, factors});
    for (float &factor : factors)
      factor = 1 / factor;
    for (StringRef writer : stream.writers)
      changes.push_back({writer.str(), /*areForInput=*/false, factors});
  }
  return changes;
}
