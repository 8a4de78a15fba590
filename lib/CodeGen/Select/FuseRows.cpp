//===- FuseRows.cpp - Finding the ops that work on one token --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A group grows backwards from its root. A member is *aligned* if a row of the
// root needs only the same row of it. The kernel can then keep that row, so the
// member may be a reduction, be read many times, or be a result too. Any other
// member is computed anew wherever it is read.

#include "Emit/LoopNest.h"
#include "GPU/Team.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <set>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FUSEROWSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// Shorter pieces of a row would leave most lanes idle.
static constexpr int64_t kMinLanes = 8;
static constexpr int64_t kMaxColumns = 1 << 16;
/// On a CPU, the rows that are kept lie on the stack.
static constexpr int64_t kMaxStackBytes = 3 * kMaxColumns * sizeof(float);
/// These bound the code: a member has a copy for each way in which it is read.
static constexpr size_t kMaxMembers = 32;
static constexpr int64_t kMaxCopies = 4;

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static bool fillsVectors(ArrayRef<int64_t> shape) {
  return !shape.empty() && shape.back() > 0 && shape.back() % kMinLanes == 0 &&
         shape.back() <= kMaxColumns;
}

static bool canVectorize(linalg::GenericOp op) {
  return op.hasPureTensorSemantics() && Emitter::canVectorize(*op.getBody()) &&
         !containsOp<ToStepsOp>(op) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return isa<TensorType>(operand.get().getType()) &&
                  getElementSize(getElementTypeOrSelf(operand.get())) != 0 &&
                  op.getMatchingIndexingMap(&operand).isProjectedPermutation(
                      /*allowZeroInResults=*/true);
         });
}

static bool isPlainElementwise(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && isElementwise(generic) && canVectorize(generic) &&
         generic.getIndexingMapsArray().back().isIdentity();
}

/// Whether `op` gives each row a scale.
static bool encodesRows(Operation *op) {
  auto encode = dyn_cast<EncodeOp>(op);
  if (!encode || encode.getColumnMajor())
    return false;
  ArrayRef<int64_t> shape = getShape(encode.getFloats());
  BlockLayout layout = encode.getLayout();
  return fillsVectors(shape) && layout.block.back() >= shape.back() &&
         llvm::all_of(ArrayRef(layout.block).drop_back(),
                      [](int64_t size) { return size == 1; });
}

/// Whether `op` only moves elements, and keeps whole vectors of a row together.
static bool movesVectors(Operation *op) {
  auto isWhole = [](Value tensor) { return fillsVectors(getShape(tensor)); };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp>([&](auto reshape) {
        return isWhole(reshape.getSrc()) && isWhole(reshape.getResult());
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        return slice.hasUnitStride() && isWhole(slice.getResult()) &&
               slice.getDroppedDims().none() &&
               slice.getStaticOffsets().back() >= 0 &&
               slice.getStaticOffsets().back() % kMinLanes == 0;
      })
      .Case([&](tensor::ConcatOp concat) {
        return concat.getDimAttr().getInt() + 1 == concat.getRank() &&
               concat.getNumOperands() <= kMaxCopies &&
               isWhole(concat.getResult()) &&
               llvm::all_of(concat.getInputs(), isWhole);
      })
      .Case([&](linalg::GenericOp generic) {
        return isPlainElementwise(generic) && isBroadcast(generic);
      })
      .Default(false);
}

namespace {

class Group {
public:
  /// `freeBytes` is the memory for the rows that the kernel keeps.
  Group(Operation *root, int64_t freeBytes);
  /// The loops of plain elementwise ops do better by themselves.
  bool isWorthAKernel() const;
  /// From the root backwards.
  auto getMembers() const { return llvm::make_first_range(members); }
  void wrap(RewriterBase &rewriter);

private:
  struct Member {
    bool isAligned = true;
    int64_t copies = 1;
  };

  bool isOwnRow(linalg::GenericOp op, OpOperand &operand) const;
  bool addsUnitAxis(Operation *op) const;
  bool reducesRows(Operation *op) const;
  bool isAligned(OpOperand &use) const;
  bool canAlign(Operation *op) const;
  std::optional<Member> admit(Operation *op);

  Operation *root;
  /// How many axes choose a row.
  size_t rank;
  llvm::MapVector<Operation *, Member> members;
  int64_t freeBytes;
};

} // namespace

