// Places in one block of memory for tensors that are needed at different times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tw {

struct Tenancy {
  int64_t bytes = 0;
  size_t first = 0;  ///< The step that writes it.
  size_t last = 0;   ///< The last that uses it.
};

struct Arena {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Which tenancies get the first pick of the gaps.
enum class Precedence : uint8_t { largest, as_listed };

/// Two that are needed in the same step do not overlap. Each offset is a multiple of `alignment`.
/// Throws an `Error` if the total is too large to count.
Arena plan_arena(std::span<const Tenancy> tenancies, int64_t alignment,
                 Precedence precedence = Precedence::largest);

}  // namespace tw
