// Standard output, which takes results, and standard error, which takes warnings.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "cli/arguments.h"

namespace tw::cli {

using Json = nlohmann::ordered_json;

// These throw an `Error` if standard output does not take it.
void print_text(std::string_view text);
/// An object on one line, with the version of the commands' JSON before its `fields`.
void print_json(const Json& fields);
/// That line, without its break.
std::string json_line(const Json& fields);
/// The one or the other.
void print_result(bool as_json, const Json& fields, std::string_view text);

/// Prints very many lines, a block at a time.
class Lines {
 public:
  /// It adds the line break.
  void print(std::string_view line);
  /// It must follow the last.
  void flush();

 private:
  std::string waiting_;
};

/// A name from a file, without the characters that a terminal would act on.
std::string printable(std::string text);

/// Prints a warning, unless the command is to be quiet.
std::function<void(const std::string&)> warner(const Arguments& args);

}  // namespace tw::cli
