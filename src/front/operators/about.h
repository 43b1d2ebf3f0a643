// Says in an error which part of a model it is about.
#pragma once

#include <string>

#include "program/sizes/extents.h"
#include "support/error.h"

namespace tw {

/// Gives what `action` does, and begins the message of its `Error` with `place`.
auto about(const std::string& place, const auto& action) try {
  return action();
} catch (const program::NoSingleForm& error) {
  throw program::NoSingleForm(place + ": " + error.what());
} catch (const Error& error) {
  fail("{}: {}", place, error.what());
}

}  // namespace tw
