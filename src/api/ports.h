// Which of a model's inputs and outputs a call has, under the options `state` and `outputs`.
#pragma once

#include "front/source.h"
#include "program/output_parts.h"
#include "program/state.h"
#include "tilewright/compile.h"

namespace tw {

class Ports {
 public:
  /// Throws an `Error` if the options name what `interface` lacks.
  Ports(const Interface& interface, const CompileOptions& options);

  bool has_state() const { return !pairs_.empty(); }
  /// Drops the outputs that calls do not give. The state's inputs stay, since they declare sizes.
  Interface apply(Interface interface) const;
  program::Program apply(program::Program program) const;

 private:
  program::StatePairs pairs_;
  program::OutputParts parts_;  ///< Empty for all. Else it has the state's too.
};

}  // namespace tw
