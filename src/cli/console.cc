#include "cli/console.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "api/settings.h"

namespace tw::cli {

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

void Lines::print(std::string_view line) {
  constexpr size_t kEnough = 1 << 17;
  waiting_.append(line).push_back('\n');
  if (waiting_.size() >= kEnough) flush();
}

void Lines::flush() {
  print_text(waiting_);
  waiting_.clear();
}

std::string json_line(const Json& fields) {
  Json json = {{"version", 1}};
  json.update(fields);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& fields) { print_text(json_line(fields) + '\n'); }

void print_result(bool as_json, const Json& fields, std::string_view text) {
  as_json ? print_json(fields) : print_text(text);
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

std::function<void(const std::string&)> warner(const Arguments& args) {
  if (args.quiet) return [](const std::string&) {};
  return print_warning;
}

}  // namespace tw::cli
