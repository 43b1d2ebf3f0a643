// The values of flags. A malformed one is a `UsageError` that names its flag.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tw::cli {

/// Seconds, from "20", "20s", "500ms", "2m", "1h" or "30d".
double parse_duration(std::string_view flag, const std::string& text);
int64_t parse_integer(std::string_view flag, const std::string& text, int64_t lo, int64_t hi);

/// From "NAME=VALUE" items. With `value_optional`, "NAME" alone gives an empty value.
std::map<std::string, std::string> parse_pairs(std::string_view flag,
                                               const std::vector<std::string>& items,
                                               bool value_optional = false);

}  // namespace tw::cli
