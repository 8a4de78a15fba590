//===- Judge.cpp - Compares a model's results with float's ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Judge.h"

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Numerics/Quantile.h"
#include "QuantOpt/Support/Parallel.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

/// Bounds the memory: the values of the float results that are kept.
static constexpr size_t kMaxValues = 48 << 20;
/// The bulk of a result leaves out one row in this many.
static constexpr size_t kBulkPeriod = 20;
/// A score's name is its flag's name, this suffix and a number.
static constexpr StringLiteral kScoreSuffix = " score ";

/// Whether `op` at most shifts, scales or masks the elements that it reads.
static bool keepsLogits(linalg::GenericOp op) {
  return isElementwise(op) &&
         llvm::all_of(op.getBody()->without_terminator(), [](Operation &step) {
           return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                      arith::DivFOp, arith::SelectOp, arith::ConstantOp,
                      arith::ExtFOp, arith::TruncFOp>(step) ||
                  llvm::none_of(step.getOperandTypes(),
                                llvm::IsaPred<FloatType>);
         });
}

/// Whether `value` is the sums of a layer, as the head of a classifier gives.
static bool isFromLayer(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (matchContraction(op))
      return true;
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (!movesData(op) && !isa<tensor::InsertSliceOp>(op) &&
        !(generic && keepsLogits(generic)))
      return false;
    auto sources = llvm::filter_to_vector(op->getOperands(), [&](Value input) {
      return isa<FloatType>(getElementTypeOrSelf(input)) &&
             !isa<BlockArgument>(input) && !isKnownAtCompileTime(input) &&
             (!generic || llvm::is_contained(generic.getInputs(), input)) &&
             !input.getDefiningOp<tensor::EmptyOp>();
    });
    if (sources.size() != 1)
      return false;
    value = sources.front();
  }
  return false;
}

static ResultKind classify(Value result, const Port &port) {
  // Narrow integers are pixels, sound or codes.
  if (auto type = dyn_cast<IntegerType>(port.type.getElementType()))
    return type.getWidth() == 8 || type.getWidth() == 16 || port.scale != 0
               ? ResultKind::Quantities
               : ResultKind::Labels;
  if (StringRef(port.name).contains_insensitive("logit"))
    return ResultKind::Logits;
  return isFromLayer(result) ? ResultKind::Sums : ResultKind::Quantities;
}

static void findScores(Value flags, SetVector<Value> &scores) {
  Operation *op = flags.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (movesData(op))
    return findScores(op->getOperand(0), scores);
  if (!generic || !isElementwise(generic))
    return;
  bool givesFlags = getElementTypeOrSelf(flags).isInteger(1);
  for (Value input : generic.getInputs()) {
    Type element = getElementTypeOrSelf(input);
    if (element.isInteger(1) && (givesFlags || generic.getNumDpsInputs() == 1))
      findScores(input, scores);
    else if (givesFlags && element.isF32() &&
             isa<TensorType>(input.getType()) && !isa<BlockArgument>(input) &&
             !isKnownAtCompileTime(input))
      scores.insert(input);
  }
}

void quantopt::returnFlagScores(func::FuncOp function) {
  auto end = cast<func::ReturnOp>(function.front().getTerminator());
  for (unsigned index : llvm::seq(function.getNumResults())) {
    SetVector<Value> scores;
    findScores(end.getOperand(index), scores);
    auto name = function.getResultAttrOfType<StringAttr>(
        index, QuantOptDialect::kNameAttr);
    for (Value score : scores) {
      unsigned last = function.getNumResults();
      (void)function.insertResult(last, score.getType(), {});
      end.getOperandsMutable().append(score);
      if (name)
        function.setResultAttr(
            last, QuantOptDialect::kNameAttr,
            StringAttr::get(name.getContext(),
                            name.getValue() + kScoreSuffix + Twine(last)));
    }
  }
}

