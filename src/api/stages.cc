#include "api/stages.h"

#include "codegen/object.h"
#include "ir/print.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

enum class Stage : uint8_t { ir, schedule, scheduled, lowered, llvm, assembly };

Stage parse_stage(std::string_view name) {
  const std::vector<std::string> names = {"ir", "schedule", "scheduled", "lowered", "llvm", "asm"};
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<Stage>(found - names.begin());
  if (name == "opencl" || name == "cuda") {
    fail("the stage '{}' is not supported yet; the stages are {}", name, joined(names));
  }
  fail("there is no stage named '{}'; the stages are {}", name, joined(names));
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
  }
  internal_error("the stage '{}' has no text", stage);
}

std::string stage_text(std::string_view stage, const Job& job) {
  if (parse_stage(stage) == Stage::ir) return to_string(job.plain(job.known_sizes()).func());
  const SizeValues sizes = job.all_sizes(fmt::format("the stage '{}'", stage));
  return stage_text(stage, job, job.best_known(sizes), sizes);
}

}  // namespace tw
