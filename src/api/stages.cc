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

/// What the kernel's schedules would be if it were compiled for the target `name`.
std::vector<ScheduledVariant> for_other_gpu(const Build& build, size_t kernel,
                                            const std::string& name) {
  KernelSpec spec = build.blueprint().kernels[kernel];
  const bool by_hand = build.choice().is_users;
  if (by_hand && !spec.target.gpu) {
    fail("a schedule for the CPU has no stage '{0}'; make one with the target '{0}'", name);
  }
  spec.target = find_machine(name, 0).target;
  spec.strided.clear();
  if (!by_hand) return schedule_routine(spec, build.settings().database);
  return only_variant(
      replayed(plain_schedule(spec), build.schedules(kernel).back().schedule.trace()));
}

/// What begins a comment in the text of that stage.
std::string_view comment_in(TextStage stage, const Target& target) {
  if (stage == TextStage::llvm) return ";";
  if (stage == TextStage::opencl || stage == TextStage::cuda) return "//";
  const bool is_x86 = !target.gpu && target.architecture == Architecture::x86_64;
  return stage == TextStage::assembly && !is_x86 ? "//" : "#";
}

std::string graph_text(const Blueprint& blueprint) {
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

std::string kernel_text(const Build& build, size_t kernel, TextStage stage) {
  const KernelSpec& spec = build.blueprint().kernels[kernel];
  if (stage == TextStage::fused) return spec.source.canonical_text();
  if (stage == TextStage::ir) return to_string(plain_schedule(spec).func());
  const std::optional<Gpu>& gpu = spec.target.gpu;
  const bool is_cuda = stage == TextStage::cuda;
  const bool is_foreign =
      stage >= TextStage::opencl && (!gpu || (gpu->api == GpuApi::cuda) != is_cuda);
  return text_of_variants(is_foreign ? for_other_gpu(build, kernel, is_cuda ? "cuda" : "opencl")
                                     : build.schedules(kernel),
                          comment_in(stage, spec.target),
                          [&](const Schedule& schedule) { return text_of(stage, schedule); });
}

}  // namespace

void check_stage(std::string_view stage) { parse_stage(stage); }

std::string on_one_line(std::string label) {
  std::ranges::replace_if(label, [](unsigned char c) { return c < ' ' || c == '\\'; }, ' ');
  return label;
}

std::string stage_text(const Build& build, std::string_view stage) {
  const TextStage which = parse_stage(stage);
  const Blueprint& blueprint = build.blueprint();
  if (which == TextStage::graph) return graph_text(blueprint);
  if (blueprint.is_kernel) return kernel_text(build, 0, which);
  std::vector<std::string> parts(blueprint.kernels.size());
  for (size_t kernel = 0; kernel < parts.size(); ++kernel) {
    parts[kernel] =
        fmt::format("{} {}, run {}\n{}", comment_in(which, blueprint.plan.target),
                    on_one_line(label_of(blueprint, kernel)),
                    counted(runs_of(blueprint, kernel), "time"), kernel_text(build, kernel, which));
  }
  return joined(parts, "\n");
}

std::string stage_text(const Compilation& compilation, std::string_view stage) {
  const Binding binding = parse_stage(stage) <= TextStage::ir && compilation.interface().is_kernel
                              ? compilation.partial_binding()
                              : compilation.binding(fmt::format("the stage '{}'", stage));
  return stage_text(Build(compilation, compilation.blueprint(binding)), stage);
}

}  // namespace tw
