// The record of a schedule: the steps that make it from the plain loop nests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schedule/value.h"
#include "support/arithmetic.h"

namespace tw {

struct Step {
  std::string primitive;
  std::vector<Value> operands;  ///< One for each parameter; a sampling step's hold its decision.
  Value result;
};

/// The step as a call: "split(loop=l2, factors=[None, 4])".
std::string describe(const Step& step);

struct Trace {
  /// The version of the JSON form.
  static constexpr int kFormatVersion = 1;

  std::vector<Step> steps;

  std::string to_json() const;
  /// Throws an `Error` that says what is damaged, or that the format is newer than this release.
  static Trace from_json(std::string_view text);
  /// Python that repeats the steps on a schedule named `s`.
  std::string to_python() const;
};

/// The lowest level at which the compiler may take these steps of its own accord.
Arithmetic needed_arithmetic(const Trace& trace);

}  // namespace tw
