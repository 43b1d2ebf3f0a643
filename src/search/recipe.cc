#include "search/recipe.h"

#include "ir/equal.h"
#include "rules/rewrite_tensorize.h"
#include "rules/rules.h"

namespace tw {

Derived derive(const Schedule& plain, const PointRecipe& recipe,
               const std::optional<SharedPacking>& packing, const Space& space,
               const FallbackWarner& warn) try {
  const auto panels = packing ? std::optional(packing->panels) : std::nullopt;
  const Space rules = [&](Schedule& s) { apply_rules(s, OnRefusal::fail, panels); };
  const Space own = [&](Schedule& s) {
    space(s);
    rewrite_tensorize({&s, 1});
  };
  Random random(recipe.chance.value_or(0));
  Fallbacks fallbacks;
  auto [schedule, decisions, pins] =
      recipe.is_default && !space
          ? default_point(plain, fallbacks, std::function(require_lowers), panels, recipe.pins)
          : run_space(plain, space ? own : rules, recipe.pins, recipe.chance ? &random : nullptr);
  report_fallbacks(fallbacks, warn);
  const uint64_t function = structural_hash(schedule.func());
  if (packing && packed_form(schedule.func()) != packing->form)
    return {{"packs the constants in another way", function}};
  return {{"", function, std::move(decisions), std::move(pins)}, std::move(schedule)};
} catch (const ScheduleError& error) {
  const std::string_view message = error.what();
  return {{std::string(message.substr(0, message.find(':')))}};
}

}  // namespace tw