/// An `encode` keeps its floats too.
static int64_t countRowBytes(Operation *op) {
  Value row = op->getResult(0);
  return getShape(row).back() *
         static_cast<int64_t>(getElementSize(getElementTypeOrSelf(row)) +
                              (isa<EncodeOp>(op) ? sizeof(float) : 0));
}

Group::Group(Operation *root, int64_t freeBytes)
    : root(root), rank(getShape(root->getResult(0)).size() - 1),
      freeBytes(freeBytes - (isa<EncodeOp>(root) ? countRowBytes(root) : 0)) {
  // Each op is judged after all of its users.
  auto isLater = [](Operation *lhs, Operation *rhs) {
    return rhs->isBeforeInBlock(lhs);
  };
  std::set<Operation *, decltype(isLater)> pending = {root};
  while (!pending.empty() && members.size() < kMaxMembers) {
    Operation *op = pending.extract(pending.begin()).value();
    std::optional<Member> member = op == root ? Member() : admit(op);
    if (!member)
      continue;
    members[op] = *member;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp();
          producer && producer->getBlock() == root->getBlock() &&
          isa<RankedTensorType>(operand.getType()))
        pending.insert(producer);
  }
}

/// Whether `operand` has the row of the loops: all of it, or its one element.
bool Group::isOwnRow(linalg::GenericOp op, OpOperand &operand) const {
  AffineMap map = op.getMatchingIndexingMap(&operand);
  ArrayRef<int64_t> shape = getShape(operand.get());
  if (shape.size() != rank && shape.size() != rank + 1)
    return false;
  SmallVector<int64_t> loops = op.getStaticLoopRanges();
  return llvm::all_of(llvm::seq(shape.size()), [&](size_t dim) {
    return map.getResult(dim).isFunctionOfDim(dim) ||
           (shape[dim] == 1 && (dim == rank || loops[dim] == 1));
  });
}

bool Group::addsUnitAxis(Operation *op) const {
  auto expand = dyn_cast<tensor::ExpandShapeOp>(op);
  return expand && getShape(expand.getSrc()).size() == rank &&
         getShape(expand.getResult()).back() == 1 &&
         getShape(expand.getResult()).drop_back() == getShape(expand.getSrc());
}

bool Group::reducesRows(Operation *op) const {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && canVectorize(generic) && Combiner::match(generic) &&
         generic.getNumLoops() == rank + 1 &&
         fillsVectors(generic.getStaticLoopRanges()) &&
         isOwnRow(generic, *generic.getDpsInitOperand(0)) &&
         !generic.getIndexingMapsArray().back().isFunctionOfDim(rank);
}

bool Group::isAligned(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (!members.lookup(user).isAligned)
    return false;
  if (auto generic = dyn_cast<linalg::GenericOp>(user))
    return isOwnRow(generic, use);
  return isa<EncodeOp, RotateOp>(user) || addsUnitAxis(user);
}

bool Group::canAlign(Operation *op) const {
  if (isPlainElementwise(op)) {
    ArrayRef<int64_t> shape = getShape(op->getResult(0));
    return shape.size() == rank || shape.back() == 1 || fillsVectors(shape);
  }
  // Only the first loop of an `encode` has whole blocks.
  if (isa<RotateOp>(op))
    return op->hasOneUse() && isa<EncodeOp>(*op->user_begin());
  if (encodesRows(op))
    return getShape(op->getResult(0)).size() == rank + 1;
  return reducesRows(op) || addsUnitAxis(op);
}

/// Whether `use` reads no element twice, and along the last axis.
static bool readsInOrder(OpOperand &use) {
  auto generic = dyn_cast<linalg::GenericOp>(use.getOwner());
  if (!generic)
    return true;
  AffineMap map = generic.getMatchingIndexingMap(&use);
  return map.isPermutation() && map.getNumDims() > 0 &&
         map.getResults().back().isFunctionOfDim(map.getNumDims() - 1);
}

