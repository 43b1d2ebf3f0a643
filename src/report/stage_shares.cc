#include "report/stage_shares.h"

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/blocks.h"
#include "codegen/object.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "plan/lone_code.h"
#include "plan/scratch.h"
#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

/// The stages that run in each call, in order. What depends on constants alone is computed once.
std::vector<std::string> stages_of_a_call(const Func& func) {
  std::set<Buffer> varying;
  for (const Param& param : func.params) {
    if (param.role != ParamRole::constant) varying.insert(param.buffer);
  }
  for (const OldValue& old : func.old_values) varying.insert(old.buffer);
  for (const Temp& temp : func.temps) {
    if (temp.per_call) varying.insert(temp.buffer);
  }
  const auto varies = [&](const Buffer& buffer) { return varying.contains(buffer); };
  std::vector<std::string> names;
  visit<Block>(func.body, [&](const Block& block) {
    if (block.role == BlockRole::tile) return;
    if (!varies(target_of(block)) && !any_of(sources_of(block), varies)) return;
    varying.insert(target_of(block));
    add_once(names, block.name);
  });
  return names;
}

/// Adds a last size, which says how many of `stages` are to run.
Func with_switch(Func func, const std::vector<std::string>& stages) {
  const Var count = func.sizes.emplace_back(Size{new_var("stages"), 0, std::ssize(stages)}).var;
  func.body = rewrite<Block>(std::move(func.body), [&](Ref<Block> block) {
    const auto found = std::ranges::find(stages, block->name);
    if (block->role != BlockRole::tile && found != stages.end())
      block.edit().guard.push_back(lt(found - stages.begin(), count));
    return block;
  });
  return func;
}

/// The seconds of a call that runs the first stage, the first two, and so on.
std::vector<double> time_prefixes(const Schedule& schedule, const std::vector<std::string>& stages,
                                  const std::map<std::string, Tensor>& tensors,
                                  const SizeValues& sizes, double seconds) {
  const Func& func = schedule.func();
  const Target& target = schedule.target();
  const auto views = mapped(
      func.params, [&](const Param& param) { return tensors.at(param.buffer->name).view(); });
  std::vector<int64_t> open = open_sizes_of(func, sizes);
  int64_t& count = open.emplace_back();
  const ObjectCode code = emit_object(lower(with_switch(func, stages), target), target);
  const LoadedPlan plan(plan_of_code(code, target, roles_of(func.params), views, open.size()));
  const auto call = [&] { plan.run({.inputs = views, .sizes = open}); };

  // The prefixes take turns, so that the machine's drift falls on all alike.
  constexpr int kRounds = 3;
  std::vector<std::vector<double>> samples(stages.size());
  const double each = seconds / kRounds / static_cast<double>(stages.size());
  for (int round = 0; round < kRounds; ++round) {
    for (count = std::ssize(stages); count > 0; --count)
      samples[count - 1].push_back(time_calls({}, call, each, 1).median_seconds);
  }
  return mapped(samples, median);
}

}  // namespace

std::vector<StageShare> stage_shares(const Build& build,
                                     const std::map<std::string, Tensor>& tensors,
                                     const SizeValues& sizes, double seconds) {
  const Machine& machine = build.settings().machine;
  if (!build.blueprint().is_kernel || machine.interpreted || machine.target.gpu) return {};
  const std::vector<ScheduledVariant> variants = build.schedules(0);
  const Schedule& schedule = variants[variant_at(variants, sizes)].schedule;
  const std::vector<std::string> stages = stages_of_a_call(schedule.func());
  auto shares = mapped(stages, [](const std::string& name) { return StageShare{name, 1}; });
  if (stages.size() < 2) return shares;

  std::vector<double> totals;
  try {
    totals = time_prefixes(schedule, stages, tensors, sizes, seconds);
  } catch (const Error&) {
    // A step of a scan may read an index from a later stage, which was then not computed.
    return {};
  }
  // More stages never take less time, but for noise.
  for (size_t i = totals.size() - 1; i > 0; --i) totals[i - 1] = std::min(totals[i - 1], totals[i]);
  for (size_t i = 0; i < totals.size(); ++i)
    shares[i].share = (totals[i] - (i > 0 ? totals[i - 1] : 0)) / totals.back();
  return shares;
}

}  // namespace tw
