// Rewrites of one kernel's program into another spelling of the same result. A schedule applies one
// by its name, before it changes any loop.
//
// Each gets a program whose sizes have the ranges that it is compiled for, a single value if one is
// compiled in, and whose constants are `Constant` ops. It changes every place that suits it, and
// gives nothing if there is none. It keeps the inputs, and the tensors of the outputs. It need not
// drop what it leaves unused, or number its reductions. "drafts.h" has what they share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "program/stages/to_func.h"
#include "support/arithmetic.h"

namespace tw::program {

struct Rewrite {
  std::string_view name;  ///< Traces store it.
  Arithmetic arithmetic;  ///< The level that it needs.
  /// `size` is a number of its own, such as the length of a block, or 0.
  std::optional<Program> (*apply)(const Program& program, int64_t size);
  /// It may drop a check that it has shown cannot fail. Any other must keep them all.
  bool proves_checks = false;
};

std::span<const Rewrite> rewrites();
/// Null if there is none.
const Rewrite* find_rewrite(std::string_view name);

/// Nothing if no place suits the rewrite.
std::optional<Instance> rewritten(const Instance& instance, const Rewrite& rewrite, int64_t size);

}  // namespace tw::program
