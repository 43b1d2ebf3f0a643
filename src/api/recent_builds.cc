#include "api/recent_builds.h"

#include <algorithm>
#include <functional>
#include <mutex>

#include "analysis/value_range.h"
#include "api/build.h"
#include "support/lists.h"

namespace tw {

SharedBuild RecentBuilds::get(std::span<const int64_t> key, std::span<const int64_t> sizes,
                              Maker make) {
  if (SharedBuild ready = find(key, sizes)) return ready;
  const CompilerSection section;
  const std::scoped_lock one_at_a_time(compiling_);
  if (SharedBuild ready = find(key, sizes)) return ready;
  Made made = make(mapped(entries_, [](const Entry& entry) { return entry.keys; }));
  if (made.keys.empty()) made.keys = mapped(key, Interval::point);
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) {
    return std::ranges::equal(entry.keys, made.keys, is_within);
  });
  if (entries_.size() == capacity_)
    entries_.erase(std::ranges::min_element(entries_, {}, &Entry::used));
  entries_.push_back({std::move(made.keys), made.build, ++uses_});
  return made.build;
}

SharedBuild RecentBuilds::latest() {
  const std::scoped_lock lock(mutex_);
  return entries_.empty() ? nullptr : std::ranges::max_element(entries_, {}, &Entry::used)->build;
}

SharedBuild RecentBuilds::find(std::span<const int64_t> key, std::span<const int64_t> sizes) {
  const std::scoped_lock lock(mutex_);
  const auto holds = [](const Interval& range, int64_t value) {
    return range.lo <= value && value <= range.hi;
  };
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return std::ranges::equal(entry.keys, key, holds) &&
           (all_of(entry.keys, std::mem_fn(&Interval::is_point)) ||
            (!sizes.empty() && entry.build->signature().meets(sizes)));
  });
  if (found == entries_.end()) return nullptr;
  found->used = ++uses_;
  return found->build;
}

}  // namespace tw
