//===- Statistics.cpp - The statistics that belong to a module ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Statistics.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <set>

using namespace mlir;
using namespace mlir::quantopt;

SmallVector<CalibrateOp> quantopt::getActivations(Operation *root) {
  SmallVector<CalibrateOp> ops;
  root->walk([&](CalibrateOp op) {
    if (!op.getChannelAxes())
      ops.push_back(op);
  });
  return ops;
}

bool quantopt::isObserved(CalibrateOp mark) {
  return !mark.getChannelAxes() &&
         !mark->hasAttr(QuantOptDialect::kUnobservedAttr);
}

static std::string computeFingerprint(ModuleOp module) {
  std::set<uint64_t> parts;
  auto visit = [&](Operation *op) {
    if (op->getNumResults() != 1 ||
        !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
      return;
    if (Attribute value;
        matchPattern(op, m_Constant(&value)) && ConstantData::isReadable(value))
      parts.insert(ConstantData::hash(value));
    else if (FloatAttr scalar; matchPattern(op, m_Constant(&scalar)))
      parts.insert(llvm::bit_cast<uint64_t>(scalar.getValueAsDouble()));
    else if (op->hasTrait<OpTrait::Elementwise>())
      parts.insert(llvm::xxh3_64bits(op->getName().getStringRef()));
  };
  for (Operation *symbol : findUsedSymbols(
           module, llvm::to_vector_of<Operation *>(getModelFunctions(module))))
    symbol->walk(visit);
  std::string listed;
  for (uint64_t part : parts)
    listed += llvm::utohexstr(part) + ",";
  return llvm::utohexstr(llvm::xxh3_64bits(listed));
}

Statistics quantopt::makeEmptyStatistics(ModuleOp module) {
  Statistics statistics{computeFingerprint(module), {}};
  for (CalibrateOp op : getActivations(module))
    statistics.tensors.try_emplace(op.getName().str());
  return statistics;
}

/// A branch that no sample has taken has no ranges, so it stays in float.
static void unmarkUntakenBranches(ModuleOp module) {
  module.walk([](scf::IfOp branch) {
    for (Region &side : branch->getRegions()) {
      SmallVector<CalibrateOp> marks;
      side.walk([&](CalibrateOp op) { marks.push_back(op); });
      if (llvm::none_of(marks, std::mem_fn(&CalibrateOp::getHistogramAttr)))
        for (CalibrateOp op : marks)
          IRRewriter(op).replaceOp(op, op->getOperand(0));
    }
  });
}

llvm::Error quantopt::attachStatistics(ModuleOp module,
                                       const Statistics &statistics) {
  Statistics own = makeEmptyStatistics(module);
  if (llvm::Error error = own.merge(statistics, "the given object"))
    return error;
  bool sawValues = own.tensors.empty() ||
                   (module->hasAttr(QuantOptDialect::kSamplesAttr) &&
                    (!llvm::all_of(getActivations(module), isObserved) ||
                     llvm::any_of(getModelFunctions(module), findOpaque)));
  for (CalibrateOp op : getActivations(module)) {
    Histogram histogram = statistics.tensors.at(op.getName().str());
    // Left without one, the op is reported and not given a made-up range.
    if (histogram.getCount() == 0)
      continue;
    sawValues = true;
    if (HistogramAttr earlier = op.getHistogramAttr())
      histogram.merge(earlier.getValue());
    op.setHistogramAttr(HistogramAttr::get(module.getContext(), histogram));
  }
  if (!sawValues)
    return llvm::createStringError(
        "calibration needs samples, and got none; give 'data' or 'stats'");
  unmarkUntakenBranches(module);
  return llvm::Error::success();
}
