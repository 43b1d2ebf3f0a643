#include "rules/cheapest.h"

#include <algorithm>
#include <limits>
#include <set>
#include <string>
#include <utility>

#include "analysis/outline.h"
#include "lower/lower.h"
#include "rules/fallback.h"
#include "rules/price.h"
#include "rules/profile.h"

namespace tw {
namespace {

// The count is good to some tens of percent, and a rule's first choice knows more than it does.
constexpr double kClearlyCheaper = 0.85;
constexpr double kFarCheaper = 0.6;
/// Each costs a schedule and a lowering.
constexpr int kMostRivals = 8;

double cycles_of(const Schedule& schedule) {
  double cycles = std::numeric_limits<double>::infinity();
  failure_of([&] {
    cycles = price_of(lower(schedule.func(), schedule.target()), schedule.target()).cycles;
  });
  return cycles;
}

/// The iterations of all stages, a vector counting as one, each by the instructions of its formula.
double scheduled_work(const Schedule& schedule, bool as_vectors) {
  const Func& func = schedule.func();
  const Outline outline(func);
  double work = 0;
  for (const Site* stage : outline.stages()) {
    const Profile p = profile_of(func, *stage->block, schedule.target());
    double points = as_vectors ? 1.0 / p.lanes : 1;
    for (const Site* site : loops_around(stage)) {
      const double extent = real(estimate(func, site->loop->extent));
      points *= site->loop->kind == LoopKind::vectorized ? std::max(extent / p.lanes, 1.0) : extent;
    }
    work += points * p.instructions();
  }
  return work;
}

}  // namespace

SpacePoint cheapest_point(SpacePoint first, const Pins& pins, PointMaker make) {
  SpacePoint best = std::move(first);
  std::optional<double> least;
  std::set<std::string> settled;
  const auto is_open = [&](const Decision& decision) {
    const Choice& choice = decision.choice;
    return choice.is_priced && !pins.contains(choice.label) && !settled.contains(choice.label);
  };
  for (int rivals = 0; rivals < kMostRivals;) {
    const auto next = std::ranges::find_if(best.decisions, is_open);
    if (next == best.decisions.end()) break;
    const Decision decision = *next;  // NOLINT(performance-unnecessary-copy-*): `best` changes.
    settled.insert(decision.choice.label);
    if (!least) least = cycles_of(best.schedule);
    Pins changed = best.pins;
    double limit = kClearlyCheaper * *least;
    for (size_t option = 0; option < decision.choice.options.size(); ++option) {
      if (option == decision.chosen) continue;
      changed[decision.choice.label] = decision.choice.options[option];
      ++rivals;
      std::optional<SpacePoint> rival = make(changed);
      const double cycles = rival ? cycles_of(rival->schedule) : limit;
      if (cycles >= limit) continue;
      least = limit = cycles;
      best = *std::move(rival);
    }
  }
  return best;
}

bool repeats_much_work(const Schedule& schedule, const Schedule& plain) {
  return scheduled_work(schedule, false) > 2 * scheduled_work(plain, true);
}

bool is_far_cheaper(const Schedule& rival, const Schedule& schedule) {
  return cycles_of(rival) < kFarCheaper * cycles_of(schedule);
}

}  // namespace tw
