#include "analysis/padding.h"

#include "analysis/blocks.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

std::optional<PaddedRead::Bound> as_bound(const Expr& condition, const Load& read,
                                          const Facts& facts) {
  const auto slack = slack_of(condition);
  for (size_t d = 0; slack && d < read.indices.size(); ++d) {
    for (const int64_t sign : {1, -1}) {
      const Expr rest = (*slack - Linear(read.indices[d]) * sign).to_expr();
      if (facts.depends_only_on_sizes(rest)) return PaddedRead::Bound{d, sign, rest};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<PaddedRead> padded_reads(const Func& func, const Block& block) {
  const Facts facts(func);
  std::vector<PaddedRead> found;
  visit_exprs(store_of(block).value, [&](const Expr& e) {
    const auto* choice = e.as<Select>();
    if (choice == nullptr) return;
    const auto* widened = choice->if_true.as<Cast>();
    const auto* read = (widened != nullptr ? widened->value : choice->if_true).as<Load>();
    if (read == nullptr || has_node<CheckedIndex>(e) ||
        !facts.depends_only_on_sizes(choice->if_false) ||
        any_of(read->indices, [](const Expr& index) { return has_node<Load>(index); })) {
      return;
    }
    PaddedRead padded = {e, read, choice->if_false};
    for (const Expr& condition : conjuncts(choice->condition)) {
      const auto bound = as_bound(condition, *read, facts);
      if (!bound) return;
      padded.bounds.push_back(*bound);
    }
    found.push_back(std::move(padded));
  });
  return found;
}

}  // namespace tw
