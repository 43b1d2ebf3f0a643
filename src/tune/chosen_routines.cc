#include "tune/chosen_routines.h"

#include <algorithm>
#include <numeric>

#include "support/lists.h"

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

}  // namespace

ChosenRoutines::ChosenRoutines(const Blueprint& blueprint, const Database& database,
                               ModelTimer& timer)
    : blueprint_(blueprint),
      database_(database),
      timer_(timer),
      routines_(compile_kernels(blueprint, database)),
      kernel_seconds_(timer.time_kernels({routines_})[0]),
      seconds_(std::accumulate(kernel_seconds_.begin(), kernel_seconds_.end(), 0.0)),
      default_seconds_(seconds_) {}

void ChosenRoutines::consider(std::span<const RoutineTuning> tunings, bool in_a_hurry) {
  const Routines found = compile_kernels(blueprint_, database_, tunings);
  Routines proposed = found;
  std::vector<double> proposed_seconds = kernel_seconds_;
  if (!in_a_hurry && !all_same(found, routines_)) {
    const auto times = timer_.time_kernels({routines_, found});
    kernel_seconds_ = times[0];
    for (size_t kernel = 0; kernel < found.size(); ++kernel) {
      const bool wins = times[0][kernel] > kLeastGain * times[1][kernel];
      proposed_seconds[kernel] = times[wins ? 1 : 0][kernel];
      if (!wins) proposed[kernel] = routines_[kernel];
    }
  }

  const Routines defaults = compile_kernels(blueprint_, Database::none());
  const std::vector<double> times = race({defaults, routines_, proposed});
  default_seconds_ = times[0];
  seconds_ = times[1];
  if (times[2] < seconds_ && times[2] <= default_seconds_) {
    routines_ = std::move(proposed);
    kernel_seconds_ = std::move(proposed_seconds);
    seconds_ = times[2];
  }
  if (seconds_ > default_seconds_ && !in_a_hurry) {
    // One unlucky race should not undo the work of earlier searches.
    const std::vector<double> again = race({defaults, routines_});
    default_seconds_ = again[0];
    seconds_ = again[1];
    if (seconds_ > default_seconds_) return_to(defaults);
  }

  for (size_t kernel = 0; kernel < found.size(); ++kernel) {
    if (tunings[kernel].variants.empty()) continue;
    if (same_schedules(found[kernel], routines_[kernel])) {
      store(kernel, tunings[kernel]);
    } else {
      ++losses_;
    }
  }
}

/// Versions with the same schedules are timed as one, so noise cannot tell them apart.
std::vector<double> ChosenRoutines::race(const std::vector<Routines>& versions) {
  std::vector<Routines> distinct;
  const auto places = mapped(versions, [&](const Routines& version) {
    const auto is_twin = [&](const Routines& other) { return all_same(version, other); };
    const auto place = std::ranges::find_if(distinct, is_twin) - distinct.begin();
    if (place == std::ssize(distinct)) distinct.push_back(version);
    return place;
  });
  const std::vector<double> times = timer_.time_calls(distinct);
  return mapped(places, [&](ptrdiff_t place) { return times[place]; });
}

void ChosenRoutines::return_to(const Routines& defaults) {
  for (size_t kernel = 0; kernel < defaults.size(); ++kernel) {
    if (same_schedules(routines_[kernel], defaults[kernel])) continue;
    store(kernel, back_to_defaults(blueprint_.kernels[kernel], database_));
  }
  routines_ = defaults;
  seconds_ = default_seconds_;
  kernel_seconds_ = timer_.time_kernels({routines_})[0];
}

void ChosenRoutines::store(size_t kernel, const RoutineTuning& tuning) {
  is_stored_ &= store_tuning(blueprint_.kernels[kernel], database_, tuning);
}

}  // namespace tw
