#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "support/lists.h"

namespace tw {

/// "1 record", "2 records".
inline std::string counted(auto count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// "a, b, ...", with no more than `most` of them.
inline std::string abridged(std::vector<std::string> items, size_t most) {
  if (items.size() > most) {
    items.resize(most);
    items.emplace_back("...");
  }
  return joined(items);
}

}  // namespace tw
