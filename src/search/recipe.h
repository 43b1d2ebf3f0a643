// What a search asks of its space, and what that gives. Both can cross a network.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rules/fallback.h"
#include "rules/shared_packing.h"
#include "rules/space.h"

namespace tw {

/// How to get one point of a space.
struct PointRecipe {
  Pins pins;
  std::optional<uint64_t>
      chance;               ///< The seed by which the other decisions are drawn, if they are.
  bool is_default = false;  ///< The built-in rules then take all their care, and fall back.
  TW_FIELDS(pins, chance, is_default)
};

/// All that a search keeps of a point but its steps.
struct Derivation {
  std::string refusal;    ///< Why it is no candidate, in a few words. Empty if it is one.
  uint64_t function = 0;  ///< The scheduled function's `structural_hash`, if there is a function.
  std::vector<Decision> decisions;
  Pins pins;
  TW_FIELDS(refusal, function, decisions, pins)
};

struct Derived {
  Derivation derivation;
  std::optional<Schedule> schedule;  ///< Unless it was refused.
};

/// Runs `space`, or the built-in rules if it is empty. With a `packing`, a schedule that packs
/// constants in another way is refused.
Derived derive(const Schedule& plain, const PointRecipe& recipe,
               const std::optional<SharedPacking>& packing, const Space& space = {},
               const FallbackWarner& warn = {});

}  // namespace tw
