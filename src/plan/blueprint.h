// A program as a plan whose kernels are not compiled yet.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "program/graph_decisions.h"
#include "program/program.h"
#include "program/sizes/sizing.h"
#include "support/arithmetic.h"

namespace tw {

using Routines = std::vector<std::shared_ptr<const Routine>>;

struct Blueprint {
  Plan plan;                        ///< Its steps have no routines.
  std::vector<KernelSpec> kernels;  ///< No two are equal.
  std::vector<size_t> kernel_of_step;
  std::shared_ptr<const program::Sizing> sizing;  ///< Its named sizes are the plan's.
  /// It is a user's own kernel, in one step, and so its messages are in that user's words already.
  bool is_kernel = false;

  // For a search among a model's graph decisions.
  std::vector<program::GraphDecision> decisions;
  program::GraphPins pins;                         ///< Of those that are settled.
  std::vector<std::set<std::string>> ops_of_step;  ///< By their labels.
};

/// The plan's parameters are the program's inputs and outputs. Throws an `Error` for a fault in
/// the program. `warn` is told of what folding its constants had to give up. A constant that only
/// `program` holds is freed once it has been folded into another.
Blueprint make_blueprint(program::Program program, const Target& target, Arithmetic arithmetic,
                         const Database::Warn& warn, const program::GraphPins& pins = {});

/// That of the first step that runs the kernel.
const std::string& label_of(const Blueprint& blueprint, size_t kernel);
/// A message about the kernel, in the model's words for that step.
std::string reworded(const Blueprint& blueprint, size_t kernel, const std::string& message);
/// Passes each warning to `warn`, in other words.
Database::Warn rewording(Database::Warn warn, Reword reword);
/// Warns through `database` in those words.
Database::Warn warner_of(const Blueprint& blueprint, size_t kernel, const Database& database);
/// How many steps run it.
int runs_of(const Blueprint& blueprint, size_t kernel);
/// The steps that compute any of the ops with those labels.
std::vector<size_t> steps_with(const Blueprint& blueprint, const std::set<std::string>& ops);

/// A routine for each kernel, compiled on all cores as `compile_routine` would. `tuned` is empty,
/// or has one for each. So is `routines`, of which those that are not null are kept.
Routines compile_kernels(const Blueprint& blueprint, const Database& database,
                         std::span<const TunedVariants> tuned = {}, Routines routines = {});

Plan link(const Blueprint& blueprint, const Routines& routines);

}  // namespace tw
