#include "support/error.h"

namespace tw::detail {

void throw_error(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

void throw_internal(fmt::string_view format, fmt::format_args args) {
  throw InternalError("internal error, please report it: " + fmt::vformat(format, args));
}

void check_failed(const char* condition, const char* file, int line) {
  internal_error("{}:{}: '{}' does not hold", file, line, condition);
}

}  // namespace tw::detail
