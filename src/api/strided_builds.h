// The builds of a kernel for arguments that are not dense.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "api/compilation.h"
#include "api/recent_builds.h"

namespace tw {

/// The order of an argument's axes goes into the kernel's subscripts, as if it had been written so.
/// Its strides belong to the parameter, whose blocks keep their indices and their checks. Safe from
/// many threads.
class StridedBuilds {
 public:
  StridedBuilds(Compilation compilation, size_t capacity)
      : compilation_(std::move(compilation)), recent_(capacity) {}

  /// For a call whose inputs have bound `values`. Null if these layouts are not worth a build yet.
  SharedBuild get(std::span<const TensorView> inputs, std::span<const int64_t> values,
                  std::span<const Layout> layouts);
  SharedBuild latest() { return recent_.latest(); }

 private:
  using Key = std::vector<int64_t>;

  bool admits(const Key& layouts);
  SharedBuild make(const Binding& binding, std::span<const int64_t> values,
                   std::span<const Layout> layouts) const;

  const Compilation compilation_;
  RecentBuilds recent_;
  ForkSafeMutex mutex_;
  std::set<Key> admitted_;
  std::map<Key, int64_t> waiting_;  ///< How many calls each has had.
};

}  // namespace tw
