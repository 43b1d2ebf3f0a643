#include "rules/fallback.h"

#include <array>
#include <exception>
#include <set>

#include "ir/verify.h"
#include "lower/lower.h"
#include "rules/rules.h"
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

}  // namespace

void report_fallbacks(const Fallbacks& fallbacks,
                      const std::function<void(const std::string&)>& warn) {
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

Instance default_instance(const Schedule& plain, Fallbacks& fallbacks, Acceptance accept,
                          const std::optional<Panels>& panels, const Genes& genes) {
  const std::string& name = plain.func().name;
  std::exception_ptr first_error;
  std::string cause;
  for (const auto& [ambition, loss] : kLevels) {
    std::vector<std::string> refusals;
    std::optional<Instance> instance;
    const auto failure = failure_of([&, ambition = ambition] {
      const Space rules = [&](Schedule& s) {
        refusals = apply_rules(s, OnRefusal::carry_on, panels, ambition);
      };
      try {
        instance = instantiate(plain, rules, genes);
        accept(instance->schedule);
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
    return *std::move(instance);
  }
  std::rethrow_exception(first_error);
}

std::optional<Schedule> default_schedule(const Schedule& plain, const SharedPacking& packing,
                                         Fallbacks& fallbacks) {
  for (const Genes& genes : std::set{Genes(), packing.rewrites}) {
    Fallbacks own;
    const Instance instance =
        default_instance(plain, own, [](const Schedule&) {}, packing.panels, genes);
    if (packed_form(instance.schedule.func()) != packing.form) continue;
    append(fallbacks, own);
    return instance.schedule;
  }
  return std::nullopt;
}

}  // namespace tw
