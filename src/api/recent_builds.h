// The builds of a program whose calls decide what is compiled.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "arith/interval.h"
#include "runtime/safe_points.h"
#include "support/function_ref.h"

namespace tw {

class Build;
using SharedBuild = std::shared_ptr<const Build>;

/// The values that each number of a key may have.
using KeyRanges = std::vector<Interval>;

/// Each may hold a packed copy of the constants, so only those used most recently are kept.
class RecentBuilds {
 public:
  struct Made {
    SharedBuild build;
    KeyRanges keys = {};  ///< Empty if it is for just the key that was asked for.
  };
  /// It gets the keys of the builds that there are.
  using Maker = FunctionRef<Made(const std::vector<KeyRanges>&)>;

  explicit RecentBuilds(size_t capacity) : capacity_(capacity) {}

  /// A build for several keys must also meet the call's `sizes`, and needs them. A new one takes
  /// the place of all whose keys it covers. Calls whose build is ready do not wait while others are
  /// made.
  SharedBuild get(std::span<const int64_t> key, std::span<const int64_t> sizes, Maker make);
  SharedBuild latest();

 private:
  struct Entry {
    KeyRanges keys;
    SharedBuild build;
    uint64_t used = 0;  ///< The value of `uses_` at its latest use.
  };

  /// It moves no entry, so a fork may come at any point of it.
  SharedBuild find(std::span<const int64_t> key, std::span<const int64_t> sizes);

  size_t capacity_;
  ForkSafeMutex mutex_;
  ForkSafeMutex compiling_;  ///< Only its holder adds or removes entries.
  uint64_t uses_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace tw
