#include "api/stages.h"

#include "codegen/gpu/source.h"
#include "codegen/object.h"
#include "ir/print.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

enum class Stage : uint8_t { ir, schedule, scheduled, lowered, llvm, assembly, opencl, cuda };

Stage parse_stage(std::string_view name) {
  const std::vector<std::string> names = {"ir",   "schedule", "scheduled", "lowered",
                                          "llvm", "asm",      "opencl",    "cuda"};
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<Stage>(found - names.begin());
  fail("there is no stage named '{}'; the stages are {}", name, joined(names));
}

/// The text in the language of `api`, whose target is named as the stage is. A kernel for another
/// target gives what it would be if it were compiled for that one.
std::string device_text(GpuApi api, const std::string& stage, const Job& job,
                        const Schedule& schedule, const SizeValues& sizes) {
  const Target& target = job.machine.target;
  if (target.gpu && target.gpu->api == api) {
    return emit_device_source(lower(schedule.func(), target), *target.gpu).text;
  }
  if (job.by_hand && !target.gpu) {
    fail("a schedule for the CPU has no stage '{0}'; make one with the target '{0}'", stage);
  }
  Job other = job;
  other.machine = find_machine(stage, 0);
  if (!job.by_hand) return device_text(api, stage, other, other.best_known(sizes), sizes);
  Schedule again = other.plain(sizes);
  again.replay(schedule.trace());
  return device_text(api, stage, other, again, sizes);
}

}  // namespace

void check_stage(std::string_view stage) { parse_stage(stage); }

std::string stage_text(std::string_view stage, const Job& job, const Schedule& schedule,
                       const SizeValues& sizes) {
  const Target& target = job.machine.target;
  switch (parse_stage(stage)) {
    case Stage::ir: return to_string(job.plain(sizes).func());
    case Stage::schedule: return schedule.trace().to_python();
    case Stage::scheduled: return to_string(schedule.func());
    case Stage::lowered: return to_string(lower(schedule.func(), target));
    case Stage::llvm: return emit_llvm(lower(schedule.func(), target), target);
    case Stage::assembly: return emit_assembly(lower(schedule.func(), target), target);
    case Stage::opencl: return device_text(GpuApi::opencl, "opencl", job, schedule, sizes);
    case Stage::cuda: return device_text(GpuApi::cuda, "cuda", job, schedule, sizes);
  }
  internal_error("the stage '{}' has no text", stage);
}

std::string stage_text(std::string_view stage, const Job& job) {
  if (parse_stage(stage) == Stage::ir) return to_string(job.plain(job.known_sizes()).func());
  const SizeValues sizes = job.all_sizes(fmt::format("the stage '{}'", stage));
  return stage_text(stage, job, job.best_known(sizes), sizes);
}

}  // namespace tw
