//===- LongFunctions.cpp - Cutting entry points into parts ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LongFunctions.h"

#include "QuantOpt/CodeGen/Interface.h"
#include "llvm/ADT/DepthFirstIterator.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Transforms/Utils/CodeExtractor.h"

using namespace mlir;

/// The instructions of one part, and the fewest of a function that is cut.
static constexpr size_t kPartSize = 3000, kLongSize = 4 * kPartSize;

/// Each failed check returns a status, which would be an exit of its own from a
/// part. Returns the one block that returns instead.
static llvm::BasicBlock *mergeReturns(llvm::Function &function) {
  SmallVector<llvm::ReturnInst *> returns;
  for (llvm::BasicBlock &block : function)
    if (auto *exit = dyn_cast<llvm::ReturnInst>(block.getTerminator()))
      returns.push_back(exit);
  llvm::IRBuilder<> b(
      llvm::BasicBlock::Create(function.getContext(), "", &function));
  llvm::BasicBlock *merged = b.GetInsertBlock();
  llvm::PHINode *status = b.CreatePHI(function.getReturnType(), returns.size());
  b.CreateRet(status);
  for (llvm::ReturnInst *exit : returns) {
    status->addIncoming(exit->getReturnValue(), exit->getParent());
    b.SetInsertPoint(exit);
    b.CreateBr(merged);
    exit->eraseFromParent();
  }
  return merged;
}

/// Follows the heaviest branch of the dominator tree, which is the function's
/// straight line. A part is a stretch of that line, with all that hangs off it.
static SmallVector<SmallVector<llvm::BasicBlock *>>
findParts(llvm::Function &function, llvm::BasicBlock *exit) {
  llvm::DominatorTree tree(function);
  DenseMap<const llvm::DomTreeNode *, size_t> sizes;
  for (llvm::DomTreeNode *node : llvm::post_order(tree.getRootNode())) {
    size_t size = sizes[node] += node->getBlock()->size();
    sizes[node->getIDom()] += size;
  }
  auto getNext = [&](llvm::DomTreeNode *node) -> llvm::DomTreeNode * {
    auto *heaviest = llvm::max_element(node->children(), [&](auto *a, auto *b) {
      return sizes.lookup(a) < sizes.lookup(b);
    });
    return node->isLeaf() ? nullptr : *heaviest;
  };

  SmallVector<SmallVector<llvm::BasicBlock *>> parts;
  // The first block has the function's stack slots.
  llvm::DomTreeNode *first = getNext(tree.getRootNode());
  for (llvm::DomTreeNode *end = first; end; end = getNext(end)) {
    if (sizes[first] - sizes[end] < kPartSize)
      continue;
    SmallVector<llvm::BasicBlock *> &blocks = parts.emplace_back();
    for (auto node = llvm::df_begin(first); node != llvm::df_end(first);) {
      if (*node == end || node->getBlock() == exit) {
        node.skipChildren();
        continue;
      }
      blocks.push_back(node->getBlock());
      ++node;
    }
    first = end;
  }
  return parts;
}

void quantopt::cutLongFunctions(llvm::Module &module) {
  auto isLong = [](llvm::Function *function) {
    return function->getInstructionCount() > kLongSize &&
           !function->getName().starts_with(kTaskPrefix) &&
           !function->getReturnType()->isVoidTy();
  };
  for (llvm::Function *function :
       llvm::filter_to_vector(llvm::make_pointer_range(module), isLong)) {
    auto parts = findParts(*function, mergeReturns(*function));
    llvm::CodeExtractorAnalysisCache cache(*function);
    // A part that starts within a loop has several entries, and stays.
    for (ArrayRef<llvm::BasicBlock *> blocks : parts)
      if (llvm::Function *part =
              llvm::CodeExtractor(blocks).extractCodeRegion(cache))
        part->addFnAttr(llvm::Attribute::NoInline);
  }
}