FailureOr<Judge> Judge::create(func::FuncOp function, ArrayRef<Port> ports,
                               ArrayRef<std::string> outputs) {
  auto names = llvm::map_to_vector(ports, [](const Port &p) { return p.name; });
  for (const std::string &name : outputs)
    if (!llvm::is_contained(names, name))
      return emitError(UnknownLoc::get(function.getContext()),
                       "'outputs' has '")
             << name << "', but the results are: " << llvm::join(names, ", ");
  Judge judge;
  Operation *terminator = function.front().getTerminator();
  for (auto [index, port] : llvm::enumerate(ports))
    if (outputs.empty() ||
        llvm::is_contained(outputs,
                           StringRef(port.name).split(kScoreSuffix).first))
      judge.outputs.push_back(
          {index, port, classify(terminator->getOperand(index), port)});
  return judge;
}

bool Judge::hasRoom() const { return numValues < kMaxValues; }

void Judge::addSample(const Sample &sample, ArrayRef<HostTensor> exact,
                      bool isHeldOut) {
  samples.push_back(sample);
  numHeldOut += isHeldOut;
  for (Output &output : outputs) {
    const HostTensor &tensor = exact[output.index];
    SmallVector<int64_t> shape(tensor.type.getShape());
    // The first sample also finds the layers' effects, and so keeps more rows.
    auto limit =
        static_cast<int64_t>(kMaxValues / (samples.size() == 1 ? 2 : 16));
    if (tensor.type.getNumElements() > limit && shape.size() > 1 &&
        llvm::product_of(ArrayRef(shape).drop_back(2)) == 1)
      shape.end()[-2] = std::max<int64_t>(1, limit / shape.back());
    std::vector<float> values = toFloats(tensor.getRef(), output.port);
    output.values.emplace_back(values.end() - llvm::product_of(shape),
                               values.end());
    output.types.push_back(tensor.type);
    output.shapes.push_back(shape);
    numValues += output.values.back().size();
  }
}

void Judge::prepare(ArrayRef<Port> inputs) {
  const Port *ids = llvm::find_if(inputs, [](const Port &port) {
    return isa<IntegerType>(port.type.getElementType());
  });
  for (Output &output : outputs) {
    std::vector<ResultView> views;
    for (auto [values, shape] : llvm::zip_equal(output.values, output.shapes))
      views.push_back({values, shape});
    output.error.emplace(views, output.kind);
    if (ids != inputs.end()) {
      std::vector<std::vector<float>> tokens;
      tokens.reserve(samples.size());
      for (auto [sample, type, view] :
           llvm::zip_equal(samples, output.types, views)) {
        std::vector<float> own = toFloats(sample[ids - inputs.begin()], *ids);
        size_t size = type.getNumElements();
        size_t dropped =
            size == 0 ? 0 : own.size() * (size - view.values.size()) / size;
        tokens.emplace_back(ArrayRef(own).drop_front(dropped));
      }
      output.error->setTokens(std::move(tokens));
    }
    output.makesChoices = output.error->makesChoices();
  }
}

/// Gives the rows of `actual` that are furthest off their `exact` values.
static void mendWorstRows(MutableArrayRef<float> actual, ArrayRef<float> exact,
                          size_t length) {
  std::vector<std::pair<double, size_t>> rows;
  for (size_t first = 0; first < exact.size(); first += length) {
    double error = 0;
    for (size_t i = first; i < first + length; ++i)
      if (double gap = double{exact[i]} - actual[i]; std::isfinite(gap))
        error += gap * gap;
    rows.emplace_back(error, first);
  }
  llvm::sort(rows);
  for (auto [error, first] :
       ArrayRef(rows).take_back(rows.size() / kBulkPeriod))
    llvm::copy(exact.slice(first, length), actual.begin() + first);
}

