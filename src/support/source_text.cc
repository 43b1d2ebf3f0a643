#include "support/source_text.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>
#include <utility>

namespace tw {
namespace {

/// How many characters of a long line are shown on each side of the caret.
constexpr size_t kContext = 100;
/// Each call has this many places of its own, which is more than any text has.
constexpr Offset kPlacesOfCall = 2 * kMaxTextBytes;
/// Beside the outermost.
constexpr int kMostCallsShown = 3;

bool is_continuation(char c) { return (static_cast<uint8_t>(c) & 0xc0) == 0x80; }

/// Takes one character off `text`, in a form that is one column wide and safe for a terminal.
std::string_view take_printable(std::string_view& text) {
  const size_t length = character_length(text);
  const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
  text.remove_prefix(character.size());
  if (character == "\t") return " ";
  const bool control = std::iscntrl(static_cast<uint8_t>(character[0])) != 0;
  return length == 0 || control ? "?" : character;
}

/// Insertions, deletions, changes and swaps of neighbours, ignoring case.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<uint8_t>(a[i - 1])) ==
           std::tolower(static_cast<uint8_t>(b[j - 1]));
  };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  std::vector<size_t> before_last = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(before_last, last);
    std::swap(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

SourceText::SourceText(std::string content, std::string file)
    : content_(std::move(content)), file_(std::move(file)) {
  if (content_.size() > kMaxTextBytes) {
    tw::fail("{}: the text has {} bytes; the limit is {}", file_, content_.size(), kMaxTextBytes);
  }
  if (content_.starts_with("\xff\xfe") || content_.starts_with("\xfe\xff") ||
      content_.substr(0, 2).find('\0') != std::string::npos) {
    tw::fail("{}:1:1: this is UTF-16, UTF-32 or binary data; save the kernel as UTF-8", file_);
  }
  if (content_.starts_with("\xef\xbb\xbf")) content_.erase(0, 3);
  line_starts_.push_back(0);
  for (Offset at = 0; at < content_.size(); ++at) {
    if (content_[at] == '\n' || (content_[at] == '\r' && content_[at + 1] != '\n')) {
      line_starts_.push_back(at + 1);
    }
  }
}

Offset SourceText::add_call(Offset at, std::string name) {
  calls_.push_back({at, std::move(name)});
  return calls_.size() * kPlacesOfCall;
}

void SourceText::add_circumstance(const std::string& circumstance) {
  circumstances_ += (circumstances_.empty() ? "" : ", ") + circumstance;
}

std::string SourceText::report(Offset at, std::string_view message) const {
  if (file_.empty()) return std::string(message);
  std::string text = pointing_at(at % kPlacesOfCall, message);
  for (int depth = 0; at >= kPlacesOfCall; ++depth) {
    const Call& call = calls_.at(at / kPlacesOfCall - 1);
    at = call.at;
    if (depth >= kMostCallsShown && at >= kPlacesOfCall) continue;
    text += "\n" + pointing_at(at % kPlacesOfCall, fmt::format("in this call of '{}'", call.name));
  }
  return circumstances_.empty() ? text : fmt::format("{}\n  with {}", text, circumstances_);
}

std::string SourceText::pointing_at(Offset at, std::string_view message) const {
  const auto next_line = std::ranges::upper_bound(line_starts_, at);
  const Offset start = *std::prev(next_line);
  std::string_view before = content().substr(start, at - start);
  const size_t column = before.size() - std::ranges::count_if(before, is_continuation) + 1;

  std::string line;
  if (before.size() > kContext) {
    before.remove_prefix(before.size() - kContext);
    while (!before.empty() && is_continuation(before[0])) before.remove_prefix(1);
    line = "...";
  }
  size_t indent = line.size();
  for (; !before.empty(); ++indent) line += take_printable(before);
  std::string_view after = content().substr(at);
  for (size_t shown = 0; !after.empty() && after[0] != '\n' && after[0] != '\r'; ++shown) {
    if (shown == kContext) {
      line += "...";
      break;
    }
    line += take_printable(after);
  }
  return fmt::format("{}:{}:{}: {}\n  {}\n  {}^", file_, next_line - line_starts_.begin(), column,
                     message, line, std::string(indent, ' '));
}

size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length || !std::ranges::all_of(text.substr(1, length - 1), is_continuation)) {
    return 0;
  }
  // Overlong forms, surrogates, and what lies past the last code point.
  const auto second = static_cast<uint8_t>(text[1]);
  const bool illegal = (lead == 0xe0 && second < 0xa0) || (lead == 0xed && second >= 0xa0) ||
                       (lead == 0xf0 && second < 0x90) || (lead == 0xf4 && second >= 0x90);
  return illegal ? 0 : length;
}

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  if (name.size() > kMaxNameLength) return "";
  // Any one-letter name is one edit from any other, so there only the case may differ.
  size_t least = (name.size() + 1) / 3 + 1;
  std::string hint;
  for (const std::string& candidate : known) {
    const size_t distance = edit_distance(name, candidate);
    if (distance >= least) continue;
    least = distance;
    hint = fmt::format("; did you mean '{}'?", candidate);
  }
  return hint;
}

}  // namespace tw
