#include "tilewright/compile.h"

#include "api/compiled_kernel.h"
#include "api/compiled_model.h"
#include "api/internals.h"
#include "api/tuning.h"
#include "runtime/safe_points.h"

namespace tw {
namespace {

Kernel tune_and_compile(Job job, const CompileOptions& options,
                        const std::optional<UserSpace>& user = {}) {
  job.require_constants();
  Tuned tuned = tune_job(job, options, user);
  return make_kernel(std::move(job), tuned.choice, std::move(tuned.report));
}

}  // namespace

Kernel compile(const Program& program, const CompileOptions& options) {
  const CompilerSection section;
  if (const onnx::Model* model = Internals::model_of(program)) {
    return compile_model(ModelJob(*model, options), options).kernel;
  }
  Job job(program, options);
  if (wants_tuning(options)) return tune_and_compile(std::move(job), options);
  return make_kernel(std::move(job));
}

Kernel experimental::compile(const Schedule& schedule, const CompileOptions& options) {
  const CompilerSection section;
  const ScheduleSetup& setup = Internals::setup_of(schedule);
  const tw::Schedule& steps = Internals::unwrap(schedule);
  Job job(schedule.program(), options, setup);
  job.by_hand = true;
  if (wants_tuning(options)) {
    const auto redraw = [&](tw::Schedule& plain) { plain.replay(steps.trace(), true); };
    return tune_and_compile(std::move(job), options, UserSpace{redraw, steps.trace()});
  }
  const bool same_function = job.known_sizes() == setup.sizes && options.ranges.empty() &&
                             job.constant_names == setup.constants &&
                             job.arithmetic == steps.arithmetic() &&
                             identity(job.machine.target) == identity(steps.target());
  if (same_function) return make_kernel(std::move(job), {.by_hand = steps});
  tw::Schedule again = job.plain(job.known_sizes());
  again.replay(steps.trace());
  return make_kernel(std::move(job), {.by_hand = again});
}

Kernel experimental::compile(const Program& program, const Space& space,
                             const CompileOptions& options) {
  const CompilerSection section;
  if (!wants_tuning(options)) fail("a search space needs a tuning budget or a number of trials");
  Job job(program, options);
  job.by_hand = true;
  const ScheduleSetup setup{.sizes = job.known_sizes(),
                            .constants = job.constant_names,
                            .target = options.target.empty() ? "cpu" : options.target,
                            .threads = job.machine.target.threads,
                            .strict = job.arithmetic == Arithmetic::strict,
                            .ranges = options.ranges,
                            .approximate = job.arithmetic == Arithmetic::approximate};
  const auto lend = [&](tw::Schedule& plain) { Internals::lend(plain, program, setup, space); };
  return tune_and_compile(std::move(job), options, UserSpace{lend});
}

}  // namespace tw