LogicalResult Judge::compare(Sums &sums, size_t sample,
                             ArrayRef<HostTensor> actual, Focus focus,
                             Sums *bulk) const {
  sums.resize(outputs.size());
  if (bulk)
    bulk->resize(outputs.size());
  for (auto [index, output] : llvm::enumerate(outputs)) {
    RankedTensorType type = actual[output.index].type;
    if (type != output.types[sample])
      return emitError(
          UnknownLoc::get(type.getContext()),
          "the float and the quantized model differ in their results' sizes");
    std::vector<float> converted;
    if (!type.getElementType().isF32())
      converted = toFloats(actual[output.index].getRef(), output.port);
    ArrayRef<float> values = type.getElementType().isF32()
                                 ? getFloats(actual[output.index])
                                 : ArrayRef(converted);
    values = values.take_back(output.values[sample].size());
    auto add = [&](bool isBulk) {
      if (!isBulk)
        return output.error->add(sums[index], sample, values, focus);
      std::vector<float> mended = values;
      mendWorstRows(mended, output.values[sample],
                    type.getRank() > 0 ? type.getShape().back() : 1);
      output.error->add((*bulk)[index], sample, mended);
    };
    forEachInParallel(bulk ? 2 : 1, add, std::ssize(values));
  }
  return success();
}

double Judge::getRatio(const Sums &sums) const {
  double worst = boundRatio(0);
  for (auto [own, output] : llvm::zip_first(sums, outputs))
    worst = std::max(worst, output.error->getRatio(own));
  return worst;
}

/// Each sample's part of the error of the worst result. `totals` has each
/// result's running total after each sample.
std::vector<double>
Judge::getSampleErrors(const Sums &sums,
                       ArrayRef<std::vector<double>> totals) const {
  if (outputs.empty())
    return {};
  std::vector<double> parts = totals[std::ranges::max(
      llvm::to_vector(llvm::seq(outputs.size())), {},
      [&](size_t i) { return outputs[i].error->getRatio(sums[i]); })];
  std::adjacent_difference(parts.begin(), parts.end(), parts.begin());
  return parts;
}

FailureOr<Verdict> Judge::judge(const Blocks &blocks,
                                KernelCache &cache) const {
  Verdict verdict;
  Sums sums, bulk;
  std::vector<std::vector<double>> totals(outputs.size());
  auto add = [&](size_t number, ArrayRef<HostTensor> actual) {
    if (failed(compare(sums, number, actual, Focus::Worst, &bulk)))
      return failure();
    for (auto [total, own, output] : llvm::zip_equal(totals, sums, outputs))
      total.push_back(output.error->getTotal(own));
    if (number + 1 == numHeldOut || number + 1 == samples.size()) {
      verdict.sampleErrors = getSampleErrors(sums, totals);
      if (double total = llvm::sum_of(verdict.sampleErrors);
          number + 1 == numHeldOut && total > 0) {
        double unit = getRatio(sums) * static_cast<double>(numHeldOut) / total;
        verdict.typicalError =
            boundRatio(unit * getQuantile(verdict.sampleErrors, 0.5));
        verdict.worstError =
            boundRatio(unit * getQuantile(verdict.sampleErrors, 1));
      }
      verdict.error = std::max(verdict.error, getRatio(sums));
      verdict.bulkError = std::max(verdict.bulkError, getRatio(bulk));
      for (const OutputError::Sums &own : sums)
        if (own.choices.targets > 0 && !verdict.perplexity) {
          verdict.perplexity = std::exp(own.choices.loss / own.choices.targets);
          verdict.floatPerplexity =
              std::exp(own.choices.exactLoss / own.choices.targets);
        }
    }
    return success();
  };
  std::vector<BlockCall> calls(samples.begin(), samples.end());
  if (failed(blocks.run(calls, cache, add)))
    return failure();
  for (auto [own, output] : llvm::zip_first(sums, outputs)) {
    if (own.count > 0)
      verdict.energy *= std::pow(boundRatio(own.energy / own.count),
                                 1 / static_cast<double>(outputs.size()));
    double changes = own.choices.changes, rows = own.choices.rows;
    if (rows == 0 || changes / rows < verdict.changedChoices ||
        !output.makesChoices)
      continue;
    verdict.changedChoices = changes / rows;
    verdict.divergence.reset();
    if (output.kind != ResultKind::Labels)
      verdict.divergence = own.choices.divergence / rows;
  }
  return verdict;
}
