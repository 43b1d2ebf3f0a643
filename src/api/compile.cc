#include "tilewright/compile.h"

#include <utility>

#include "api/compiled_kernel.h"
#include "api/generic_kernel.h"
#include "api/generics.h"
#include "api/internals.h"
#include "api/tuning.h"
#include "runtime/safe_points.h"

namespace tw {
namespace {

Kernel tune_and_compile(Compilation compilation, const CompileOptions& options,
                        const std::optional<UserSpace>& user = {}) {
  compilation.require_constants();
  Tuned tuned = tune_compilation(compilation, options, user);
  return Internals::wrap(std::make_shared<CompiledKernel>(
      std::move(compilation), std::move(tuned.build), std::move(tuned.report)));
}

void require_one_target(const Compilation& compilation) {
  if (!compilation.settings().others.empty())
    fail("a schedule or a search space of your own is for one target, not for several");
}

}  // namespace

Kernel compile(Program program, const CompileOptions& options) {
  const CompilerSection section;
  program = specialized(program, options);
  if (program.is_generic() && !wants_tuning(options))
    return Internals::wrap(std::make_shared<GenericKernel>(std::move(program), options));
  program = Internals::settled(program, "tuning");
  // The compilation is then the only one here that holds the weights.
  Compilation compilation(Program(std::move(program)), options);
  if (wants_tuning(options)) return tune_and_compile(std::move(compilation), options);
  return Internals::wrap(std::make_shared<CompiledKernel>(std::move(compilation)));
}

Kernel experimental::compile(const Schedule& schedule, const CompileOptions& options) {
  const CompilerSection section;
  const Presets& presets = Internals::presets_of(schedule);
  tw::Schedule steps = Internals::unwrap(schedule);
  // The steps were made for the target as it is named, whatever is stored for that name.
  Compilation compilation(specialized(schedule.program(), options), options, presets,
                          resolve_settings(options, presets));
  require_one_target(compilation);
  if (wants_tuning(options)) {
    const auto redraw = [&](tw::Schedule& plain) { plain.replay(steps.trace(), true); };
    return tune_and_compile(std::move(compilation), options, UserSpace{redraw, steps.trace()});
  }
  Blueprint blueprint = compilation.blueprint(compilation.partial_binding());
  const KernelSpec& spec = blueprint.kernels.front();
  const bool same_function = compilation.known_sizes() == presets.sizes && options.ranges.empty() &&
                             spec.constants == presets.constants &&
                             spec.arithmetic == steps.arithmetic() &&
                             identity(spec.target) == identity(steps.target());
  if (!same_function) steps = replayed(plain_schedule(spec), steps.trace());
  auto build = std::make_unique<Build>(compilation, std::move(blueprint),
                                       ScheduleChoice{.by_hand = steps, .is_users = true});
  return Internals::wrap(
      std::make_shared<CompiledKernel>(std::move(compilation), std::move(build)));
}

Kernel experimental::compile(const Program& program, const Space& space,
                             const CompileOptions& options) {
  const CompilerSection section;
  if (!wants_tuning(options)) fail("a search space needs a tuning budget or a number of trials");
  const Program plain = Internals::settled(specialized(program, options), "tuning");
  Internals::text_of(plain);  // It refuses a model.
  Compilation compilation(plain, options);
  require_one_target(compilation);
  Presets presets{.sizes = compilation.known_sizes(),
                  .ranges = options.ranges,
                  .target = options.target.empty() ? "cpu" : options.target,
                  .threads = compilation.settings().machine.target.threads,
                  .arithmetic = compilation.settings().arithmetic};
  for (const auto& [name, tensor] : options.constants) presets.constants.insert(name);
  const auto lend = [&](tw::Schedule& own) { Internals::lend(own, plain, presets, space); };
  return tune_and_compile(std::move(compilation), options, UserSpace{lend});
}

}  // namespace tw
