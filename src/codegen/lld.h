// LLVM's linker, as the main function of a process.
#pragma once

#include <span>
#include <string_view>

namespace tw {

/// What `linker_main` ends its standard error with, if the link succeeds.
constexpr std::string_view kLinked = "linked\n";

/// `arguments` are those of `ld.lld`. Returns an exit status.
int linker_main(std::span<const char* const> arguments);

}  // namespace tw
