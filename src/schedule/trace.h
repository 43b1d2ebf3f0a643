// The record of a schedule: the steps that make it from the plain loop nests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schedule/value.h"
#include "support/arithmetic.h"

namespace tw {

struct TraceStep {
  std::string primitive;
  std::vector<TraceValue>
      operands;  ///< One for each parameter; a sampling step's hold its decision.
  TraceValue result;

  /// Whether it applies that struct of "schedule/primitives.h".
  template <class P>
  bool is() const {
    return primitive == P::called;
  }
};

/// The numbers that a sampling step gave. Null for any other step.
const TraceValue* decided_by(const TraceStep& step);

/// The step as a call: "split(loop=l2, factors=[None, 4])".
std::string describe(const TraceStep& step);

struct Trace {
  /// The version of the JSON form.
  static constexpr int kFormatVersion = 1;

  std::vector<TraceStep> steps;

  std::string to_json() const;
  /// Throws an `Error` that says what is damaged, or that the format is newer than this release.
  static Trace from_json(std::string_view text);
  /// Python that repeats the steps on a schedule named `s`.
  std::string to_python() const;
};

/// The lowest level at which the compiler may take these steps of its own accord.
Arithmetic needed_arithmetic(const Trace& trace);

}  // namespace tw
