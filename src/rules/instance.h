// One point of a search space, and the genes that lead to it.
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
using Genes = std::map<std::string, std::vector<int64_t>>;

struct Decision {
  Choice choice;
  size_t chosen;
};

struct Instance {
  Schedule schedule;
  std::vector<Decision> decisions;
  Genes genes;       ///< Just those that differ from the first choice.
  double prior = 0;  ///< The logarithm of its weight, relative to the space's default.
};

/// Runs `space` on a copy of `plain`. A gene that is not among its options takes the nearest.
/// With `chance`, what is not pinned is drawn by its weights. Throws what the space throws.
Instance instantiate(const Schedule& plain, const Space& space, const Genes& genes,
                     Random* chance = nullptr);

/// The categorical decisions of a trace.
Genes genes_of(const Trace& trace);

}  // namespace tw
