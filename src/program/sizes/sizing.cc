#include "program/sizes/sizing.h"

#include <cmath>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::program {

Expr Sizing::in_named(const Expr& e) const {
  Substitution substitution;
  for (const Var& var : variables_of(e)) {
    const auto size = std::ranges::find(free, var, &Size::var);
    if (size != free.end()) substitution.emplace_back(var, origins[size - free.begin()]);
  }
  return substitute(e, substitution);
}

bool Sizing::is_found(const Expr& e) const {
  return !found.empty() && any_of(variables_of(e), [&](const Var& var) {
    return std::ranges::find(found, var, &Size::var) != found.end();
  });
}

std::vector<int64_t> Sizing::example(const std::map<std::string, int64_t>& given,
                                     double share) const {
  // All sizes come down together in so many steps. After that they are drawn at random.
  constexpr int kSteps = 64;
  constexpr int kMostTries = 20'000;
  const auto is_given = [&](const Var& var) { return given.contains(var->name); };
  const auto known = mapped(
      named, [&](const Size& size) { return is_given(size.var) ? given.at(size.var->name) : 0; });
  Random random(0);
  for (int attempt = 0; attempt < kMostTries; ++attempt) {
    std::vector<int64_t> own;
    for (size_t i = 0; i < free.size(); ++i) {
      const auto width = static_cast<double>(free[i].hi - free[i].lo);
      const double step = attempt <= kSteps ? width * share * (kSteps - attempt) / kSteps
                                            : std::pow(width + 2, random.real()) - 1.5;
      own.push_back(all_of(variables_of(origins[i]), is_given)
                        ? evaluate_extent(origins[i], named, known)
                        : free[i].lo + std::max<int64_t>(std::llround(step), 0));
    }
    std::vector<int64_t> point = known;
    bool fits = true;
    for (size_t i = 0; i < named.size(); ++i) {
      if (!is_given(named[i].var)) point[i] = evaluate_extent(values[i], free, own);
      fits = fits && named[i].lo <= point[i] && point[i] <= named[i].hi;
    }
    const auto is_met = [&](const Requirement& requirement) {
      return evaluate_extent(requirement.margin, named, point) >= 0;
    };
    if (fits && all_of(requirements, is_met)) return point;
  }
  fail("found no sizes that fit the ranges and the sample inputs, since {}",
       joined(mapped(requirements, [](const Requirement& each) { return each.text; }), ", and "));
}

}  // namespace tw::program
