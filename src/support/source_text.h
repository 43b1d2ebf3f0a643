// Kernel text, and messages that point into it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace tw {

constexpr size_t kMaxTextBytes = size_t{1} << 20;
constexpr size_t kMaxNameLength = 128;

/// A place in the text, as the number of bytes before it, plus what `add_call` gave if it is within
/// a call.
using Offset = size_t;

class SourceText {
 public:
  /// Drops a byte-order mark. Refuses text that is too long, or is UTF-16 or UTF-32.
  SourceText(std::string content, std::string file);

  std::string_view content() const { return content_; }
  const std::string& file() const { return file_; }

  /// Notes that the helper `name` is called at `at`. A place in the helper's text, plus the result,
  /// is that place within this call.
  Offset add_call(Offset at, std::string name);
  /// Notes something that holds beside the text, such as "T = f32".
  void add_circumstance(const std::string& circumstance);

  /// "file:line:column: message", then the line with a caret under the place, and the same for the
  /// calls that it is within. Text that is of no file was made by the compiler, and gets the
  /// message alone.
  std::string report(Offset at, std::string_view message) const;

  template <class... Args>
  [[noreturn]] void fail(Offset at, fmt::format_string<const Args&...> format,
                         const Args&... args) const {
    throw Error(report(at, fmt::vformat(format, fmt::make_format_args(args...))));
  }

 private:
  struct Call {
    Offset at;
    std::string name;
  };

  std::string pointing_at(Offset at, std::string_view message) const;

  std::string content_;
  std::string file_;
  std::vector<Offset> line_starts_;
  std::vector<Call> calls_;
  std::string circumstances_;
};

/// The bytes of the UTF-8 character that `text` starts with; 0 if it is not a valid one.
size_t character_length(std::string_view text);

/// "; did you mean 'x'?" if one of `known` is close to `name`, else nothing.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);

}  // namespace tw
