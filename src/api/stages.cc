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

std::string text_of(Stage stage, const Schedule& schedule) {
  if (stage == Stage::schedule) return schedule.trace().to_python();
  if (stage == Stage::scheduled) return to_string(schedule.func());
  const Target& target = schedule.target();
  const Module module = lower(schedule.func(), target);
  if (stage == Stage::lowered) return to_string(module);
  if (stage == Stage::llvm) return emit_llvm(module, target);
  if (stage == Stage::assembly) return emit_assembly(module, target);
  return emit_device_source(module, *target.gpu).text;
}

std::string_view comment_of(Stage stage, const Target& target) {
  if (stage == Stage::llvm) return ";";
  if (stage == Stage::opencl || stage == Stage::cuda) return "//";
  const bool is_x86 = !target.gpu && target.architecture == Architecture::x86_64;
  return stage == Stage::assembly && !is_x86 ? "//" : "#";
}

/// What the schedules would be if the kernel were compiled for the target `name`.
std::vector<ScheduledVariant> for_other_gpu(
    const std::string& name, Job job, const SizeValues& sizes,
    FunctionRef<std::vector<ScheduledVariant>()> schedules) {
  if (job.by_hand && !job.machine.target.gpu) {
    fail("a schedule for the CPU has no stage '{0}'; make one with the target '{0}'", name);
  }
  job.machine = find_machine(name, 0);
  if (!job.by_hand) return chosen_schedules(job, sizes);
  Schedule again = job.plain(sizes);
  again.replay(schedules().back().schedule.trace());
  return only_variant(again);
}

}  // namespace

void check_stage(std::string_view stage) { parse_stage(stage); }

std::string stage_text(std::string_view name, const Job& job, const SizeValues& sizes,
                       FunctionRef<std::vector<ScheduledVariant>()> schedules) {
  const Stage stage = parse_stage(name);
  if (stage == Stage::ir) return to_string(job.plain(sizes).func());
  const std::optional<Gpu>& gpu = job.machine.target.gpu;
  const GpuApi api = stage == Stage::cuda ? GpuApi::cuda : GpuApi::opencl;
  const bool is_foreign = stage >= Stage::opencl && (!gpu || gpu->api != api);
  return text_of_variants(
      is_foreign ? for_other_gpu(std::string(name), job, sizes, schedules) : schedules(),
      comment_of(stage, job.machine.target),
      [&](const Schedule& schedule) { return text_of(stage, schedule); });
}

std::string stage_text(std::string_view stage, const Job& job, const ScheduleChoice& choice) {
  const SizeValues sizes = parse_stage(stage) == Stage::ir
                               ? job.known_sizes()
                               : job.all_sizes(fmt::format("the stage '{}'", stage));
  return stage_text(stage, job, sizes, [&] { return chosen_schedules(job, sizes, choice); });
}

}  // namespace tw
