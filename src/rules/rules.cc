#include "rules/rules.h"

#include "rules/cpu/rules.h"
#include "rules/gpu/rules.h"

namespace tw {

std::vector<std::string> apply_rules(Schedule& schedule, OnRefusal on_refusal,
                                     const std::optional<Panels>& panels, Ambition ambition) {
  if (!schedule.target().gpu) return apply_cpu_rules(schedule, on_refusal, panels, ambition);
  gpu::apply_gpu_rules(schedule, ambition);
  return {};
}

}  // namespace tw
