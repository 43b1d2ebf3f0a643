#include "rules/fallback.h"

#include <array>
#include <exception>

#include "ir/verify.h"
#include "lower/lower.h"
#include "rules/cheapest.h"
#include "rules/rules.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

struct Level {
  Ambition ambition;
  std::string_view loss;
};

constexpr std::array<Level, 4> kLevels = {{
    {Ambition::full, ""},
    {Ambition::no_intrinsics, "uses no tensor instructions"},
    {Ambition::plain, "gives each stage plain loops of its own"},
    {Ambition::none, "is scalar and serial"},
}};

/// `plain` after the steps of `trace` up to its last rewrite.
Schedule with_rewrites_of(Trace trace, Schedule plain) {
  while (!trace.steps.empty() && !trace.steps.back().is<prim::Rewrite>()) trace.steps.pop_back();
  if (!trace.steps.empty()) plain.replay(trace);
  return plain;
}

/// The cheapest of the rules' first choice, its rivals by priced decisions, and plain loops.
SpacePoint cheapest_default(const Schedule& plain, SpacePoint first,
                            const std::optional<Panels>& panels, const Pins& pins) {
  if (plain.target().gpu) return first;
  const auto point_at = [&](const Schedule& start, const Pins& own, Ambition ambition) {
    std::optional<SpacePoint> point;
    const Space rules = [&](Schedule& s) { apply_rules(s, OnRefusal::fail, panels, ambition); };
    failure_of([&] { point = run_space(start, rules, own); });
    return point;
  };
  SpacePoint best = cheapest_point(std::move(first), pins, [&](const Pins& own) {
    return point_at(plain, own, Ambition::full);
  });
  // Plain loops pack nothing, so they cannot stand beside variants that do.
  if (panels && !panels->empty()) return best;
  const Schedule rewritten = with_rewrites_of(best.schedule.trace(), plain);
  if (!repeats_much_work(best.schedule, rewritten)) return best;
  const std::optional<SpacePoint> loops = point_at(rewritten, {}, Ambition::plain);
  return loops && is_far_cheaper(loops->schedule, best.schedule) ? *loops : best;
}

}  // namespace

void report_fallbacks(const Fallbacks& fallbacks, const FallbackWarner& warn) {
  if (!fallbacks.empty() && verification_enabled()) internal_error("{}", joined(fallbacks, "\n"));
  for (const std::string& message : fallbacks) {
    if (warn) warn(message);
  }
}

std::optional<std::string> failure_of(FunctionRef<void()> work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  } catch (const InternalError& error) {
    return error.what();
  }
}

void require_lowers(const Schedule& schedule) { lower(schedule.func(), schedule.target()); }

SpacePoint default_point(const Schedule& plain, Fallbacks& fallbacks, Acceptance accept,
                         const std::optional<Panels>& panels, const Pins& pins) {
  const std::string& name = plain.func().name;
  std::exception_ptr first_error;
  std::string cause;
  for (const auto& [ambition, loss] : kLevels) {
    std::vector<std::string> refusals;
    std::optional<SpacePoint> point;
    const auto failure = failure_of([&, ambition = ambition] {
      const Space rules = [&](Schedule& s) {
        refusals = apply_rules(s, OnRefusal::carry_on, panels, ambition);
      };
      try {
        point = run_space(plain, rules, pins);
        if (ambition == Ambition::full && refusals.empty())
          point = cheapest_default(plain, *std::move(point), panels, pins);
        accept(point->schedule);
      } catch (...) {
        if (!first_error) first_error = std::current_exception();
        throw;
      }
    });
    if (failure) {
      if (cause.empty()) cause = *failure;
      continue;
    }
    if (first_error) {
      fallbacks.push_back(fmt::format(
          "'{}' may be slow: its default schedule failed, and the one in its place {}\n{}", name,
          loss, cause));
    }
    for (const std::string& refusal : refusals) {
      fallbacks.push_back(fmt::format(
          "'{}' may be slow: a step of its default schedule was refused\n{}", name, refusal));
    }
    return *std::move(point);
  }
  std::rethrow_exception(first_error);
}

Schedule default_schedule(const Schedule& plain, const FallbackWarner& warn) {
  Fallbacks fallbacks;
  Schedule schedule = default_point(plain, fallbacks).schedule;
  report_fallbacks(fallbacks, warn);
  return schedule;
}

Pins packing_pins(const Schedule& plain, const SharedPacking& packing) {
  // A trace does not say which decisions those are, so the rules are asked.
  Pins pins;
  Schedule trial = plain;
  trial.set_chooser([&](const Choice& choice) {
    const auto decided = packing.decisions.find(choice.label);
    if (choice.changes_packing && decided != packing.decisions.end()) pins.insert(*decided);
    return pinned_option(choice, pins);
  });
  // Whoever uses the pins meets the same failure, and falls back.
  failure_of([&] { apply_rules(trial, OnRefusal::carry_on, packing.panels); });
  return pins;
}

std::optional<Schedule> default_schedule(const Schedule& plain, const SharedPacking& packing,
                                         Fallbacks& fallbacks) {
  for (const bool is_pinned : {false, true}) {
    Fallbacks own;
    const SpacePoint point = default_point(
        plain, own, [](const Schedule&) {}, packing.panels,
        is_pinned ? packing_pins(plain, packing) : Pins());
    if (packed_form(point.schedule.func()) != packing.form) continue;
    append(fallbacks, own);
    return point.schedule;
  }
  return std::nullopt;
}

}  // namespace tw
