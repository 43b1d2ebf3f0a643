#include "differential/trial.h"

#include <algorithm>
#include <exception>
#include <map>

#include "differential/steps.h"
#include "support/function_ref.h"

namespace tw::differential {
namespace {

Fault fault_in(FunctionRef<void()> action, const Tally& tally) {
  try {
    action();
    return std::nullopt;
  } catch (const std::exception& error) {
    return fmt::format("while {}: {}", name_of(tally.phase), error.what());
  }
}

std::optional<int32_t> slot_of(const TraceValue& value) {
  if (const auto* loop = value.as<LoopRef>()) return loop->slot;
  if (const auto* block = value.as<BlockRef>()) return block->slot;
  if (const auto* sample = value.as<SampleRef>()) return sample->slot;
  return std::nullopt;
}

/// Repeats steps on another schedule, as far as they still apply.
class Repeater {
 public:
  explicit Repeater(Schedule& schedule) : schedule_(schedule) {}

  void repeat(const TraceStep& step) {
    std::vector<TraceValue> operands = step.operands;
    for (TraceValue& operand : operands) {
      if (!translate(operand)) return;
    }
    try {
      record(step.result, schedule_.apply(step.primitive, std::move(operands)));
    } catch (const ScheduleError&) {
      return;
    }
  }

 private:
  bool translate(TraceValue& value) const {
    if (auto* items = std::get_if<TraceValue::List>(&value)) {
      return std::ranges::all_of(*items, [&](TraceValue& item) { return translate(item); });
    }
    const std::optional<int32_t> slot = slot_of(value);
    if (!slot) return true;
    const auto found = results_.find(*slot);
    if (found != results_.end()) value = found->second;
    return found != results_.end();
  }

  void record(const TraceValue& before, const TraceValue& now) {
    if (const std::optional<int32_t> slot = slot_of(before)) results_[*slot] = now;
    const auto* old_items = before.as<TraceValue::List>();
    const auto* new_items = now.as<TraceValue::List>();
    if (old_items == nullptr || new_items == nullptr) return;
    for (size_t i = 0; i < std::min(old_items->size(), new_items->size()); ++i) {
      record((*old_items)[i], (*new_items)[i]);
    }
  }

  Schedule& schedule_;
  std::map<int32_t, TraceValue> results_;
};

Program program_of(uint64_t seed) {
  if (seed % kFirstGpuSeed >= kCheckSeeds) return draw_checked(seed);
  if (seed % kFirstGpuSeed >= kUpdateSeeds) return draw_update(seed);
  if (seed % kFirstGpuSeed >= kHazardSeeds) return draw_hazard(seed);
  return seed % 8 == 5 ? draw_product(seed) : draw_program(seed);
}

/// Draws into `trial`, and calls `use(plain, scheduled)`.
Fault with_drawn(uint64_t seed, int64_t fatal_try, Trial& trial, Tally& tally,
                 FunctionRef<void(const Func&, const Schedule&)> use) {
  return fault_in(
      [&] {
        tally.phase = Phase::drawing;
        ++tally.programs;
        trial.program = program_of(seed);
        if (!trial.program.open.empty()) ++tally.with_open_sizes;
        Schedule schedule = plain_schedule(trial.program);
        const Func plain = schedule.func();
        tally.phase = Phase::scheduling;
        Random random(hash_combine(seed, 1));
        draw_steps(schedule, random, trial.steps, tally, fatal_try);
        use(plain, schedule);
      },
      tally);
}

}  // namespace

std::string Trial::describe() const {
  return fmt::format("{}# {}\n{}", program.text(), program.settings(), Trace{steps}.to_python());
}

Fault run_seed(uint64_t seed, Tally& tally) {
  Trial trial;
  return with_drawn(seed, 0, trial, tally, [&](const Func& plain, const Schedule& scheduled) {
    examine(trial.program, plain, scheduled, tally);
  });
}

Trial draw_trial(uint64_t seed, int64_t fatal_try) {
  Trial trial;
  Tally tally;
  with_drawn(seed, fatal_try, trial, tally, [](const Func&, const Schedule&) {});
  return trial;
}

Fault run_trial(const Trial& trial, Tally& tally) {
  return fault_in(
      [&] {
        tally.phase = Phase::drawing;
        Schedule schedule = plain_schedule(trial.program);
        const Func plain = schedule.func();
        tally.phase = Phase::scheduling;
        Repeater repeater(schedule);
        for (const TraceStep& step : trial.steps) repeater.repeat(step);
        examine(trial.program, plain, schedule, tally);
      },
      tally);
}

std::vector<Trial> simpler_trials(const Trial& trial) {
  std::vector<Trial> simpler;
  const auto count = std::ssize(trial.steps);
  for (ptrdiff_t run = count; run > 0; run /= 2) {
    for (ptrdiff_t end = count; end >= run; end -= run) {
      std::vector<TraceStep>& steps = simpler.emplace_back(trial).steps;
      steps.erase(steps.begin() + end - run, steps.begin() + end);
    }
  }
  for (const Program& program : simpler_programs(trial.program)) {
    simpler.push_back({program, trial.steps});
  }
  return simpler;
}

}  // namespace tw::differential
