// The emission of a tensor intrinsic is text: one function of LLVM's IR, which is copied in at each
// use.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "ir/intrinsic.h"

namespace llvm {
class IRBuilderBase;
class LLVMContext;
class Module;
class Value;
}  // namespace llvm

namespace tw {

/// Throws an `Error` unless the text is one function without branches or memory accesses, whose
/// types are those of the description.
void check_emission(const Intrinsic& intrinsic);

/// Parses the text of each intrinsic once.
class IntrinsicBodies {
 public:
  explicit IntrinsicBodies(llvm::LLVMContext& context);
  ~IntrinsicBodies();

  /// Copies the function's instructions to where `ir` stands, and gives its result.
  llvm::Value* expand(const Intrinsic& intrinsic, std::span<llvm::Value* const> arguments,
                      llvm::IRBuilderBase& ir);

 private:
  llvm::LLVMContext& context_;
  std::map<const Intrinsic*, std::unique_ptr<llvm::Module>> parsed_;
};

}  // namespace tw
