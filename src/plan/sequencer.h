// Puts a model's units in order, with the actions of its flow between them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "program/flow.h"
#include "program/partition/units.h"
#include "program/sizes/sizing.h"
#include "support/function_ref.h"

namespace tw {

/// Each tensor here is one with memory of its own, in the optimized program.
struct PlanWork {
  std::vector<const program::Unit*> units;  ///< In an order that they can run in.
  /// Of the parameters, the constants and the state.
  std::map<Buffer, PlanOperand> places;
  std::map<std::string, Buffer> ports;
  std::vector<Buffer> results;  ///< All that a call must write, but for the checks.
  std::vector<Buffer> checks;   ///< Computing one fails the call if an index was out of range.
  /// The outputs whose shapes depend on data, and their positions among the parameters.
  std::vector<std::pair<Buffer, int64_t>> found_outputs;
  const program::Flow* flow = nullptr;
  const program::Sizing* sizing = nullptr;
  Facts facts;
};

/// Its bytes at the largest sizes, or the greatest integer.
int64_t most_bytes(const Facts& facts, const Buffer& tensor);

/// Gives `plan` its steps, actions and scratch memory. `step_of` is called for each step in turn,
/// and gives it without operands. A unit may be several steps, or none if nothing needs it.
void sequence(const PlanWork& work, Plan& plan,
              FunctionRef<PlanStep(const program::Unit&)> step_of);

}  // namespace tw
