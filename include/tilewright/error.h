// The exceptions that Tilewright throws for faults that its user can cause.
#pragma once

#include <stdexcept>

#define TW_PUBLIC __attribute__((visibility("default")))

namespace tw {

/// Bad input of any kind. The message names the cause and the place.
class TW_PUBLIC Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A refused schedule primitive. The schedule is as it was before the call.
class TW_PUBLIC ScheduleError : public Error {
 public:
  using Error::Error;
};

}  // namespace tw
