//===- KeptSamples.cpp - A few samples to measure with --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Quantize/KeptSamples.h"
#include "QuantOpt/Dialect/Resources.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Support/NumPy.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr size_t kMinSamples = 4, kMaxSamples = 1024;
static constexpr size_t kMaxBytes = 40 << 20;

void KeptSamples::add(ArrayRef<Port> ports, ArrayRef<TensorRef> tensors) {
  std::vector<Tensor> sample;
  for (auto [port, tensor] : llvm::zip_equal(ports, tensors))
    sample.push_back(
        {port.type.clone(tensor.shape), getBytes(tensor, port).str()});
  std::string digests;
  size_t size = 0;
  for (const Tensor &tensor : sample) {
    digests += formatShape(tensor.type.getShape()) +
               std::to_string(llvm::xxh3_64bits(tensor.bytes));
    size += tensor.bytes.size();
  }
  uint64_t hash = keepsOrder ? samples.size() : llvm::xxh3_64bits(digests);
  numDropped += hash >= threshold;
  if (hash >= threshold || !samples.emplace(hash, std::move(sample)).second)
    return;
  totalBytes += size;
  while (samples.size() > kMaxSamples ||
         (samples.size() > kMinSamples && totalBytes > kMaxBytes)) {
    auto last = samples.extract(std::prev(samples.end()));
    threshold = last.key();
    ++numDropped;
    for (const Tensor &tensor : last.mapped())
      totalBytes -= tensor.bytes.size();
  }
}

void KeptSamples::attach(ModuleOp module) const {
  if (samples.empty())
    return;
  Builder builder(module);
  SmallVector<Attribute> all;
  for (const std::vector<Tensor> &sample : llvm::make_second_range(samples)) {
    SmallVector<Attribute> tensors;
    // As resources, they can be read in place.
    for (const Tensor &tensor : sample)
      tensors.push_back(makeResource(
          tensor.type, ArrayRef(tensor.bytes.data(), tensor.bytes.size())));
    all.push_back(builder.getArrayAttr(tensors));
  }
  module->setAttr(QuantOptDialect::kSamplesAttr, builder.getArrayAttr(all));
  if (numDropped > 0)
    module->setAttr(QuantOptDialect::kSampleCountAttr,
                    builder.getIndexAttr(std::ssize(samples) + numDropped));
}

void KeptSamples::remarkOnUse(ModuleOp module, size_t numJudged) {
  size_t kept =
      module->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr).size();
  auto given =
      module->getAttrOfType<IntegerAttr>(QuantOptDialect::kSampleCountAttr);
  if (!given && numJudged == kept)
    return;
  InFlightDiagnostic remark = emitRemark(UnknownLoc::get(module.getContext()));
  if (given)
    remark << "planned on " << kept << " of " << given.getInt()
           << " samples, as at most " << kMaxSamples << " or "
           << (kMaxBytes >> 20) << " MB are kept";
  else
    remark << "planned on all " << kept << " samples";
  if (numJudged < kept)
    remark << "; " << numJudged << " of them measure the error";
}

FailureOr<std::vector<Sample>> KeptSamples::read(ModuleOp module,
                                                 ArrayRef<Port> ports) {
  std::vector<Sample> result;
  auto all = module->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr);
  for (Attribute element : all ? all.getValue() : ArrayRef<Attribute>()) {
    auto tensors = dyn_cast<ArrayAttr>(element);
    Sample &sample = result.emplace_back();
    for (size_t i = 0; tensors && i < std::min(tensors.size(), ports.size());
         ++i) {
      auto resource = dyn_cast<DenseResourceElementsAttr>(tensors[i]);
      if (resource && ConstantData::get(resource) &&
          resource.getType().getElementType() == ports[i].type.getElementType())
        sample.push_back(
            {resource.getData().data(), resource.getType().getShape()});
    }
    if (sample.size() != ports.size())
      return emitError(module.getLoc(), "'")
             << QuantOptDialect::kSamplesAttr
             << "' does not hold samples for this function";
  }
  return result;
}
