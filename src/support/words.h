#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace tw {

/// "1 record", "2 records".
inline std::string counted(auto count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tw
