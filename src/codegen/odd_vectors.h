// Wide vectors whose lanes are no power of two, as three native ones side by side are.
#pragma once

namespace llvm {
class Function;
}

namespace tw::cpu {

/// LLVM hands such a vector from one basic block to another lane by lane. This has each cross in
/// whole pieces. It comes after the passes, which would join them again.
void carry_odd_vectors_in_pieces(llvm::Function& function);

}  // namespace tw::cpu
