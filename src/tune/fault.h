// The ways in which a trial ends early.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/parallel.h"
#include "support/error.h"
#include "support/fields.h"

namespace tw {

/// Why a candidate cannot be kept.
struct Fault {
  enum class Kind : uint8_t {
    not_built,
    crashed,
    timed_out,
    out_of_memory,
    failed,  ///< The call returned an error, such as an index out of range.
    wrong,
    unverifiable,
  };
  Kind kind = Kind::crashed;
  std::string detail;
  TW_FIELDS(kind, detail)
};

/// The reason under which such faults are counted.
constexpr std::string_view name_of(Fault::Kind kind) {
  switch (kind) {
    case Fault::Kind::not_built: return "could not be built";
    case Fault::Kind::crashed: return "crashed";
    case Fault::Kind::timed_out: return "timed out";
    case Fault::Kind::out_of_memory: return "out of memory";
    case Fault::Kind::failed: return "failed at run time";
    case Fault::Kind::wrong: return "wrong result";
    case Fault::Kind::unverifiable: return "could not be verified";
  }
  return "";
}

/// There are no inputs on which candidates could be checked.
class NotTunable : public Error {
 public:
  using Error::Error;
};

/// No machine of the cluster is left to measure on.
class NoNodeLeft : public Error {
 public:
  using Error::Error;
};

}  // namespace tw
