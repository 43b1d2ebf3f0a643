// Operands that name one of a stage's tensors, or a kind of memory.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "analysis/outline.h"
#include "target/target.h"

namespace tw {

/// A position among the tensors that a stage reads or writes, or a tensor's name.
using BufferIndex = std::variant<int64_t, std::string>;
/// A tensor's name, or ("read", position), or ("write", 0).
using BufferPick = std::variant<std::string, std::vector<BufferIndex>>;

// Each refuses an operand that names nothing.
Buffer read_buffer(const Site* stage, const BufferIndex& which);
Buffer written_buffer(const Site* stage, const BufferIndex& which);
Buffer picked_buffer(const Site* stage, const BufferPick& which);
Scope scope_named(const std::string& name, const Target& target);

}  // namespace tw
