#include "plan/blueprint.h"

#include <algorithm>

#include "ir/build.h"
#include "runtime/parallel.h"
#include "support/lists.h"

namespace tw {
namespace {

/// As `byte_size` has it.
constexpr int64_t kMostTensorBytes = (int64_t{1} << 60) - 1;

/// What the intermediates of `plain` ask of the sizes that it leaves open.
std::vector<PlanLimit> limits_of_intermediates(const Func& plain) {
  std::vector<PlanLimit> limits;
  for (const Temp& temp : plain.temps) {
    append(limits, limits_of_extents(temp.buffer));
    Expr bytes = size_of(temp.buffer->dtype);
    for (const Expr& extent : temp.buffer->shape) bytes = bytes * extent;
    if (as_int(bytes)) continue;
    limits.push_back({fmt::format("the number of bytes in '{}'", temp.buffer->name), bytes, 0,
                      kMostTensorBytes});
  }
  return limits;
}

/// Makes the kernel the only step of `plan`, which has its sizes already.
KernelSpec add_only_step(const program::Program& kernel, Arithmetic arithmetic, Plan& plan) {
  KernelSpec spec{KernelSource(kernel), {}, {}, plan.target, arithmetic};
  for (const Size& size : plan.sizes) {
    if (size.lo > 0 || size.hi < kMaxExtent) spec.sizes[size.var->name] = {size.lo, size.hi};
  }
  PlanStep& step = plan.steps.emplace_back();
  // Its first ops are its inputs.
  for (size_t i = 0; const Param& param : spec.source.signature().params) {
    const auto* constant =
        is_given(param.role) ? kernel.ops()[i++].as<program::Constant>() : nullptr;
    if (constant == nullptr) {
      step.operands.push_back(PlanOperand::parameter(std::ssize(plan.params)));
      plan.params.push_back(param);
    } else {
      step.operands.push_back(PlanOperand::constant(std::ssize(plan.constants)));
      plan.constants.push_back(constant->elements);
      spec.constants.insert(param.buffer->name);
    }
  }
  const Func plain = plain_schedule(spec).func();
  step.sizes = mapped(plain.sizes, [](const Size& size) -> Expr { return size.var; });
  plan.limits = limits_of_intermediates(plain);
  return spec;
}

const PlanStep& first_step_of(const Blueprint& blueprint, size_t kernel) {
  const std::vector<size_t>& kernels = blueprint.kernel_of_step;
  return blueprint.plan.steps[std::ranges::find(kernels, kernel) - kernels.begin()];
}

}  // namespace

Blueprint make_blueprint(std::string name, const program::Program& program, const Target& target,
                         Arithmetic arithmetic) {
  if (program.origins == nullptr)
    return blueprint_of_model(std::move(name), program, target, arithmetic);
  Plan plan{std::move(name), target, program.sizing->named};
  KernelSpec spec = add_only_step(program, arithmetic, plan);
  return {std::move(plan), {std::move(spec)}, {0}, program.sizing, /*is_kernel=*/true};
}

const std::string& label_of(const Blueprint& blueprint, size_t kernel) {
  return first_step_of(blueprint, kernel).label;
}

std::string reworded(const Blueprint& blueprint, size_t kernel, const std::string& message) {
  return blueprint.is_kernel ? message : first_step_of(blueprint, kernel).reword(message);
}

Database::Warn warner_of(const Blueprint& blueprint, size_t kernel, const Database& database) {
  if (blueprint.is_kernel) return database.warner();
  return [&, kernel](std::string message) {
    // Rewording keeps one line, and the second gives the cause.
    if (const size_t end = message.find('\n'); end != std::string::npos)
      message.replace(end, 1, ": ");
    database.warn(reworded(blueprint, kernel, message));
  };
}

int runs_of(const Blueprint& blueprint, size_t kernel) {
  return static_cast<int>(std::ranges::count(blueprint.kernel_of_step, kernel));
}

Routines compile_kernels(const Blueprint& blueprint, const Database& database,
                         std::span<const TunedVariants> tuned) {
  Routines routines(blueprint.kernels.size());
  in_parallel(routines.size(), [&](size_t i) {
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
