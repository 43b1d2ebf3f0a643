// How far a pass or a schedule may depart from a program's arithmetic. docs/numbers.md has the
// rules.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

/// Each level allows all that those before it do.
enum class Arithmetic : uint8_t {
  strict,       ///< Sums and products in any order, and a multiply fused with an add.
  standard,     ///< Rewrites that keep the four rules.
  approximate,  ///< Rewrites that keep only the first, within a stated tolerance.
};

constexpr std::string_view name_of(Arithmetic level) {
  if (level == Arithmetic::standard) return "standard";
  return level == Arithmetic::strict ? "strict" : "approximate";
}

}  // namespace tw
