#include "api/stages.h"

#include <algorithm>

#include "api/machine.h"
#include "codegen/gpu/source.h"
#include "codegen/object.h"
#include "ir/print.h"
#include "lower/lower.h"
#include "rules/price.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw {
namespace {

enum class TextStage : uint8_t {
  graph,
  fused,
  ir,
  schedule,
  scheduled,
  lowered,
  price,
  llvm,
  assembly,
  opencl,
  cuda
};

TextStage parse_stage(std::string_view name) {
  const std::vector<std::string> names = {"graph",     "fused",   "ir",    "schedule",
                                          "scheduled", "lowered", "price", "llvm",
                                          "asm",       "opencl",  "cuda"};
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<TextStage>(found - names.begin());
  fail("there is no stage named '{}'; the stages are {}", name, joined(names));
}

std::string text_of(TextStage stage, const Schedule& schedule) {
  if (stage == TextStage::schedule) return schedule.trace().to_python();
  if (stage == TextStage::scheduled) return to_string(schedule.func());
  const Target& target = schedule.target();
  const LoweredKernel module = lower(schedule.func(), target);
  if (stage == TextStage::lowered) return to_string(module);
  if (stage == TextStage::price) {
    if (target.gpu) fail("only code for a processor has the stage 'price'");
    const Price price = price_of(module, target);
    std::string text;
    for (const auto& [tasks, work] : price.regions) {
      text += fmt::format("region: tasks {:.0f}, work {:.0f}\n", tasks, work);
    }
    return text + fmt::format("instructions {:.0f}\nbytes {:.0f}\ncycles {:.0f}\n",
                              price.instructions, price.bytes, price.cycles);
  }
  if (stage == TextStage::llvm) return emit_llvm(module, target);
  if (stage == TextStage::assembly) return emit_assembly(module, target);
  return emit_device_source(module, *target.gpu).text;
}

/// What the schedules would be if the kernel were compiled for the target `name`.
std::vector<ScheduledVariant> for_other_gpu(const std::string& name, KernelSpec spec,
                                            const Database& database, Schedules schedules,
                                            bool by_hand) {
  if (by_hand && !spec.target.gpu) {
    fail("a schedule for the CPU has no stage '{0}'; make one with the target '{0}'", name);
  }
  spec.target = find_machine(name, 0).target;
  spec.strided.clear();
  if (!by_hand) return schedule_routine(spec, database);
  Schedule again = plain_schedule(spec);
  again.replay(schedules().back().schedule.trace());
  return only_variant(again);
}

}  // namespace

void check_stage(std::string_view stage) { parse_stage(stage); }

bool is_scheduled(std::string_view stage) { return parse_stage(stage) > TextStage::ir; }

std::string on_one_line(std::string label) {
  std::ranges::replace_if(label, [](unsigned char c) { return c < ' ' || c == '\\'; }, ' ');
  return label;
}

std::string_view comment_in(std::string_view name, const Target& target) {
  const TextStage stage = parse_stage(name);
  if (stage == TextStage::llvm) return ";";
  if (stage == TextStage::opencl || stage == TextStage::cuda) return "//";
  const bool is_x86 = !target.gpu && target.architecture == Architecture::x86_64;
  return stage == TextStage::assembly && !is_x86 ? "//" : "#";
}

std::optional<std::string> graph_text(std::string_view stage, const Blueprint& blueprint) {
  if (parse_stage(stage) != TextStage::graph) return std::nullopt;
  if (blueprint.is_kernel) fail("only a model has the stage 'graph'");
  std::string text;
  for (const program::GraphDecision& decision : blueprint.decisions) {
    const auto options = mapped(decision.options, [](int64_t n) { return std::to_string(n); });
    const auto steps = mapped(steps_with(blueprint, decision.ops), [&](size_t step) {
      return on_one_line(blueprint.plan.steps[step].label);
    });
    text += fmt::format("{} = {} of [{}]: {}\n", decision.label, decision.value, joined(options),
                        abridged(steps, 2));
  }
  return text;
}

std::string stage_text(std::string_view name, const KernelSpec& spec, const Database& database,
                       Schedules schedules, bool by_hand) {
  const TextStage stage = parse_stage(name);
  if (stage == TextStage::fused) return spec.source.canonical_text();
  if (stage == TextStage::ir) return to_string(plain_schedule(spec).func());
  const std::optional<Gpu>& gpu = spec.target.gpu;
  const GpuApi api = stage == TextStage::cuda ? GpuApi::cuda : GpuApi::opencl;
  const bool is_foreign = stage >= TextStage::opencl && (!gpu || gpu->api != api);
  return text_of_variants(is_foreign
                              ? for_other_gpu(std::string(name), spec, database, schedules, by_hand)
                              : schedules(),
                          comment_in(name, spec.target),
                          [&](const Schedule& schedule) { return text_of(stage, schedule); });
}

}  // namespace tw
