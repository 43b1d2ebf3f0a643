// Lowered modules to machine code.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// All that is needed to run a module, with no IR in it.
struct ObjectCode {
  /// A position-independent ELF object with the `tw_entry` functions `tw_prepare` and `tw_run`.
  std::string bytes;
  std::vector<int64_t> packed_bytes;  ///< The size of each packed parameter, in order.
  std::vector<std::string> checks;    ///< Status n stands for the message `checks[n - 1]`.
  TW_FIELDS(bytes, packed_bytes, checks)
};

// These are safe to call from several threads at once.
ObjectCode emit_object(const Module& module, const Target& target);
/// LLVM's IR, after its passes.
std::string emit_llvm(const Module& module, const Target& target);
std::string emit_assembly(const Module& module, const Target& target);

}  // namespace tw
