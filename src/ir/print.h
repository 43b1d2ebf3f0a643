// The IR as text, for people.
#pragma once

#include <string>

#include "ir/func.h"

namespace tw {

std::string to_string(Type type);
std::string to_string(const Expr& e);
std::string to_string(const Stmt& s);
std::string to_string(const Func& func);
std::string to_string(const DeviceFunc& kernel);
std::string to_string(const LoweredKernel& module);

/// The loops around `place`, a statement of `func`, and its own first line, underlined.
std::string underline(const Func& func, const Stmt& place);

}  // namespace tw
