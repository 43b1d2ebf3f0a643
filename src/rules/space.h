// One point of a search space, and the pinned decisions that lead to it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "support/random.h"

namespace tw {

/// A search space: it schedules the plain loop nests, leaving its decisions to sampling steps.
using Space = std::function<void(Schedule&)>;

/// The decisions that are pinned, by label. All others follow the space's own first choice, which
/// may depend on the pinned ones: a new register tile brings cache tiles that suit it.
using Pins = std::map<std::string, std::vector<int64_t>>;

struct Decision {
  Choice choice;
  size_t chosen = 0;
  TW_FIELDS(choice, chosen)
};

struct SpacePoint {
  Schedule schedule;
  std::vector<Decision> decisions;
  Pins pins;  ///< Just those that differ from the first choice.
};

/// The position of the option that is pinned or nearest to that, or else `otherwise`. In place of
/// one with no weight, it gives the first choice.
size_t pinned_option(const Choice& choice, const Pins& pins,
                     std::optional<size_t> otherwise = std::nullopt);

/// Runs `space` on a copy of `plain`.
/// With `chance`, what is not pinned is drawn by its weights. Throws what the space throws.
SpacePoint run_space(const Schedule& plain, const Space& space, const Pins& pins,
                     Random* chance = nullptr);

/// The categorical decisions of a trace.
Pins pins_of(const Trace& trace);

}  // namespace tw