std::optional<Group::Member> Group::admit(Operation *op) {
  bool areAligned = true, areInOrder = true;
  int64_t copies = 0;
  for (OpOperand &use : op->getUses()) {
    Operation *user = root->getBlock()->findAncestorOpInBlock(*use.getOwner());
    if (!members.contains(user)) {
      // It will be computed where the root is.
      if (user->isBeforeInBlock(root))
        return std::nullopt;
      areInOrder = false;
      continue;
    }
    if (auto generic = dyn_cast<linalg::GenericOp>(user);
        generic && generic.isDpsInit(&use))
      return std::nullopt;
    areAligned &= isAligned(use);
    areInOrder &= readsInOrder(use);
    copies += members[user].copies;
  }

  if (areAligned && canAlign(op)) {
    ArrayRef<int64_t> shape = getShape(op->getResult(0));
    bool mayBeKept = shape.size() > rank &&
                     (!op->hasOneUse() || !areInOrder || isa<EncodeOp>(op));
    int64_t bytes = mayBeKept ? countRowBytes(op) : 0;
    if (bytes > freeBytes)
      return std::nullopt;
    freeBytes -= bytes;
    return Member();
  }
  if (areInOrder && copies <= kMaxCopies &&
      (movesVectors(op) || (isPlainElementwise(op) && op->hasOneUse())))
    return Member{/*isAligned=*/false, copies};
  return std::nullopt;
}

bool Group::isWorthAKernel() const {
  return freeBytes >= 0 && llvm::any_of(getMembers(), [&](Operation *op) {
           return isa<EncodeOp, tensor::ConcatOp>(op) || reducesRows(op);
         });
}

/// Copies of these go inside, where they take no memory.
static bool isFree(Operation *op) {
  if (auto fill = dyn_cast<linalg::FillOp>(op))
    return fill.value().getType() == getElementTypeOrSelf(fill.output());
  return isa<tensor::EmptyOp>(op) ||
         (matchPattern(op, m_Constant()) &&
          !isa<TensorType>(op->getResult(0).getType()));
}

static Value bringInside(OpBuilder &builder, RowsOp rows, Value value,
                         IRMapping &inside) {
  if (inside.contains(value))
    return inside.lookup(value);
  if (Operation *op = value.getDefiningOp(); op && isFree(op)) {
    for (Value operand : op->getOperands())
      bringInside(builder, rows, operand, inside);
    builder.clone(*op, inside);
  } else {
    rows.getInputsMutable().append(value);
    inside.map(value,
               rows.getBody().addArgument(value.getType(), value.getLoc()));
  }
  return inside.lookup(value);
}

void Group::wrap(RewriterBase &rewriter) {
  auto isOutside = [&](Operation *user) { return !members.contains(user); };
  SmallVector<Value> results;
  for (Operation *op : getMembers())
    for (Value result : op->getResults())
      if (op == root || llvm::any_of(result.getUsers(), isOutside))
        results.push_back(result);

  rewriter.setInsertionPoint(root);
  auto rows =
      RowsOp::create(rewriter, root->getLoc(), ValueRange(results).getTypes(),
                     getLayerName(root), ValueRange());
  for (auto [inner, outer] : llvm::zip_equal(results, rows.getResults()))
    rewriter.replaceUsesWithIf(inner, outer, [&](OpOperand &use) {
      return isOutside(use.getOwner());
    });
  Block *body = rewriter.createBlock(&rows.getBody());
  for (Operation *op : llvm::reverse(getMembers())) {
    rewriter.moveOpBefore(op, body, body->end());
    // Repeated blocks would differ in it.
    op->removeAttr(QuantOptDialect::kNameAttr);
  }
  YieldOp::create(rewriter, rows.getLoc(), results);
  // Upstream's `makeRegionIsolatedFromAbove` misses the uses in nested regions.
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(rows.getBody(), captured);
  IRMapping inside;
  rewriter.setInsertionPointToStart(body);
  for (Value value : captured)
    replaceAllUsesInRegionWith(
        value, bringInside(rewriter, rows, value, inside), rows.getBody());
}

namespace {

struct FuseRowsPass : quantopt::impl::FuseRowsPassBase<FuseRowsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    if (resolved->isReference())
      return;
    int64_t keptBytes =
        resolved->isGPU() ? gpu_kernels::Team::kMaxBytes : kMaxStackBytes;
    std::vector<Group> groups;
    DenseSet<Operation *> taken;
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          if (taken.contains(op) ||
              !(isPlainElementwise(op) || encodesRows(op)) ||
              !fillsVectors(getShape(op->getResult(0))))
            return;
          if (Group group(op, keptBytes); group.isWorthAKernel())
            taken.insert_range(groups.emplace_back(group).getMembers());
        });
    IRRewriter rewriter(&getContext());
    for (Group &group : groups)
      group.wrap(rewriter);
    (void)runRegionDCE(rewriter, getOperation()->getRegions());
  }
};

} // namespace
