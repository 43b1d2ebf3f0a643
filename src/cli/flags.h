// The values of flags. A malformed one is a `UsageError` that names its flag.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/slice.h"

namespace tw::cli {

/// Seconds, from "20", "20s", "500ms", "2m", "1h" or "30d".
double parse_duration(std::string_view flag, const std::string& text);
int64_t parse_integer(std::string_view flag, const std::string& text, int64_t lo, int64_t hi);

/// From "NAME=VALUE" items. With `value_optional`, "NAME" alone gives an empty value.
std::map<std::string, std::string> parse_pairs(std::string_view flag,
                                               const std::vector<std::string>& items,
                                               bool value_optional = false);

/// From NumPy's subscripts, such as ":,-1:" or "...,0". Empty text gives none.
std::vector<Slice> parse_slices(std::string_view flag, const std::string& text);

}  // namespace tw::cli
