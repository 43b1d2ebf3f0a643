// Standard output, which takes results, and standard error, which takes warnings.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "cli/arguments.h"

namespace tw::cli {

using Json = nlohmann::ordered_json;

/// An object that has only the version of the commands' JSON.
Json versioned_json();

// Both throw an `Error` if standard output does not take it.
void print_text(std::string_view text);
/// On one line.
void print_json(const Json& json);

/// A name from a file, without the characters that a terminal would act on.
std::string printable(std::string text);

/// Prints a warning, unless the command is to be quiet.
std::function<void(const std::string&)> warner(const Arguments& args);

}  // namespace tw::cli
