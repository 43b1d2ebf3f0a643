// The builds of a program whose calls decide what is compiled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "support/function_ref.h"

namespace tw {

/// Each may hold a packed copy of the constants, so only those used most recently are kept.
template <class Build>
class RecentBuilds {
 public:
  using Shared = std::shared_ptr<const Build>;

  explicit RecentBuilds(size_t capacity) : capacity_(capacity) {}

  /// Calls whose build is ready do not wait while others are made.
  Shared get(std::span<const int64_t> key, FunctionRef<Shared()> make) {
    if (Shared ready = find(key)) return ready;
    const std::scoped_lock one_at_a_time(compiling_);
    if (Shared ready = find(key)) return ready;
    Shared build = make();
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == capacity_) entries_.pop_back();
    entries_.insert(entries_.begin(), {{key.begin(), key.end()}, build});
    return build;
  }

  Shared latest() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().build;
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    Shared build;
  };

  Shared find(std::span<const int64_t> key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return std::ranges::equal(entry.key, key); });
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().build;
  }

  size_t capacity_;
  std::mutex mutex_;
  std::mutex compiling_;
  std::vector<Entry> entries_;  ///< The latest first.
};

}  // namespace tw
