#include "plan/blueprint.h"

#include <algorithm>

#include "runtime/parallel.h"
#include "support/lists.h"

namespace tw {
namespace {

const PlanStep& first_step_of(const Blueprint& blueprint, size_t kernel) {
  const std::vector<size_t>& kernels = blueprint.kernel_of_step;
  return blueprint.plan.steps[std::ranges::find(kernels, kernel) - kernels.begin()];
}

}  // namespace

const std::string& label_of(const Blueprint& blueprint, size_t kernel) {
  return first_step_of(blueprint, kernel).label;
}

std::string reworded(const Blueprint& blueprint, size_t kernel, const std::string& message) {
  return blueprint.is_kernel ? message : first_step_of(blueprint, kernel).reword(message);
}

Database::Warn rewording(Database::Warn warn, Reword reword) {
  return [warn = std::move(warn), reword = std::move(reword)](std::string message) {
    // Rewording keeps one line, and the second gives the cause.
    if (const size_t end = message.find('\n'); end != std::string::npos)
      message.replace(end, 1, ": ");
    warn(reword(message));
  };
}

Database::Warn warner_of(const Blueprint& blueprint, size_t kernel, const Database& database) {
  if (blueprint.is_kernel) return database.warner();
  return rewording(database.warner(), first_step_of(blueprint, kernel).reword);
}

int runs_of(const Blueprint& blueprint, size_t kernel) {
  return static_cast<int>(std::ranges::count(blueprint.kernel_of_step, kernel));
}

std::vector<size_t> steps_with(const Blueprint& blueprint, const std::set<std::string>& ops) {
  std::vector<size_t> steps;
  for (size_t step = 0; step < blueprint.ops_of_step.size(); ++step) {
    const auto is_named = [&](const std::string& op) { return ops.contains(op); };
    if (any_of(blueprint.ops_of_step[step], is_named)) steps.push_back(step);
  }
  return steps;
}

Routines compile_kernels(const Blueprint& blueprint, const Database& database,
                         std::span<const TunedVariants> tuned, Routines routines) {
  routines.resize(blueprint.kernels.size());
  in_parallel(routines.size(), [&](size_t i) {
    if (routines[i] != nullptr) return;
    try {
      routines[i] = std::make_shared<const Routine>(compile_routine(
          blueprint.kernels[i], database, tuned.empty() ? TunedVariants() : tuned[i],
          warner_of(blueprint, i, database)));
    } catch (const Error& error) {
      if (blueprint.is_kernel) throw;
      throw Error(reworded(blueprint, i, error.what()));
    }
  });
  return routines;
}

Plan link(const Blueprint& blueprint, const Routines& routines) {
  Plan plan = blueprint.plan;
  for (size_t i = 0; i < plan.steps.size(); ++i)
    plan.steps[i].routine = routines[blueprint.kernel_of_step[i]];
  return plan;
}

}  // namespace tw
