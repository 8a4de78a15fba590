//===- Evidence.cpp - The samples, and how far to trust them --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Evidence.h"

#include "QuantOpt/Numerics/Likeness.h"
#include "QuantOpt/Numerics/Quantile.h"

#include <cmath>

#include <random>

using namespace mlir;
using namespace mlir::quantopt;

/// One sample in this many is held out.
static constexpr size_t kHoldOutPeriod = 4;
static constexpr size_t kMinSamplesToHoldOut = 8;

Evidence::Evidence(ArrayRef<Sample> all, ArrayRef<Port> ports,
                   size_t numTensors, bool isStream) {
  Likeness likeness;
  for (const Sample &sample : all) {
    std::vector<std::vector<float>> tensors;
    for (auto [tensor, port] : llvm::zip_equal(sample, ports))
      tensors.push_back(toFloats(tensor, port));
    likeness.add(llvm::to_vector_of<ArrayRef<float>>(tensors));
  }
  // The samples are in the order of their hashes, so the first few are a fair
  // test. Near copies are a test only if whole neighbourhoods are held out.
  Likeness::Finding finding = likeness.find();
  if (isStream)
    llvm::sort(finding.order);
  for (size_t number : finding.order)
    samples.push_back(all[number]);
  numDistinct = samples.size();
  alike = finding.areAlike;
  worth = finding.worth;
  if (samples.size() >= kMinSamplesToHoldOut)
    numHeldOut = samples.size() / kHoldOutPeriod;
  peaks.resize(numTensors, std::vector<float>(samples.size()));
}

void Evidence::lengthen(size_t length) {
  size_t times = length / samples.size();
  if (times < 2)
    return;
  std::vector<Sample> stream;
  for (ArrayRef<Sample> part : {ArrayRef(samples).take_front(numHeldOut),
                                ArrayRef(samples).drop_front(numHeldOut)}) {
    // Repeated in one order, the samples would be a periodic signal, which a
    // filter may reject.
    std::vector<Sample> shuffled = part;
    std::mt19937_64 random(part.size());
    for (size_t round = 0; round < times; ++round) {
      llvm::append_range(stream, shuffled);
      llvm::shuffle(shuffled.begin(), shuffled.end(), random);
    }
  }
  samples = std::move(stream);
  numHeldOut *= times;
  for (std::vector<float> &own : peaks)
    own.resize(samples.size());
}

void Evidence::addPeak(size_t tensor, size_t sample, ArrayRef<float> values) {
  // As integers, magnitudes keep their order, and the loop vectorizes.
  constexpr auto kInfinity = std::bit_cast<int32_t>(HUGE_VALF);
  int32_t peak = 0;
  for (float value : values) {
    int32_t size = std::bit_cast<int32_t>(value) & INT32_MAX;
    peak = std::max(peak, size < kInfinity ? size : 0);
  }
  peaks[tensor][sample] = std::bit_cast<float>(peak);
}

float Evidence::getWildLimit(size_t tensor) const {
  return quantopt::getWildLimit(peaks[tensor]);
}

llvm::BitVector Evidence::findTame() const {
  llvm::BitVector tame(samples.size(), true);
  for (size_t tensor = 0; tensor < peaks.size(); ++tensor) {
    float limit = getWildLimit(tensor);
    for (auto [sample, peak] : llvm::enumerate(peaks[tensor]))
      if (peak > limit)
        tame.reset(sample);
  }
  return tame;
}
