// A model as a plan whose kernels are not compiled yet.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "program/program.h"
#include "support/arithmetic.h"

namespace tw {

using Routines = std::vector<std::shared_ptr<const Routine>>;

struct Blueprint {
  Plan plan;                        ///< Its steps have no routines.
  std::vector<KernelSpec> kernels;  ///< No two are equal.
  std::vector<size_t> kernel_of_step;
  std::vector<std::vector<size_t>> steps_of_kernel;
  std::shared_ptr<const program::Sizing> sizing;  ///< Its named sizes are the plan's.
};

/// Optimizes and fuses the graph, folds its constants, and plans its memory. The plan's parameters
/// are the graph's inputs and outputs.
Blueprint make_blueprint(std::string name, const program::Program& graph, const Target& target,
                         Arithmetic arithmetic);

/// That of the first step that runs the kernel.
const std::string& label_of(const Blueprint& blueprint, size_t kernel);
/// A message about the kernel, in the model's words for that step.
std::string reworded(const Blueprint& blueprint, size_t kernel, const std::string& message);
/// Warns through `database` in those words.
Database::Warn warner_of(const Blueprint& blueprint, size_t kernel, const Database& database);
/// How many steps run it.
int runs_of(const Blueprint& blueprint, size_t kernel);

/// A routine for each kernel, compiled on all cores as `compile_routine` would. `tunings` is empty,
/// or has one for each.
Routines compile_kernels(const Blueprint& blueprint, const Database& database,
                         std::span<const RoutineTuning> tunings = {});

Plan link(const Blueprint& blueprint, const Routines& routines);

}  // namespace tw
