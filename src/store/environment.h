// Where the environment says that a user's files go.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace tw {

/// Empty if it is not set.
inline std::string_view from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// What the variable `own` says, or else `path` within an XDG folder: that of the variable `xdg`,
/// which is `usual` within the home folder by default. Empty if there is no home folder either.
inline std::filesystem::path user_path(const char* own, const char* xdg, const char* usual,
                                       const char* path) {
  if (const auto chosen = from_environment(own); !chosen.empty()) return chosen;
  if (const std::filesystem::path base = from_environment(xdg); base.is_absolute())
    return base / path;
  const std::filesystem::path home = from_environment("HOME");
  return home.empty() ? home : home / usual / path;
}

}  // namespace tw
