#include "tune/model_race.h"

#include <algorithm>
#include <numeric>

#include "plan/routine_schedules.h"
#include "support/lists.h"
#include "tune/kernel_records.h"

namespace tw {
namespace {

// Within a model, a smaller gain of one kernel cannot be told from noise.
constexpr double kLeastGain = 1.01;

bool same_schedules(const std::shared_ptr<const Routine>& a,
                    const std::shared_ptr<const Routine>& b) {
  return std::ranges::equal(a->variants, b->variants, {}, &Routine::Variant::trace,
                            &Routine::Variant::trace);
}

bool all_same(const Routines& a, const Routines& b) {
  return std::ranges::equal(a, b, same_schedules);
}

/// Null for each kernel that has a stored schedule.
Routines those_of_defaults(const Blueprint& blueprint, const Database& database,
                           Routines routines) {
  for (size_t kernel = 0; kernel < routines.size(); ++kernel) {
    const auto records =
        find_records(Parts(blueprint.kernels[kernel]), database.without_warnings(), {});
    if (any_of(records, [](const std::optional<Record>& record) { return record.has_value(); }))
      routines[kernel] = nullptr;
  }
  return routines;
}

}  // namespace

ModelRace::ModelRace(const Blueprint& blueprint, const Database& database, Timer timer,
                     Routines routines)
    : blueprint_(blueprint),
      database_(database),
      timer_(std::move(timer)),
      kept_(blueprint.kernels.size()),
      routines_(compile_kernels(blueprint, database, {}, std::move(routines))),
      defaults_(those_of_defaults(blueprint, database, routines_)),
      kernel_seconds_(time_kernels({routines_})[0]),
      seconds_(std::accumulate(kernel_seconds_.begin(), kernel_seconds_.end(), 0.0)),
      default_seconds_(seconds_) {}

void ModelRace::consider(std::span<const TunedVariants> found, bool in_a_hurry) {
  std::vector<TunedVariants> offered(found.begin(), found.end());
  Routines unchanged = routines_;
  for (size_t kernel = 0; kernel < kept_.size(); ++kernel) {
    if (!found[kernel].empty()) unchanged[kernel] = nullptr;
    // Of two for one part, a compile takes the first.
    append(offered[kernel], kept_[kernel]);
  }
  const Routines compiled = compile_kernels(blueprint_, database_, offered, std::move(unchanged));
  Routines proposed = compiled;
  Seconds proposed_seconds = kernel_seconds_;
  if (!in_a_hurry && !all_same(compiled, routines_)) {
    const auto times = time_kernels({routines_, compiled});
    kernel_seconds_ = times[0];
    for (size_t kernel = 0; kernel < compiled.size(); ++kernel) {
      const bool wins = times[0][kernel] > kLeastGain * times[1][kernel];
      proposed_seconds[kernel] = times[wins ? 1 : 0][kernel];
      if (!wins) proposed[kernel] = routines_[kernel];
    }
  }

  if (!in_a_hurry) {
    race_with_defaults(proposed, proposed_seconds);
  } else if (!all_same(proposed, routines_)) {
    const Seconds times = time_calls({routines_, proposed});
    if (times[1] < times[0]) {
      routines_ = proposed;
      seconds_ *= times[1] / times[0];
    }
  }

  for (size_t kernel = 0; kernel < compiled.size(); ++kernel) {
    if (found[kernel].empty()) continue;
    if (same_schedules(compiled[kernel], routines_[kernel])) {
      keep(kernel, found[kernel]);
    } else {
      ++losses_;
    }
  }
}

void ModelRace::race_with_defaults(const Routines& proposed, const Seconds& proposed_seconds) {
  defaults_ = compile_kernels(blueprint_, Database::none(), {}, std::move(defaults_));
  const Seconds times = time_calls({defaults_, routines_, proposed});
  default_seconds_ = times[0];
  seconds_ = times[1];
  if (times[2] < seconds_ && times[2] <= default_seconds_) {
    routines_ = proposed;
    kernel_seconds_ = proposed_seconds;
    seconds_ = times[2];
  }
  if (seconds_ <= default_seconds_) return;
  // One unlucky race should not undo the work of earlier searches.
  const Seconds again = time_calls({defaults_, routines_});
  default_seconds_ = again[0];
  seconds_ = again[1];
  if (seconds_ > default_seconds_) return_to_defaults();
}

std::vector<Seconds> ModelRace::time_kernels(const std::vector<Routines>& versions) {
  return mapped(timer_(versions, Timed::steps),
                [&](const Seconds& steps) { return by_kernel(blueprint_, steps); });
}

/// Versions with the same schedules are timed as one, so noise cannot tell them apart.
Seconds ModelRace::time_calls(const std::vector<Routines>& versions) {
  std::vector<Routines> distinct;
  const auto places = mapped(versions, [&](const Routines& version) {
    const auto is_twin = [&](const Routines& other) { return all_same(version, other); };
    const auto place = std::ranges::find_if(distinct, is_twin) - distinct.begin();
    if (place == std::ssize(distinct)) distinct.push_back(version);
    return place;
  });
  const std::vector<Seconds> times = timer_(distinct, Timed::calls);
  return mapped(places, [&](ptrdiff_t place) { return times[place][0]; });
}

void ModelRace::return_to_defaults() {
  for (size_t kernel = 0; kernel < defaults_.size(); ++kernel) {
    if (same_schedules(routines_[kernel], defaults_[kernel])) continue;
    keep(kernel, back_to_defaults(blueprint_.kernels[kernel], database_, kept_[kernel]));
  }
  routines_ = defaults_;
  seconds_ = default_seconds_;
  kernel_seconds_ = time_kernels({routines_})[0];
}

void ModelRace::keep(size_t kernel, const TunedVariants& variants) {
  kept_[kernel].insert(kept_[kernel].begin(), variants.begin(), variants.end());
  is_stored_ &= store_variants(blueprint_.kernels[kernel], database_, variants);
}

}  // namespace tw
