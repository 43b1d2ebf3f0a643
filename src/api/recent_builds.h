// The builds of a program whose calls decide what is compiled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/safe_points.h"
#include "support/function_ref.h"

namespace tw {

class Build;
using SharedBuild = std::shared_ptr<const Build>;

/// Each may hold a packed copy of the constants, so only those used most recently are kept.
class RecentBuilds {
 public:
  explicit RecentBuilds(size_t capacity) : capacity_(capacity) {}

  /// Calls whose build is ready do not wait while others are made.
  SharedBuild get(std::span<const int64_t> key, FunctionRef<SharedBuild()> make) {
    if (SharedBuild ready = find(key)) return ready;
    const CompilerSection section;
    const std::scoped_lock one_at_a_time(compiling_);
    if (SharedBuild ready = find(key)) return ready;
    SharedBuild build = make();
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == capacity_) {
      entries_.erase(std::ranges::min_element(entries_, {}, &Entry::used));
    }
    entries_.push_back({{key.begin(), key.end()}, build, ++uses_});
    return build;
  }

  SharedBuild latest() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty() ? nullptr : std::ranges::max_element(entries_, {}, &Entry::used)->build;
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    SharedBuild build;
    uint64_t used = 0;  ///< The value of `uses_` at its latest use.
  };

  /// It moves no entry, so a fork may come at any point of it.
  SharedBuild find(std::span<const int64_t> key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return std::ranges::equal(entry.key, key); });
    if (found == entries_.end()) return nullptr;
    found->used = ++uses_;
    return found->build;
  }

  size_t capacity_;
  ForkSafeMutex mutex_;
  ForkSafeMutex compiling_;
  uint64_t uses_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace tw
