#include "plan/blueprint.h"

#include "runtime/parallel.h"

namespace tw {

const std::string& label_of(const Blueprint& blueprint, size_t kernel) {
  return blueprint.plan.steps[blueprint.steps_of_kernel[kernel][0]].label;
}

std::string reworded(const Blueprint& blueprint, size_t kernel, const std::string& message) {
  return blueprint.plan.steps[blueprint.steps_of_kernel[kernel][0]].reword(message);
}

Database::Warn warner_of(const Blueprint& blueprint, size_t kernel, const Database& database) {
  return [&, kernel](std::string message) {
    // Rewording keeps one line, and the second gives the cause.
    if (const size_t end = message.find('\n'); end != std::string::npos)
      message.replace(end, 1, ": ");
    database.warn(reworded(blueprint, kernel, message));
  };
}

int runs_of(const Blueprint& blueprint, size_t kernel) {
  return static_cast<int>(blueprint.steps_of_kernel[kernel].size());
}

Routines compile_kernels(const Blueprint& blueprint, const Database& database,
                         std::span<const RoutineTuning> tunings) {
  Routines routines(blueprint.kernels.size());
  in_parallel(routines.size(), [&](size_t i) {
    try {
      routines[i] = std::make_shared<const Routine>(compile_routine(
          blueprint.kernels[i], database, tunings.empty() ? RoutineTuning() : tunings[i],
          warner_of(blueprint, i, database)));
    } catch (const Error& error) {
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
