// Raising errors: `fail` for a user's fault, `TW_CHECK` and `internal_error` for our own.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

#include "tilewright/error.h"

namespace tw {

/// A broken invariant: a bug in Tilewright, whatever the input was.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

namespace detail {
[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal(fmt::string_view format, fmt::format_args args);
[[noreturn]] void check_failed(const char* condition, const char* file, int line);
}  // namespace detail

/// Throws an `Error`.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  detail::throw_error(format, fmt::make_format_args(args...));
}

/// Throws an `InternalError`.
template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<const Args&...> format, const Args&... args) {
  detail::throw_internal(format, fmt::make_format_args(args...));
}

}  // namespace tw

/// Asserts an invariant, in every kind of build.
#define TW_CHECK(condition) \
  ((condition) ? void() : ::tw::detail::check_failed(#condition, __FILE_NAME__, __LINE__))
