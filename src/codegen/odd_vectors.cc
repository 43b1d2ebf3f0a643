#include "codegen/odd_vectors.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

#include <map>
#include <vector>

namespace tw::cpu {
namespace {

using Parts = std::vector<llvm::Value*>;

constexpr unsigned kNarrowestPiece = 4;

/// The lanes of each piece, or 0 if the value needs none.
unsigned piece_lanes(const llvm::Value& value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value.getType());
  const unsigned lanes = type != nullptr ? type->getNumElements() : 0;
  const unsigned piece = lanes & -lanes;
  return piece != lanes && piece >= kNarrowestPiece ? piece : 0;
}

Parts pieces_of(llvm::Value* vector, llvm::Instruction* before) {
  llvm::IRBuilder<> ir(before);
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
  const unsigned piece = piece_lanes(*vector);
  Parts pieces;
  for (unsigned first = 0; first < lanes; first += piece)
    pieces.push_back(ir.CreateShuffleVector(vector, llvm::createSequentialMask(first, piece, 0)));
  return pieces;
}

llvm::Value* whole_of(const Parts& pieces, llvm::BasicBlock* at_start_of) {
  llvm::IRBuilder<> ir(at_start_of, at_start_of->getFirstInsertionPt());
  return llvm::concatenateVectors(ir, pieces);
}

void split_phi(llvm::PHINode& phi) {
  llvm::IRBuilder<> ir(&phi);
  // Two edges from one block must bring the same values.
  std::map<llvm::BasicBlock*, Parts> incoming;
  Parts phis;
  for (llvm::BasicBlock* from : phi.blocks()) {
    Parts& pieces = incoming[from];
    if (pieces.empty())
      pieces = pieces_of(phi.getIncomingValueForBlock(from), from->getTerminator());
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (i == phis.size()) phis.push_back(ir.CreatePHI(pieces[i]->getType(), 0));
      llvm::cast<llvm::PHINode>(phis[i])->addIncoming(pieces[i], from);
    }
  }
  phi.replaceAllUsesWith(whole_of(phis, phi.getParent()));
  phi.eraseFromParent();
}

void split_for_other_blocks(llvm::Instruction& vector) {
  Parts pieces;
  std::map<llvm::BasicBlock*, llvm::Value*> wholes;
  for (llvm::Use& use : llvm::make_early_inc_range(vector.uses())) {
    llvm::BasicBlock* block = llvm::cast<llvm::Instruction>(use.getUser())->getParent();
    if (block == vector.getParent()) continue;
    if (pieces.empty()) pieces = pieces_of(&vector, vector.getNextNode());
    llvm::Value*& whole = wholes[block];
    if (whole == nullptr) whole = whole_of(pieces, block);
    use.set(whole);
  }
}

std::vector<llvm::Instruction*> odd_vectors_of(llvm::Function& function) {
  std::vector<llvm::Instruction*> found;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (piece_lanes(instruction) > 0) found.push_back(&instruction);
  }
  return found;
}

}  // namespace

void carry_odd_vectors_in_pieces(llvm::Function& function) {
  for (llvm::Instruction* vector : odd_vectors_of(function)) {
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(vector)) split_phi(*phi);
  }
  for (llvm::Instruction* vector : odd_vectors_of(function)) split_for_other_blocks(*vector);
}

}  // namespace tw::cpu
