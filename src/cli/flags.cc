#include "cli/flags.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>

#include "cli/arguments.h"

namespace tw::cli {

double parse_duration(std::string_view flag, const std::string& text) {
  const std::map<std::string_view, double> units = {{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                    {"m", 60}, {"h", 3600},  {"d", 86400}};
  const char* end = text.data() + text.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  const auto unit = units.find({rest, end});
  if (error != std::errc() || unit == units.end() || !std::isfinite(number) || number < 0) {
    throw UsageError(fmt::format("{} takes a time such as 20s, 2m or 500ms, not '{}'", flag, text));
  }
  return number * unit->second;
}

int64_t parse_integer(std::string_view flag, const std::string& text, int64_t lo, int64_t hi) {
  const char* end = text.data() + text.size();
  int64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || rest != end || number < lo || number > hi) {
    throw UsageError(
        fmt::format("{} takes a whole number from {} to {}, not '{}'", flag, lo, hi, text));
  }
  return number;
}

std::map<std::string, std::string> parse_pairs(std::string_view flag,
                                               const std::vector<std::string>& items,
                                               bool value_optional) {
  std::map<std::string, std::string> pairs;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    const bool bare = equals == std::string::npos;
    const std::string name = item.substr(0, equals);
    const std::string value = bare ? "" : item.substr(equals + 1);
    if (name.empty() || (value.empty() && !(bare && value_optional))) {
      throw UsageError(fmt::format("{} takes NAME=VALUE, not '{}'", flag, item));
    }
    if (!pairs.emplace(name, value).second) {
      throw UsageError(fmt::format("{} names '{}' twice", flag, name));
    }
  }
  return pairs;
}

std::vector<Slice> parse_slices(std::string_view flag, const std::string& text) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  std::vector<Slice> slices;
  for (const auto item : std::views::split(text, ',')) {
    std::string own(item.begin(), item.end());
    std::erase(own, ' ');
    if (own == "...") {
      slices.push_back({.kind = Slice::Kind::ellipsis});
      continue;
    }
    std::vector<std::optional<int64_t>> numbers;
    for (const auto part : std::views::split(own, ':')) {
      numbers.emplace_back();
      if (!part.empty())
        numbers.back() = parse_integer(flag, {part.begin(), part.end()}, -kMost, kMost);
    }
    if (numbers.empty() || numbers.size() > 3)
      throw UsageError(fmt::format("{} takes slices such as :,-1: and not '{}'", flag, text));
    const auto kind = numbers.size() == 1 ? Slice::Kind::index : Slice::Kind::range;
    numbers.resize(3);
    slices.push_back({numbers[0], numbers[1], numbers[2].value_or(1), kind});
  }
  return slices;
}

}  // namespace tw::cli
