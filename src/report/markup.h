// HTML and SVG in which text stays text.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace tw::report {

/// It is made only by `markup`.
class Markup {
 public:
  Markup() = default;

  const std::string& text() const { return text_; }
  Markup& operator+=(const Markup& more) {
    text_ += more.text_;
    return *this;
  }

  template <class... Values>
  friend Markup markup(const char* pattern, const Values&... values);

 private:
  std::string text_;
};

/// Safe between tags, and in an attribute's quotes.
std::string escaped(std::string_view text);

template <class Value>
auto as_content(const Value& value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return value;
  } else if constexpr (std::is_same_v<Value, Markup>) {
    return std::string_view(value.text());
  } else {
    return escaped(value);
  }
}

/// Formats as `fmt::format` does, but escapes each value that is not itself markup.
template <class... Values>
Markup markup(const char* pattern, const Values&... values) {
  Markup result;
  result.text_ = fmt::format(fmt::runtime(pattern), as_content(values)...);
  return result;
}

}  // namespace tw::report
